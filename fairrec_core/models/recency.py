"""Weighs recent clicks more, and brings what is trending into a model's scores."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from fairrec_core.scoring import VectorScorer
from fairrec_core.training import PairScorer, Penalty, TrainingData

if TYPE_CHECKING:
    from torch import Tensor

UNCLICKED = 0.5  # the clicks that stand in for none, so that every share has a logarithm


def recent_clicks(data: TrainingData, half_life: float) -> sparse.csr_array:
    """Users × items of 2^(-age / half_life). A user's clicks on one item add up to at most 1, and undated ones to 0."""
    weights = sparse.csr_array(data.history.shape, dtype=np.float32)
    for load in data.shards:
        events = load()
        clicks = events[events.clicked & ~np.isnan(events.age)]
        decayed = np.exp2(-clicks.age.clip(0) / half_life).astype(np.float32)
        weights += sparse.csr_array((decayed, (clicks.user, clicks.item)), shape=weights.shape)
    return weights.minimum(1)


@dataclass(frozen=True)
class Trend:
    """Each item's share of the clicks. Like a scorer's, the arrays end with an entry for unknown items.

    Args:
        overall: The share a of all clicks.
        recent: The share t of the recent clicks.
        clicks_per_user: The mean length of a history, which brings a share to the scale of a user's clicks.
    """

    overall: np.ndarray
    recent: np.ndarray
    clicks_per_user: float

    @classmethod
    def of(cls, data: TrainingData, half_life: float | None) -> Self:
        """Few recent clicks are mostly noise, so t starts from a, with the weight of one click for each item."""
        history = data.history
        counts = np.bincount(history.indices, minlength=len(data.items) + 1)
        overall = np.maximum(counts, UNCLICKED) / history.nnz
        recent = overall
        if half_life:
            decayed = np.append(recent_clicks(data, half_life).sum(axis=0, dtype=np.float64), 0)
            prior = np.count_nonzero(counts)
            recent = (decayed + prior * overall) / (decayed.sum() + prior)
        return cls(overall, recent, history.nnz / np.count_nonzero(np.diff(history.indptr)))

    def scaled(self, scorer: VectorScorer, weight: float) -> VectorScorer:
        """For scores that grow as an item's clicks do: score × t/a + weight × t, with t in clicks for each user."""
        lift = self.recent / self.overall
        trending = self.clicks_per_user * self.recent
        offsets = scorer.item_offsets * lift + weight * trending
        scorer = replace(scorer, item_vectors=scorer.item_vectors * lift[:, None], item_offsets=offsets)
        return _for_new_users(scorer, (1 + weight) * trending)

    def shifted(self, scorer: VectorScorer, weight: float) -> VectorScorer:
        """For scores that are log-odds: score + ln(t/a) + weight × ln t."""
        scorer = replace(scorer, item_offsets=scorer.item_offsets + self._log_offsets(weight))
        return _for_new_users(scorer, np.log(self.recent))

    def seen_by(self, penalty: Penalty, weight: float, device: str) -> Penalty:
        """The penalty on the scores that `shifted` will give, so that the trend cannot undo what it achieves."""
        import torch

        offsets = torch.as_tensor(self._log_offsets(weight), dtype=torch.float32, device=device)

        def on_served_scores(score: PairScorer, rng: np.random.Generator) -> "Tensor":
            return penalty(lambda users, items: score(users, items) + offsets[items], rng)

        return on_served_scores

    def _log_offsets(self, weight: float) -> np.ndarray:
        return np.log(self.recent / self.overall) + weight * np.log(self.recent)


def _for_new_users(scorer: VectorScorer, scores: np.ndarray) -> VectorScorer:
    """One more factor, which gives these `scores` to every user who has the default vector."""
    is_new = (scorer.user_vectors == scorer.user_vectors[-1]).all(axis=1)
    users = np.column_stack([np.where(is_new[:, None], 0, scorer.user_vectors), is_new])
    items = np.column_stack([scorer.item_vectors, scores - scorer.item_offsets])
    return replace(scorer, user_vectors=users, item_vectors=items)
