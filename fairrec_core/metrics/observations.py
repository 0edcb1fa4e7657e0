"""One model's output for a set of whole users, beside what those users really did."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fairrec_core.data import Catalogue, Pairs, Users
from fairrec_core.data.records import Records

MARKS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Lists:
    """Item codes as users × ranks, with -1 where a rank is empty, and their scores if known."""

    items: np.ndarray
    scores: np.ndarray | None = None

    @cached_property
    def served(self) -> np.ndarray:
        """The users who have a list."""
        return np.flatnonzero((self.items >= 0).any(axis=1))

    def hits(self, truth: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The user and the 0-based rank of each listed item that is in `truth`."""
        # A block of users marks its truth in one flat table. Each row has a spare cell, which an empty rank reads.
        users = len(self.items)
        stride = truth.shape[1] + 1
        step = max(1, MARKS_AT_ONCE // stride)
        row_starts = np.arange(users) % step * stride + 1
        cells = truth.indices + row_starts.repeat(np.diff(truth.indptr))
        marks = np.zeros(step * stride, bool)
        found = np.empty(self.items.shape, bool)
        for start in range(0, users, step):
            block = slice(start, min(start + step, users))
            own = cells[truth.indptr[block.start] : truth.indptr[block.stop]]
            marks[own] = True
            found[block] = marks.take(self.items[block] + row_starts[block, None])
            marks[own] = False
        return np.divmod(np.flatnonzero(found), max(self.items.shape[1], 1))


@dataclass(frozen=True)
class ScoredPairs(Pairs):
    clicked_score: np.ndarray
    other_score: np.ndarray


@dataclass(frozen=True)
class Predictions(Records):
    item: np.ndarray
    rating: np.ndarray
    prediction: np.ndarray


@dataclass(frozen=True)
class Slots(Records):
    """Where on the page each randomized item was shown."""

    item: np.ndarray
    position: np.ndarray


@dataclass(frozen=True)
class Observations:
    """Codes are positions in `users` and `items`, and the CSR arrays are users × items. None means not available."""

    users: Users
    items: Catalogue
    lists: Lists | None = None
    truth: sparse.csr_array | None = None
    history: sparse.csr_array | None = None
    cold_lists: Lists | None = None  # a ranking of the evaluated cold items alone
    cold_truth: sparse.csr_array | None = None
    pairs: ScoredPairs | None = None
    predictions: Predictions | None = None
    slots: Slots | None = None
    k: int = 10  # the list length for metrics without a cut-off in their name
    mdg_k: int = 100
    tie_credit: float = 0.5  # what a tied pair counts

    @property
    def categories(self) -> sparse.csr_array | None:
        return self.items.category_shares if self.items.category_shares.nnz else None

    @property
    def new_items(self) -> np.ndarray | None:
        return None if self.items.warm.all() else ~self.items.warm

    @cached_property
    def hits(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.lists is not None and self.truth is not None
        return self.lists.hits(self.truth)

    @cached_property
    def cold_hits(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.cold_lists is not None and self.cold_truth is not None
        return self.cold_lists.hits(self.cold_truth)

    @cached_property
    def owed_a_list(self) -> np.ndarray:
        """The users with a list or with a positive: a model must not look fair by serving fewer people."""
        assert self.lists is not None
        owed = np.zeros(len(self.users), bool) if self.truth is None else np.diff(self.truth.indptr) > 0
        owed[self.lists.served] = True
        return np.flatnonzero(owed)

    def top(self, k: int) -> sparse.csr_array:
        """Each user's first k served items, without fillers, as users × items."""
        assert self.lists is not None
        items = self.lists.items[:, :k]
        filled = np.append(~self.items.fillers, False)[items] if self.items.fillers.any() else items >= 0
        bounds = np.concatenate([[0], np.cumsum(filled.sum(axis=1))])
        return sparse.csr_array((np.ones(bounds[-1]), items[filled], bounds), shape=(len(self.users), len(self.items)))
