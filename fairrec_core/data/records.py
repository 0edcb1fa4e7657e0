"""Columns of coded rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
from scipy import sparse


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A set of cells, such as each user's items, as a sparse array of booleans. Repeats count once.

    Args:
        rows: The row of each cell.
        columns: The column of each cell.
        shape: Of the result.
    """
    return sparse.csr_array((np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def highest_gains(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Each cell's highest gain, where that is above 0. NaN is no gain.

    >>> highest_gains(np.zeros(3, int), np.array([0, 0, 1]), np.array([2.0, 5.0, -1.0]), (1, 2)).toarray().tolist()
    [[5.0, 0.0]]
    """
    kept = gains > 0
    cells, index = np.unique(rows[kept].astype(np.int64) * shape[1] + columns[kept], return_inverse=True)
    highest = np.zeros(len(cells))
    np.maximum.at(highest, index, gains[kept])
    return sparse.csr_array((highest, np.divmod(cells, shape[1])), shape=shape)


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
        return type(self)(**{column.name: getattr(self, column.name)[index] for column in fields(self)})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The rows of all `parts`, one part after the other."""
        names = [column.name for column in fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@dataclass(frozen=True)
class Events(Records):
    """Items shown to users, as arrays with an entry for each event. A mask, a slice or positions pick rows.

    Args:
        user: The user's code.
        item: The item's code.
        clicked: Booleans.
        engagement: What followed a click, such as the seconds watched. NaN where there is none.
        rating: NaN where there is none.
        age: The days from the event to the end of the window that is trained on. A keyword; NaN without a time.

    Example:
        >>> events = Events.of_clicks(user=np.array([0, 0, 1]), item=np.array([4, 5, 4]))
        >>> events[events.user == 0].item.tolist()
        [4, 5]
    """

    item: np.ndarray
    clicked: np.ndarray
    engagement: np.ndarray
    rating: np.ndarray
    age: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32), kw_only=True)

    def __post_init__(self) -> None:
        if not len(self.age):
            object.__setattr__(self, "age", np.full(len(self), np.nan, np.float32))

    @classmethod
    def of_clicks(cls, user: np.ndarray, item: np.ndarray, rating: np.ndarray | None = None) -> "Events":
        """A click of `user[n]` on `item[n]` for each n, with no engagement, and with `rating[n]` if that is given."""
        missing = np.full(len(user), np.nan, np.float32)
        return cls(user, item, np.ones(len(user), bool), missing, missing if rating is None else rating)


@dataclass(frozen=True)
class Pairs(Records):
    """A clicked and an unclicked item of one randomized request, as arrays with an entry for each pair.

    Args:
        user: The user's code.
        clicked: The code of the item that was clicked.
        other: The code of the item that was not.
        level: The click's engagement level, from 1.
    """

    clicked: np.ndarray
    other: np.ndarray
    level: np.ndarray

    @classmethod
    def none(cls) -> "Pairs":
        """No pairs, as for a log without randomized requests."""
        return cls(*np.zeros((4, 0), np.int32))
