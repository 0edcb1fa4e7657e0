"""A vector scorer seen as rows, and its scores on each user's own scale.

An item's row is its vector and then its offset. A user's row is their vector and then 1.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairrec_core.errors import InputError
from fairrec_core.scoring import Model, VectorScorer

USERS_AT_ONCE = 32_768
SAMPLE = 6000  # users, on whom anything that needs whole rankings is fitted


def vectors_of(model: Model) -> VectorScorer:
    if not isinstance(model.scorer, VectorScorer):
        raise InputError(
            f"new items need a model of dense vectors, and this one's scorer is {model.scorer.kind!r}. "
            "Use a model such as heater or bpr."
        )
    return model.scorer


def item_rows(scorer: VectorScorer) -> np.ndarray:
    return np.column_stack([scorer.item_vectors, scorer.item_offsets])


def appended(scorer: VectorScorer, rows: np.ndarray) -> VectorScorer:
    """The scorer with more items, which go before the default row."""
    old = item_rows(scorer)
    joined = np.vstack([old[:-1], rows, old[-1:]])
    return replace(scorer, item_vectors=joined[:, :-1], item_offsets=joined[:, -1])


def sample_users(scorer: VectorScorer, seed: int) -> np.ndarray:
    """Up to SAMPLE of the scorer's users, or its default user if it knows nobody."""
    known = len(scorer.user_vectors) - 1
    return np.random.default_rng(seed).choice(known, min(known, SAMPLE), replace=False) if known else np.array([-1])


@dataclass(frozen=True)
class ZScores:
    """z_ui = users(u) · items[i]: the score less the user's mean over warm items, in their standard deviations.

    Both moments follow from the mean and covariance of the warm rows, so no score is ever computed for them.
    """

    scorer: VectorScorer
    items: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, scorer: VectorScorer, warm: np.ndarray) -> Self:
        """`warm` holds the codes of the warm items."""
        if not warm.size:
            raise InputError("the catalogue has no warm item to compare the new ones with. Train on more days.")
        rows = item_rows(scorer)
        rows -= rows[warm].mean(axis=0, dtype=np.float64)
        centred = rows[warm].astype(np.float64)
        return cls(scorer, rows, centred.T @ centred / len(warm))

    def spread(self, users: np.ndarray) -> np.ndarray:
        """Each user's standard deviation, or 1 for a user who scores all warm items alike."""
        variance = np.empty(len(users))
        for start in range(0, len(users), USERS_AT_ONCE):
            rows = self._user_rows(users[start : start + USERS_AT_ONCE])
            variance[start : start + USERS_AT_ONCE] = np.einsum("nd,nd->n", rows @ self.covariance, rows)
        return np.sqrt(np.where(variance > 0, variance, 1)).astype(np.float32)

    def users(self, users: np.ndarray) -> np.ndarray:
        return self._user_rows(users) / self.spread(users)[:, None]

    def _user_rows(self, users: np.ndarray) -> np.ndarray:
        return np.column_stack([self.scorer.user_vectors[users], np.ones(len(users), np.float32)])
