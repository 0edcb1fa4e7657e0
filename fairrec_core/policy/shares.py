"""Sparse rows of shares in plain NumPy, laid out as in SciPy's `csr_array`, which can stand in for them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np


class Shares(NamedTuple):
    """Row r has the shares `data[indptr[r]:indptr[r + 1]]`, of the classes at the same places in `indices`."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, float]], classes: dict[str, int]) -> "Shares":
        """From each row's shares by label. `classes` holds the labels' codes, and gains those that it lacks."""
        data = []
        indices = []
        indptr = [0]
        for row in rows:
            for label in sorted(row):
                data.append(row[label])
                indices.append(classes.setdefault(label, len(classes)))
            indptr.append(len(data))
        return cls(np.array(data, float), np.array(indices, np.int64), np.array(indptr))


def rows_of(shares: Shares, rows: np.ndarray) -> Shares:
    """Only these `rows`, in their order."""
    starts = shares.indptr[rows]
    sizes = shares.indptr[rows + 1] - starts
    indptr = np.concatenate([[0], np.cumsum(sizes)])
    cells = np.repeat(starts - indptr[:-1], sizes) + np.arange(indptr[-1])
    return Shares(shares.data[cells], shares.indices[cells], indptr)
