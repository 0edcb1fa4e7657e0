"""The sums that rank all groups, for each half of the users. They add up over any parts of the users.

They only choose what is tested, so they may be rough. A `weight` is a statistic's capped sum or its capped count.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fairrec_core.data import Segments
from fairrec_core.evaluation.subsets import of_users
from fairrec_core.evidence import BUCKETS
from fairrec_core.evidence.sums import USER_CAP
from fairrec_core.metrics import Metric, Observations
from fairrec_core.scan.groups import SearchSpace
from fairrec_core.scan.halves import HALF

CELLS_AT_ONCE = 2_000_000
MAX_CELLS = 20_000_000  # users × item groups. Past it, a sample of the users ranks those groups


class SearchSums(NamedTuple):
    """Of one metric. The first axis is the half. The columns are all items, each item group, and each item pair."""

    users: np.ndarray  # columns
    events: np.ndarray  # columns: the clicks, ratings or impressions that the values rest on
    totals: np.ndarray  # weights × columns
    products: np.ndarray  # weights × weights × columns
    by_user: np.ndarray  # weights × user groups
    user_pairs: np.ndarray  # weights × crossed user groups × the same
    mixed: np.ndarray  # weights × crossed user groups × crossed item groups


def empty_sums(space: SearchSpace, metrics: Sequence[Metric]) -> tuple[np.ndarray, list[SearchSums]]:
    """One vector of zeros, and each metric's sums as views of it."""
    shapes = [_shapes(space, metric) for metric in metrics]
    sizes = [math.prod(shape) for own in shapes for shape in own]
    vector = np.zeros(sum(sizes))
    parts = iter(np.split(vector, np.cumsum(sizes)[:-1]))
    return vector, [SearchSums(*(next(parts).reshape(shape) for shape in own)) for own in shapes]


def _shapes(space: SearchSpace, metric: Metric) -> list[tuple[int, ...]]:
    weights = 2 * len(metric.statistics)
    by_item = metric.by_item != "never"
    columns = 1 + by_item * (len(space.items) + space.item_pairs.shape[1])
    paired = space.users.crossed * (metric.by_item != "must")
    return [
        (2, columns),
        (2, columns),
        (2, weights, columns),
        (2, weights, weights, columns),
        (2, weights, len(space.users)),
        (2, weights, paired, paired),
        (2, weights, space.users.crossed, space.items.crossed * by_item),
    ]


def search_sums(space: SearchSpace, metrics: Sequence[Metric], seen: Observations) -> np.ndarray:
    """The vector of `empty_sums`, for the users of `seen`, who are also those of `space`."""
    vector, all_sums = empty_sums(space, metrics)
    halves = HALF[seen.users.ids.hashes % BUCKETS]
    for metric, sums in zip(metrics, all_sums, strict=True):
        _add_users(sums, space, metric, seen, halves)
        if metric.by_item != "never":
            _add_items(sums, space, metric, seen, halves)
    return vector


def _add_users(sums: SearchSums, space: SearchSpace, metric: Metric, seen: Observations, halves: np.ndarray) -> None:
    weights = _weights(metric, seen, Segments.everything(len(seen.items)))
    paired = sums.user_pairs.shape[-1]
    for half in (0, 1):
        users = np.flatnonzero((halves == half) & (weights[1, :, 0] > 0))
        _add_columns(sums, half, slice(1), weights[:, users])
        for block in _blocks(users, len(space.users)):
            own = weights[:, block, 0].astype(np.float32)
            members = space.users.members[block].astype(np.float32).toarray()
            sums.by_user[half] += own @ members
            for index, weight in enumerate(own):
                counted = np.flatnonzero(weight)
                crossed = members[counted, :paired]
                sums.user_pairs[half, index] += crossed.T @ (crossed * weight[counted, None])


def _add_items(sums: SearchSums, space: SearchSpace, metric: Metric, seen: Observations, halves: np.ndarray) -> None:
    user, item = _events(metric, seen)
    events = np.stack([np.bincount(item[halves[user] == half], minlength=len(seen.items)) for half in (0, 1)])
    sums.events[:, 0] = events.sum(axis=1)
    singles = slice(1, 1 + len(space.items))
    for columns, members in ((singles, space.items.members), (slice(singles.stop, None), space.pair_members)):
        if not (width := members.shape[1]):
            continue
        sums.events[:, columns] = events @ members.astype(float)
        groups = Segments(tuple(map(str, range(width))), members)
        sampled = seen.users.ids.hashes // BUCKETS % math.ceil(space.population * width / MAX_CELLS) == 0
        for half in (0, 1):
            for block in _blocks(np.flatnonzero(sampled & (halves == half)), width):
                weights = _weights(metric, of_users(seen, block), groups)
                _add_columns(sums, half, columns, weights)
                if columns is singles:
                    crossed = space.users.members[block][:, : space.users.crossed]
                    sums.mixed[half] += _by_group(crossed, weights[..., : space.items.crossed])


def _by_group(members: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    transposed = members.T.astype(float)
    return np.stack([transposed @ weight for weight in weights])


def _events(metric: Metric, seen: Observations) -> tuple[np.ndarray, np.ndarray]:
    """The user and the item of each."""
    if "pairs" in metric.needs and seen.pairs is not None:
        return seen.pairs.user, seen.pairs.clicked
    if "predictions" in metric.needs and seen.predictions is not None:
        return seen.predictions.user, seen.predictions.item
    if seen.impressions is not None:
        shown = seen.impressions[seen.impressions.clicked] if metric.reads_slots else seen.impressions
        return shown.user, shown.item
    cells = (seen.top(seen.k) if seen.truth is None else seen.truth).tocoo()
    return cells.row, cells.col


def _blocks(users: np.ndarray, width: int) -> Iterator[np.ndarray]:
    step = CELLS_AT_ONCE // max(width, 1)
    return (users[start : start + step] for start in range(0, len(users), step))


def _weights(metric: Metric, seen: Observations, groups: Segments) -> np.ndarray:
    """Weights × users × groups, with the levels pooled."""
    size = len(seen.users) * len(groups)
    weights = []
    for rows in metric.rows(metric.cut(seen), groups):
        cell = rows.user.astype(np.int64) * len(groups) + (0 if rows.segment is None else rows.segment)
        cell[np.isnan(rows.value)] = size
        total, count = (np.bincount(cell, column, size + 1)[:size] for column in (rows.value, rows.count))
        capped = np.minimum(count, USER_CAP)
        weights += [total * capped / np.where(count > 0, count, 1), capped]
    return np.reshape(weights, (len(weights), len(seen.users), len(groups)))


def _add_columns(sums: SearchSums, half: int, columns: slice, weights: np.ndarray) -> None:
    sums.users[half, columns] += np.count_nonzero(weights[1], axis=0)
    sums.totals[half, :, columns] += weights.sum(axis=1)
    sums.products[half, :, :, columns] += np.einsum("auc,buc->abc", weights, weights)
