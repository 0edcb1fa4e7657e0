"""The exact top-k kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

BLOCK_CELLS = 2_000_000  # scores held at once: small enough to stay in the processor's cache
_INDEX_MASK = np.int64(0xFFFFFFFF)


@dataclass(frozen=True)
class TopK:
    """Each user's best items, as users × k. A short list is padded with item -1 and score -inf."""

    items: np.ndarray
    scores: np.ndarray

    def recoded(self, codes: np.ndarray) -> "TopK":
        """The same lists with item `i` called `codes[i]`."""
        return TopK(np.append(codes, -1).astype(np.int32)[self.items], self.scores)


def top_k(
    score_rows: Callable[[slice], np.ndarray], shape: tuple[int, int], k: int, seen: sparse.csr_array | None = None
) -> TopK:
    """The k best columns of each row of a matrix that is never whole in memory. Ties go to the lower column.

    `score_rows` returns a float32 block of rows, which is overwritten. Cells in `seen` are skipped.
    """
    rows, columns = shape
    best = TopK(np.full((rows, k), -1, np.int32), np.full((rows, k), -np.inf, np.float32))
    step = max(64, BLOCK_CELLS // max(columns, 1))
    for start in range(0, rows if columns else 0, step):
        block = slice(start, min(start + step, rows))
        scores = score_rows(block)
        if seen is not None:
            bounds = seen.indptr[block.start : block.stop + 1]
            scores[np.repeat(np.arange(len(scores)), np.diff(bounds)), seen.indices[bounds[0] : bounds[-1]]] = -np.inf
        items, values = _best_of_block(scores, min(k, columns))
        best.items[block, : items.shape[1]], best.scores[block, : items.shape[1]] = items, values
    return best


def _best_of_block(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = scores.shape
    # The k-th largest of some group maxima is a floor under the k-th best score, and few scores pass it.
    depth = max(1, columns // (8 * k))
    width = columns // depth
    maxima = scores[:, : depth * width].reshape(rows, depth, width).max(axis=1)
    floor = np.partition(maxima, width - k, axis=1)[:, width - k, None]
    cells = np.flatnonzero(scores >= floor)
    row, column = np.divmod(cells, columns)
    counts = np.bincount(row, minlength=rows)
    # One integer holds score and column, so that a plain sort orders by both.
    bits = (scores.ravel()[cells] + np.float32(0)).view(np.int32).astype(np.int64)
    keys = np.full((rows, max(k, counts.max())), np.iinfo(np.int64).max)
    ascending = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    keys[row, np.arange(len(cells)) - (np.cumsum(counts) - counts)[row]] = (-ascending << 32) | column
    keys.sort(axis=1)
    items = (keys[:, :k] & _INDEX_MASK).astype(np.int32)
    values = np.take_along_axis(scores, items, axis=1)
    return np.where(values > -np.inf, items, -1), values
