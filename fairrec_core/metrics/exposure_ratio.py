"""An item segment's exposure beside its share of the clicks (disparate treatment in Singh and Joachims 2018)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fairrec_core.data import Segments
from fairrec_core.metrics.accuracy import discount
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Observations

CLICK_SHARE = "share_of_clicks"  # the statistic that exposure is divided by


def share_rows(users: np.ndarray, amounts: sparse.csr_array, groups: Segments, left_out: float = 1) -> Rows:
    """How each of `users` splits their row of `amounts`, which is users × items, over the segments.

    A user with nothing to split counts as `left_out` rows that gave no value.
    """
    own = amounts[users]
    whole = own.sum(axis=1)
    value = (own @ groups.members).toarray()
    value[whole == 0] = np.nan
    count = np.where(whole == 0, left_out, whole).repeat(len(groups))
    return Rows(users.repeat(len(groups)), value.ravel(), np.tile(np.arange(len(groups)), len(users)), count=count)


class WeightedShare(Metric):
    """An item segment's share of the first K slots, where the slot at rank r weighs 1/log2(1 + r)."""

    needs: tuple[str, ...] = ("lists",)  # type: ignore[misc]
    suffix = "@"
    by_item = "must"
    is_share = True
    reads_slots = True
    topic = "the share of the exposure"
    meaning = "a group's share of the slots, of which the higher ones count more"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        exposure = seen.top(self.number, discounted=True)
        exposure.data /= discount(np.arange(self.number)).mean()  # so that a whole list counts as K rows
        return [share_rows(seen.owed_a_list, exposure, groups, self.number)]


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

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.truth is not None
        clickers = np.flatnonzero(np.diff(seen.truth.indptr))
        return [*super().rows(seen, groups), share_rows(clickers, seen.truth.astype(float), groups)]

    def finish(self, means: Sequence[np.ndarray]) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return means[0] / means[1]
