"""How the lists represent the groups of items, beside their shares of the catalogue. Neither metric needs clicks."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from fairrec_core.data import Segments
from fairrec_core.data.records import owners
from fairrec_core.data.segments import is_unknown
from fairrec_core.metrics.accuracy import discount
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Observations
from fairrec_core.metrics.shares import Amounts, ShareMetric

FIRST_ATTENTION = 0.1  # p, the share of a user's attention that goes to the first rank


def _slots(seen: Observations, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The user, the 0-based rank and the item of each filled slot, by user and then by rank."""
    assert seen.lists is not None
    items = seen.lists.items[:, :k]
    user, rank = np.nonzero(np.append(~seen.items.fillers, False)[items])
    return user, rank, items[user, rank]


class Awrf(ShareMetric):
    """Attention-weighted rank fairness (Sapiezynski et al. 2019): the attention for each item of a segment.

    Rank r ≤ K gets the attention p(1 - p)^(r - 1). The value is the segment's share of it, divided by its share of the
    catalogue, so 1 is even. The lowest value over the highest is FairRankTune's AWRF with `MinMaxRatio`.
    """

    topic = "the attention for each item"
    meaning = "the attention that a group's items get, beside that of the average item. 1 is even"

    @property
    def value_range(self) -> tuple[float, float]:
        return 0.0, np.inf

    def amounts(self, seen: Observations) -> list[Amounts]:
        """`read` divides the shares of these by the catalogue's."""
        user, rank, item = _slots(seen, self.number)
        weights = (1 - FIRST_ATTENTION) ** np.arange(self.number)
        weights /= weights.mean()  # so that a whole list counts as K rows
        attention = sparse.csr_array((weights[rank], (user, item)), (len(seen.users), len(seen.items)))
        return [self.of_slots(seen, attention)]


class Ndkl(Metric):
    """Normalized discounted KL divergence (Geyik et al. 2019), as a mean over the users.

        NDKL = Σ KL(D_i ‖ D) / log2(1 + i)  /  Σ 1 / log2(1 + i)

    D_i is the mix of segments among a list's first i ≤ K items, D that of the catalogue, and the unit is the nat. An
    item's weight is split evenly over its segments. One without a known segment is skipped and counted as left out,
    as is everyone where the catalogue has only one segment.
    """

    needs = ("lists",)
    suffix = "@"
    better = "lower"
    bounds = None
    by_item = "must"
    pools_items = True
    topic = "the skew of the lists' mix"
    meaning = "how far the top of a list is from the catalogue's mix of groups. 0 is the same mix at every depth"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        shares, wanted = _mixes(groups, ~seen.items.outside)
        user, _, item = _slots(seen, self.number)
        is_known = (np.diff(shares.indptr) > 0)[item] & (len(wanted) > 1)
        skipped = np.bincount(user[~is_known], minlength=len(seen.users))
        user = user[is_known]
        lengths = np.bincount(user, minlength=len(seen.users))
        depth = np.arange(1, len(user) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)

        # With c_g a segment's weight among the first i items, KL = Σ c_g·ln(c_g / D_g) / i - ln i.
        cells = shares[item[is_known]]
        slot = owners(cells)
        runs = user[slot] * len(wanted) + cells.indices
        order = np.argsort(runs, kind="stable")
        weight = cells.data[order]
        after = _running_sums(weight, runs[order])
        before = np.maximum(after - weight, 0)
        steps = xlogy(after, after) - xlogy(before, before) - weight * np.log(wanted)[cells.indices[order]]
        divergence = _running_sums(np.bincount(slot[order], steps, len(user)), user) / depth - np.log(depth)

        weights = discount(np.arange(self.number))
        total = np.bincount(user, np.maximum(divergence, 0) * weights[depth - 1], len(seen.users))
        owed = seen.owed_a_list
        values = total[owed] / np.append(np.nan, np.cumsum(weights))[lengths[owed]]
        partly = np.flatnonzero(skipped * lengths)
        count = np.append(np.ones(len(owed)), skipped[partly] / lengths[partly])
        return [Rows(np.append(owed, partly), np.append(values, np.full(len(partly), np.nan)), count=count)]


def _mixes(groups: Segments, catalogue: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Over the known segments that the `catalogue` has: each item's weights, and the catalogue's mean of them."""
    known = np.array([not is_unknown(label) for label in groups.labels], bool) & (groups.sizes(catalogue) > 0)
    shares = groups.members[:, np.flatnonzero(known)].astype(float)
    counts = np.diff(shares.indptr)
    shares.data /= np.repeat(counts, counts)
    totals = catalogue @ shares
    return shares, totals / max(totals.sum(), 1)


def _running_sums(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Cumulative sums that start anew wherever the rising `runs` changes.

    >>> _running_sums(np.array([1.0, 2, 3, 4]), np.array([0, 0, 5, 5])).tolist()
    [1.0, 3.0, 3.0, 7.0]
    """
    starts = np.flatnonzero(np.diff(runs, prepend=-1))
    values = values.astype(float)
    if len(starts) > 1:  # one sum over all the runs would grow, and lose the digits of a short one
        values[starts[1:]] -= np.add.reduceat(values, starts)[:-1]
    return np.cumsum(values)
