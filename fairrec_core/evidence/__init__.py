"""Sums per user bucket, and the values and intervals that follow from them."""

from fairrec_core.evidence.collect import Measure, census, collect, standard_measures
from fairrec_core.evidence.estimate import Estimate
from fairrec_core.evidence.readings import MetricRow, Reading, metric_rows, read
from fairrec_core.evidence.store import BASELINE, BUCKETS, CANDIDATE, CHAMPION, CONTROL, RELEASE, Evidence

__all__ = [
    "BASELINE",
    "BUCKETS",
    "CANDIDATE",
    "CHAMPION",
    "CONTROL",
    "RELEASE",
    "Estimate",
    "Evidence",
    "Measure",
    "MetricRow",
    "Reading",
    "census",
    "collect",
    "metric_rows",
    "read",
    "standard_measures",
]
