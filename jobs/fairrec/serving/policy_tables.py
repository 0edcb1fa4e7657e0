"""A policy applied to Arrow tables. `fairrec rerank` and Spark's executors both come through here."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec.io.readers.values import PADDING, as_text, composed
from fairrec_core.data import Catalogue
from fairrec_core.policy import Batch, Policy
from fairrec_core.policy.scales import scale_pairs
from fairrec_core.policy.shares import rows_of

CELLS_AT_ONCE = 1_000_000


def reranked(policy: Policy, rows: pa.Table, k: int) -> pa.Table:
    """From user_id, item_id and score to user_id, item_id, rank and score. Each user's rows are one request.

    The ids keep their type, and the users their order.
    """
    users, user = _coded(rows["user_id"])
    items, item = _coded(rows["item_id"])
    spellings, codes = _coded(pa.chunked_array([_spelled(items)], pa.string()))
    item_ids = spellings.to_pylist()
    items = items.take(np.unique(codes, return_index=True)[1])  # the first of the ways in which each is written
    item = codes[item]
    score = rows["score"].cast(pa.float64(), safe=False).to_numpy()
    tie_order = Catalogue(pa.table({"item_id": spellings})).tie_order
    offsets = policy.item_offsets(item_ids)
    terms = policy.coded_terms(_spelled(users), item_ids)
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for own, cells in _requests(user):
        batch = Batch.of(np.where(cells < 0, -1, item[cells]), score[cells], tie_order, policy.scale)
        own_terms = [term._replace(wanted=rows_of(term.wanted, own)) for term in terms]
        best = batch.rank(offsets, min(k, cells.shape[1]), own_terms, policy.depth, batch.without_repeats())
        row, place = np.nonzero(best.items >= 0)
        parts.append((own[row], best.items[row, place], place + 1, best.scores[row, place]))
    user, item, rank, score = map(np.concatenate, zip(*parts, strict=True))
    listed = {"user_id": users.take(user), "item_id": items.take(item), "rank": rank.astype(np.int32), "score": score}
    return pa.table(listed).take(np.argsort(user, kind="stable"))


def rescored_pairs(policy: Policy, pairs: pa.RecordBatch) -> pa.RecordBatch:
    """With clicked_score and other_score under the policy. `candidates` holds the scores of each user's request."""
    sides = ("clicked", "other")
    scores = np.column_stack([pairs[f"{side}_score"].to_numpy() for side in sides])
    candidates = pairs["candidates"].flatten().to_numpy()
    users = np.arange(len(pairs))
    owners = np.repeat(users, pc.list_value_length(pairs["candidates"]).fill_null(0).to_numpy())
    scaled = scale_pairs(policy.scale, scores, users, np.zeros((len(pairs), 0)))
    for own, cells in _requests(owners):
        requests = np.where(cells < 0, -np.inf, candidates[cells])
        scaled[own] = scale_pairs(policy.scale, scores[own], np.arange(len(own)), requests)
    for side, column in zip(sides, scaled.T, strict=True):
        adjusted = column + policy.item_offsets(pairs[f"{side}_item"].to_pylist())
        pairs = pairs.set_column(pairs.column_names.index(f"{side}_score"), f"{side}_score", pa.array(adjusted))
    return pairs.drop_columns("candidates")


def _coded(ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    coded = ids.combine_chunks().dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy()


def _spelled(ids: pa.Array) -> list[str]:
    """As the readers of files spell them, and so the policy: a 7.0 is 7, and padding is no part of an id."""
    if pa.types.is_floating(ids.type) or pa.types.is_decimal(ids.type):
        return as_text(pa.table({"id": ids}), "id", "the candidates").to_pylist()
    return composed(pc.utf8_trim(ids.cast(pa.string()), PADDING)).to_pylist()


def _requests(user: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some users, and the numbers of their rows as users × candidates, padded with -1.

    Users with about as many rows come together, so that one long request does not widen all the others.
    """
    rows = np.argsort(user, kind="stable")
    sizes = np.bincount(user)
    starts = np.cumsum(sizes) - sizes
    waiting = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    while waiting.size:
        columns = np.arange(sizes[waiting[0]])
        own, waiting = np.split(waiting, [max(1, CELLS_AT_ONCE // len(columns))])
        yield own, np.where(columns < sizes[own, None], rows.take(starts[own, None] + columns, mode="clip"), -1)
