"""Builds `Observations` from Arrow tables with string ids. Spark's executors and `audit` both come through here.

Every id in a table must be in `users` and `items`. `source` names the file or model in an error.
"""

import numpy as np
import pyarrow as pa
from scipy import sparse

from fairrec_core.data import Catalogue, Users, incidence
from fairrec_core.errors import InputError
from fairrec_core.metrics.observations import Lists, Predictions, ScoredPairs, Slots


def require_finite(values: np.ndarray, column: str, source: str) -> np.ndarray:
    if broken := np.count_nonzero(~np.isfinite(values)):
        raise InputError(
            f"{source}: {broken:,} of {values.size:,} values of {column} are missing, NaN or infinite. "
            "Give every row a finite number."
        )
    return values


def _numbers(table: pa.Table, column: str, source: str) -> np.ndarray:
    return require_finite(table[column].to_numpy(), column, source)


def item_sets(table: pa.Table, users: Users, items: Catalogue) -> sparse.csr_array:
    """A truth or a history, from user_id and item_id."""
    return incidence(users.ids.encode(table["user_id"]), items.ids.encode(table["item_id"]), (len(users), len(items)))


def scored_pairs(table: pa.Table, users: Users, items: Catalogue, source: str) -> ScoredPairs:
    """From user_id, clicked_item, other_item, level, clicked_score and other_score."""
    return ScoredPairs(
        users.ids.encode(table["user_id"]),
        items.ids.encode(table["clicked_item"]),
        items.ids.encode(table["other_item"]),
        table["level"].to_numpy(),
        _numbers(table, "clicked_score", source),
        _numbers(table, "other_score", source),
    )


def predictions(table: pa.Table, users: Users, items: Catalogue, source: str) -> Predictions:
    """From user_id, item_id, rating and prediction."""
    codes = users.ids.encode(table["user_id"]), items.ids.encode(table["item_id"])
    return Predictions(*codes, _numbers(table, "rating", source), _numbers(table, "prediction", source))


def slots(table: pa.Table, users: Users, items: Catalogue) -> Slots:
    """From user_id, item_id and position."""
    return Slots(users.ids.encode(table["user_id"]), items.ids.encode(table["item_id"]), table["position"].to_numpy())


def lists(
    table: pa.Table, users: Users, items: Catalogue, source: str, width: int, among: np.ndarray | None = None
) -> Lists:
    """The first `width` ranks, from user_id, item_id and a rank from 1, a score, or both. The rank decides.

    Ties break by a hash of the item's id. With the mask `among`, the other items are taken out and the rest move up.
    """
    user, item = users.ids.encode(table["user_id"]), items.ids.encode(table["item_id"])
    _refuse_repeats(user, item, users, items, source)
    score = _numbers(table, "score", source) if "score" in table.column_names else None
    rank = _ranks(table, source) if "rank" in table.column_names else None
    key = rank if rank is not None else -_numbers(table, "score", source)
    if not np.all((user[1:] > user[:-1]) | ((user[1:] == user[:-1]) & (key[1:] > key[:-1]))):
        order = np.lexsort((np.argsort(items.tie_order)[item], key, user))
        user, item, key, score = user[order], item[order], key[order], None if score is None else score[order]
    lengths = np.bincount(user, minlength=len(users))
    first = (np.cumsum(lengths) - lengths)[user]
    place = np.arange(len(user)) - first
    if rank is not None:
        # A skipped rank stays empty, and equal ranks take the next free places.
        apart = user.astype(np.int64) << 32
        place += np.maximum.accumulate(key - 1 - place + apart) - apart
    keep = np.ones(len(item), bool) if among is None else among[item]
    if among is not None:
        dropped_before = np.cumsum(~keep) - ~keep
        place -= dropped_before - dropped_before[first]
    keep = np.flatnonzero(keep & (place < width))
    ranked = np.full((len(users), width), -1, np.int32)
    ranked[user[keep], place[keep]] = item[keep]
    if score is None:
        return Lists(ranked)
    scores = np.full(ranked.shape, -np.inf)
    scores[user[keep], place[keep]] = score[keep]
    return Lists(ranked, scores)


def _ranks(table: pa.Table, source: str) -> np.ndarray:
    ranks = _numbers(table, "rank", source)
    whole = ranks.astype(np.int64)
    if (wrong := np.flatnonzero((whole < 1) | (whole != ranks) | (whole >= 2**31))).size:
        raise InputError(
            f"{source}: a rank is {ranks[wrong[0]]:g}, but ranks are whole numbers that start at 1. "
            "If these count from 0, add 1 to the column."
        )
    return whole


def _refuse_repeats(user: np.ndarray, item: np.ndarray, users: Users, items: Catalogue, source: str) -> None:
    cells = np.sort(user.astype(np.int64) * len(items) + item)
    if (repeats := cells[1:][cells[1:] == cells[:-1]]).size:
        who, what = divmod(int(repeats[0]), len(items))
        raise InputError(
            f"{source}: the list of user {users.ids.ids[who].as_py()!r} holds item {items.ids.ids[what].as_py()!r} "
            f"more than once ({repeats.size:,} repeats in all). List each item once for each user."
        )
