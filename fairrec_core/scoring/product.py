"""User vectors times item vectors, such that equal items get equal scores.

BLAS rounds a cell by its place in the matrix. Left to it, the items that share a model's default vector would be
ordered by the processor and by the batch that their user is in.
"""

from collections.abc import Callable

import numpy as np


def twins(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that repeat an earlier one, and that row for each of them."""
    _, start, counts = np.unique(items[:, 0], return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(counts[start] > 1)  # comparing all rows whole would slow down a single user's list
    as_bytes = np.ascontiguousarray(items[suspects]).view(f"V{items.shape[1] * items.itemsize}").ravel()
    _, first, group = np.unique(as_bytes, return_index=True, return_inverse=True)
    originals = suspects[first[group]]
    repeats = suspects != originals
    return suspects[repeats], originals[repeats]


def product_rows(users: np.ndarray, items: np.ndarray) -> Callable[[slice], np.ndarray]:
    """Gives a block of the rows of users @ items.T."""
    if not len(users):  # screening usually leaves none, and what follows takes a pass over all items
        return lambda block: users[block] @ items.T
    by_factor = np.ascontiguousarray(items.T)
    copies, originals = twins(items)

    def rows(block: slice) -> np.ndarray:
        scores = users[block] @ by_factor
        scores[:, copies] = scores.take(originals, axis=1)
        return scores

    return rows
