"""Sparse user profiles: the form in which the neighbourhood models and EASE are stored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from fairrec_core.errors import NotFiniteError
from fairrec_core.scoring.scorer import Scorer
from fairrec_core.scoring.topk import BLOCK_CELLS, TopK, top_k


@dataclass(frozen=True)
class SparseScorer(Scorer):
    """score = user's profile · item's column of weights + item offset.

    The last profile and the last column are empty, and code -1 picks them. Items that training never saw share that
    column, so they take no room. A user with an empty profile gets `fallback` in place of the product.
    """

    kind = "sparse"
    profiles: csr_array  # users × features
    weights: csr_array | np.ndarray  # features × columns
    columns: np.ndarray  # of each item; like the next two, it ends with an entry for unknown items
    fallback: np.ndarray
    item_offsets: np.ndarray

    def __post_init__(self) -> None:
        weights = self.weights if isinstance(self.weights, np.ndarray) else self.weights.data
        arrays = (self.profiles.data, weights, self.fallback, self.item_offsets)
        if broken := sum(np.count_nonzero(~np.isfinite(values)) for values in arrays):
            raise NotFiniteError(f"the model holds {broken:,} values that are NaN or infinite. Train it again.")

    @classmethod
    def of(
        cls, profiles: csr_array, weights: csr_array | np.ndarray, fallback: np.ndarray, items: np.ndarray | None = None
    ) -> Self:
        """`weights` has a column for each of `items`, by default all. Any other item scores 0."""
        columns = np.full(len(fallback) + 1, -1, np.int32)
        columns[slice(-1) if items is None else items] = np.arange(weights.shape[1])
        profiles = profiles.astype(np.float32)
        profiles.resize(profiles.shape[0] + 1, profiles.shape[1])
        if isinstance(weights, np.ndarray):
            weights = np.pad(np.ascontiguousarray(weights, np.float32), ((0, 0), (0, 1)))
        else:
            weights = weights.astype(np.float32)
            weights.resize(weights.shape[0], weights.shape[1] + 1)
        offsets = np.zeros(len(columns), np.float32)
        return cls(profiles, weights, columns, np.append(fallback, 0).astype(np.float32), offsets)

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        # A user's whole row is scored once, however many pairs they have.
        distinct, row = np.unique(users, return_inverse=True)
        order = np.argsort(row)
        step = max(1, BLOCK_CELLS // len(self.fallback))
        starts = np.arange(0, len(distinct), step)
        scores = np.empty(len(users), np.float32)
        for start, pairs in zip(starts, np.split(order, np.searchsorted(row[order], starts))[1:], strict=True):
            rows = self._score_rows(distinct[start : start + step], slice(None))
            scores[pairs] = rows[row[pairs] - start, items[pairs]]
        return scores

    def top_k(self, users: np.ndarray, items: np.ndarray, k: int, seen: csr_array | None = None) -> TopK:
        return top_k(lambda block: self._score_rows(users[block], items), (len(users), len(items)), k, seen)

    def with_item_offsets(self, offsets: np.ndarray) -> Self:
        return replace(self, item_offsets=self.item_offsets + np.append(offsets, 0).astype(np.float32))

    def keep_users(self, users: np.ndarray) -> Self:
        return replace(self, profiles=self.profiles[np.append(users, -1)])

    def _score_rows(self, users: np.ndarray, items: np.ndarray | slice) -> np.ndarray:
        profiles = self.profiles[users]
        product = profiles @ self.weights
        scores = (product if isinstance(product, np.ndarray) else product.toarray()).take(self.columns[items], axis=1)
        scores[np.diff(profiles.indptr) == 0] = self.fallback[items]
        scores += self.item_offsets[items]
        return scores
