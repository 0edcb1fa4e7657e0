"""A vector scorer seen as rows, and its scores on each user's own scale.

An item's row is its vector and then its offset. A user's row is their vector and then 1.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairrec_core.errors import InputError
from fairrec_core.scoring import Model, VectorScorer

USERS_AT_ONCE = 32_768
SAMPLE = 4096  # users, on whom anything that needs whole rankings is fitted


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
    items: np.ndarray  # every item's row, less `mean`
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, scorer: VectorScorer, warm: np.ndarray) -> Self:
        """`warm` holds the codes of the warm items."""
        if not warm.size:
            raise InputError("the catalogue has no warm item to compare the new ones with. Train on more days.")
        rows = item_rows(scorer)
        mean = rows[warm].mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = (rows[warm] - mean).astype(np.float64)
        return cls(scorer, rows - mean, mean, centred.T @ centred / len(warm))

    def spread_of(self, user_rows: np.ndarray) -> np.ndarray:
        """The standard deviation of each row's scores, or 1 where it scores all warm items alike."""
        variance = np.einsum("nd,nd->n", user_rows @ self.covariance, user_rows)
        return np.sqrt(np.where(variance > 0, variance, 1)).astype(np.float32)

    def spread(self, users: np.ndarray) -> np.ndarray:
        parts = np.split(users, np.arange(USERS_AT_ONCE, len(users), USERS_AT_ONCE))
        return np.concatenate([self.spread_of(self._user_rows(part)) for part in parts])

    def users(self, users: np.ndarray) -> np.ndarray:
        return self._user_rows(users) / self.spread(users)[:, None]

    def pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The z-score of `items[n]` for `users[n]`."""
        no_offsets = np.zeros(len(self.scorer.user_offsets))
        centred = VectorScorer(self.scorer.user_vectors, self.items[:, :-1], no_offsets, self.items[:, -1])
        distinct, which = np.unique(users, return_inverse=True)
        return centred.score_pairs(users, items) / self.spread(distinct)[which]

    def _user_rows(self, users: np.ndarray) -> np.ndarray:
        return np.column_stack([self.scorer.user_vectors[users], np.ones(len(users), np.float32)])
