"""Sums rows per user, caps each user's weight, and sums the users per bucket."""

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.evidence.store import BUCKETS, Cell
from fairrec_core.metrics.shares import Amounts, ShareMetric

USER_CAP = 10  # no user weighs more in a cell than this many rows, so that no bot decides a verdict


def group_sums(keys: np.ndarray, space: int, *weights: np.ndarray | None) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct keys, each below `space`, and the sum of each of `weights` per key. None counts the rows."""
    if space > 4 * len(keys) + 65_536:
        found, keys = np.unique(keys, return_inverse=True)
        return found, [np.bincount(keys, weight, len(found)) for weight in weights]
    counts = np.bincount(keys, minlength=space)
    found = np.flatnonzero(counts)
    return found, [(counts if weight is None else np.bincount(keys, weight, space))[found] for weight in weights]


def cell_sums(
    cell: np.ndarray,
    user: np.ndarray,
    value: np.ndarray,
    count: np.ndarray | None,
    buckets: np.ndarray,
    bounds: tuple[float, float] | None,
) -> dict[int, Cell]:
    """The sums of each cell that has rows. `buckets` holds every user's bucket."""
    cells = int(cell.max(initial=-1)) + 1
    cell = cell.astype(np.int64, copy=False)
    size = cells * BUCKETS
    missing = np.isnan(value)
    missing_slot = cell[missing] * BUCKETS + buckets[user[missing]]
    left_out = np.bincount(missing_slot, None if count is None else count[missing], size)
    if missing.any():
        cell, user, value = (column[~missing] for column in (cell, user, value))
        count = None if count is None else count[~missing]

    found, (total, rows) = group_sums(cell * len(buckets) + user, cells * len(buckets), value, count)
    slot = found // len(buckets) * BUCKETS + buckets[found % len(buckets)]
    capped = np.minimum(rows, USER_CAP)
    sums = [np.bincount(slot, w, size) for w in (total * capped / rows, capped, capped**2, None, total, rows)]

    lowest = np.full(size, np.inf)
    highest = np.full(size, -np.inf)
    if bounds is None:
        row_slot = cell * BUCKETS + buckets[user]
        per_row = value if count is None else value / count
        np.minimum.at(lowest, row_slot, per_row)
        np.maximum.at(highest, row_slot, per_row)
    else:
        lowest[slot], highest[slot] = bounds
    table = np.stack([*sums, left_out, lowest, highest]).reshape(len(Cell._fields), cells, BUCKETS)
    used = np.flatnonzero((sums[-1] + left_out).reshape(cells, BUCKETS).any(axis=1))
    return {int(index): Cell(*table[:, index]) for index in used}


def share_sums(
    amounts: Amounts, groups: Segments, user_group: np.ndarray, buckets: np.ndarray
) -> dict[tuple[int, int], Cell]:
    """The `cell_sums` of `amounts.rows`, by item segment and by `user_group`, which has a code for each of its users.

    All item segments have the same counts, so only their totals are summed.
    """
    user_group = user_group.astype(np.int64)
    totals = amounts.totals
    counts = cell_sums(user_group, totals.user, totals.value, totals.count, buckets, ShareMetric.bounds)

    parts = (amounts.given @ groups.members).tocoo()
    shape = (max(counts, default=0) + 1, BUCKETS, len(groups))
    slot = (user_group * BUCKETS + buckets[amounts.users])[parts.row] * len(groups) + parts.col
    capped = parts.data * (USER_CAP / np.maximum(amounts.whole, USER_CAP))[parts.row]
    total, raw = (np.bincount(slot, one, np.prod(shape)).astype(float).reshape(shape) for one in (capped, parts.data))
    return {
        (i, u): cell._replace(total=total[u, :, i], raw_total=raw[u, :, i])
        for i in range(len(groups))
        for u, cell in counts.items()
    }
