"""An item segment's exposure beside its share of the clicks (disparate treatment in Singh and Joachims 2018)."""

from collections.abc import Sequence

import numpy as np

from fairrec_core.metrics.accuracy import discount
from fairrec_core.metrics.observations import Observations
from fairrec_core.metrics.shares import Amounts, ShareMetric

CLICK_SHARE = "share_of_clicks"  # the statistic that exposure is divided by


class WeightedShare(ShareMetric):
    """An item segment's share of the first K slots, where the slot at rank r weighs 1/log2(1 + r)."""

    reads_slots = True
    topic = "the share of the exposure"
    meaning = "a group's share of the slots, of which the higher ones count more"

    def amounts(self, seen: Observations) -> list[Amounts]:
        exposure = seen.top(self.number, discounted=True)
        exposure.data /= discount(np.arange(self.number)).mean()  # so that a whole list counts as K rows
        return [self.of_slots(seen, exposure)]


class ExposureRatio(WeightedShare):
    """A segment's `weighted_share@K` divided by its share of the held-out clicks. Without a click it is undefined.

    A rule can name another reference in `relative_to`. It then reads the weighted share, and divides it itself.

    >>> float(ExposureRatio("exposure_ratio@10", 10).finish([np.array(0.05), np.array(0.2)]))
    0.25
    """

    needs = ("lists", "truth")
    topic = "the exposure beside its reference"
    meaning = "a group's share of the slots, divided by its share of the clicks or of another reference. 1 is even"

    @property
    def share(self) -> str:
        """The name of the metric that it divides."""
        return f"weighted_share@{self.number}"

    @property
    def statistics(self) -> tuple[str, ...]:
        return self.share, CLICK_SHARE

    @property
    def value_range(self) -> tuple[float, float]:
        return 0.0, np.inf

    def amounts(self, seen: Observations) -> list[Amounts]:
        assert seen.truth is not None
        clickers = np.flatnonzero(np.diff(seen.truth.indptr))
        return [*super().amounts(seen), Amounts(clickers, seen.truth[clickers].astype(float))]

    def finish(self, means: Sequence[np.ndarray]) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return means[0] / means[1]
