"""Columns of coded rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A set of (row, column) cells, such as each user's items. Repeats count once."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def owners(cells: sparse.csr_array) -> np.ndarray:
    """The row of each stored cell, such as the user of each rating."""
    return np.repeat(np.arange(cells.shape[0]), np.diff(cells.indptr))


@dataclass(frozen=True)
class Records:
    """Arrays of one length, indexed together."""

    user: np.ndarray

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Events(Records):
    """Items shown to users. `engagement` and `rating` are NaN where there is none."""

    item: np.ndarray
    clicked: np.ndarray
    engagement: np.ndarray
    rating: np.ndarray

    @classmethod
    def of_clicks(cls, user: np.ndarray, item: np.ndarray, rating: np.ndarray | None = None) -> "Events":
        missing = np.full(len(user), np.nan, np.float32)
        return cls(user, item, np.ones(len(user), bool), missing, missing if rating is None else rating)


@dataclass(frozen=True)
class Pairs(Records):
    """A clicked and an unclicked item of one request. `level` is the click's engagement level, from 1."""

    clicked: np.ndarray
    other: np.ndarray
    level: np.ndarray

    @classmethod
    def none(cls) -> "Pairs":
        return cls(*np.zeros((4, 0), np.int32))
