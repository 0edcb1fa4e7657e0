"""A policy: the small function after a model that turns candidates and scores into a list. It needs only NumPy."""

from fairrec_core.policy.batch import Batch
from fairrec_core.policy.policy import Policy
from fairrec_core.policy.scales import SCALES, scales_for
from fairrec_core.policy.terms import POPULARITY, CalibrationTerm, Offsets

__all__ = ["POPULARITY", "SCALES", "Batch", "CalibrationTerm", "Offsets", "Policy", "scales_for"]
