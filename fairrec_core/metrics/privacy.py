"""Figures that a model states about itself."""

from fairrec_core.data import Segments
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Observations


class Fact(Metric):
    """An exact figure from `Model.facts`. It has no rows and no segments, and a model that lacks it has no value."""

    is_exact = True
    bounds = None
    statistics = ()

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        return []


class Epsilon(Fact):
    """The differential-privacy ε of training, composed over all rounds."""

    better = "lower"
    topic = "the privacy loss"
    meaning = "the privacy loss of training"
