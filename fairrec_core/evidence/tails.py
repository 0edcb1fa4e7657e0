"""Intervals for means over items, and for the tails of the items' values.

Noise makes the lowest items look lower than they are. So the plain estimate serves only as the outer limit of a
tail, with an item that has no positive put at that end. The inner limit is cross-fitted: one half of the buckets
picks the tail, and the other half measures it.
"""

import numpy as np

from fairrec_core.data import Vocabulary
from fairrec_core.evidence.estimate import Estimate, Side, degrees_of_freedom
from fairrec_core.evidence.store import BUCKETS, Cell, ItemSums
from fairrec_core.metrics import ItemMetric
from fairrec_core.metrics.mdg import MdgTail

_EVEN = np.arange(BUCKETS) % 2 == 0


def per_item(sums: ItemSums) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Each item's id, total and count."""
    ids, item = _coded(sums)
    return ids.ids.to_pylist(), np.bincount(item, sums.total), np.bincount(item, sums.count)


def _coded(sums: ItemSums) -> tuple[Vocabulary, np.ndarray]:
    """In the order of the ids, so that ties for a place in a tail fall the same way in any row order."""
    ids = Vocabulary(sums.item.unique().sort())
    return ids, ids.encode(sums.item)


def of_items(metric: ItemMetric, sums: ItemSums, pooled: Cell, catalogue_size: int) -> Estimate:
    """For a metric whose items have values from 0 to 1."""
    ids, item = _coded(sums)
    value = metric.over_items(np.bincount(item, sums.total), np.bincount(item, sums.count), catalogue_size)
    if metric.is_exact:
        return Estimate.exact(value)
    totals, counts = np.zeros((2, len(ids), BUCKETS))
    totals[item, sums.bucket] = sums.total
    counts[item, sums.bucket] = sums.count

    if not isinstance(metric, MdgTail):
        low = high = _mean_over_items(totals, counts)
    elif metric.end == "lowest":
        low, high = _lowest_tail(metric, totals, counts, catalogue_size)
    else:
        high, low = (1 - side for side in _lowest_tail(metric, counts - totals, counts, catalogue_size))
    low = low - max(low[0] - value, 0)
    high = high + max(value - high[0], 0)
    step = 1 / (pooled.count.sum() ** 2 / pooled.count_squares.sum() + 1)
    lower = Side(low[0], low[1:], low[0] * (1 - step))
    upper = Side(high[0], high[1:], high[0] + step * (1 - high[0]))
    return Estimate(value, lower, upper, degrees_of_freedom(pooled.count), metric.bounds)


def _replicates(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each item's mean on all buckets (column 0), then without each bucket. NaN where it has no row left."""
    total, count = (sums.sum(axis=1, keepdims=True) - np.pad(sums, ((0, 0), (1, 0))) for sums in (totals, counts))
    return np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)


def _mean_over_items(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    means = _replicates(totals, counts)
    with np.errstate(invalid="ignore"):
        return np.nansum(means, axis=0) / np.count_nonzero(~np.isnan(means), axis=0)


def _lowest_tail(metric: MdgTail, totals: np.ndarray, counts: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The replicates of the plain and of the cross-fitted estimate."""
    unjudged = max(size - len(totals), 0)
    means = np.pad(np.nan_to_num(_replicates(totals, counts)), ((0, unjudged), (0, 0)))
    n = metric.tail_size(len(means))
    plain = np.partition(means.T, n - 1, axis=1)[:, :n].mean(axis=1)

    halves = []
    for picking in (_EVEN, ~_EVEN):
        picked_total = totals[:, picking].sum(axis=1)
        picked_count = counts[:, picking].sum(axis=1)
        # Among equal means, the item with the most rows is the surest to belong to the tail.
        order = np.lexsort((-picked_count, (picked_total / np.maximum(picked_count, 1)).round(12)))
        tail = order[: metric.tail_size(len(totals))]
        halves.append(_mean_over_items(totals[tail] * ~picking, counts[tail] * ~picking))
    return plain, (halves[0] + halves[1]) / 2
