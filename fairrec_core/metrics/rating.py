"""Errors of predicted ratings."""

from collections.abc import Sequence

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Observations


class Rmse(Metric):
    """The root of the mean squared error. Its `raw` value is pooled over all ratings."""

    needs = ("predictions",)
    better = "lower"
    bounds = None
    by_item = "may"
    is_accuracy = True
    topic = "the error in predicted ratings"
    meaning = "the typical error of a predicted rating"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.predictions is not None
        index, segment = groups.explode(seen.predictions.item)
        rated = seen.predictions[index]
        return [Rows(rated.user, (rated.rating.astype(float) - rated.prediction) ** 2, segment)]

    def finish(self, means: Sequence[np.ndarray]) -> np.ndarray:
        return np.sqrt(means[0])
