"""The calibrated re-ranker (Steck 2018), over categories and over popularity tiers."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from fairrec_core.data import Catalogue, incidence
from fairrec_core.errors import InputError
from fairrec_core.metrics.calibration import category_mix
from fairrec_core.remedies.base import Remedy, Stage
from fairrec_core.remedies.greedy import Mix, greedy_order
from fairrec_core.scoring import Model, Reranker, TopK
from fairrec_core.training import Context, HeldOut, TrainingData

TIER_CUTS = (0.2, 0.8)  # the tail and the head each hold a fifth of all clicks
CANDIDATES_AT_ONCE = 50_000  # few enough for a step to stay in the processor's cache


def tier_edges(popularity: np.ndarray) -> tuple[float, ...]:
    """The highest popularity in the tail, and in the middle.

    >>> tier_edges(np.array([0.0, 0.1, 0.2, 0.3, 0.3, 0.4]))
    (0.2, 0.4)
    """
    return tuple(np.quantile(popularity, TIER_CUTS, weights=popularity, method="inverted_cdf").tolist())


@dataclass(frozen=True)
class CalibratedReranker(Reranker):
    """Maximizes Σ score - Σ weight · KL(the history's mix ‖ the list's mix), with each user's scores scaled to 0..1.

    A user with no history keeps the scorer's order. An item with no popularity is in the tail.
    """

    kind = "calibrated"
    candidates: int
    category_weight: float = 0.0
    popularity_weight: float = 0.0
    tier_edges: tuple[float, ...] = ()

    def depth(self, k: int) -> int:
        return max(self.candidates, k)

    def rerank(self, best: TopK, k: int, history: sparse.csr_array, catalogue: Catalogue) -> TopK:
        # Ranks beyond the candidates stay as they are, so that a longer list cannot change its own start.
        ranked = TopK(best.items[:, :k].copy(), best.scores[:, :k].copy())
        terms = self._terms(catalogue)
        length = min(k, self.candidates, best.items.shape[1])
        step = max(1, CANDIDATES_AT_ONCE // self.candidates)
        for start in range(0, len(best.items) if terms else 0, step):
            block = slice(start, start + step)
            items, scores = best.items[block, : self.candidates], best.scores[block, : self.candidates]
            mixes = [Mix(category_mix(history[block], shares), shares, items, weight) for shares, weight in terms]
            order = greedy_order(_scaled(scores, items >= 0), mixes, length)
            ranked.items[block, :length] = np.where(order < 0, -1, np.take_along_axis(items, order, axis=1))
            ranked.scores[block, :length] = np.where(order < 0, -np.inf, np.take_along_axis(scores, order, axis=1))
        return ranked

    def _terms(self, catalogue: Catalogue) -> list[tuple[sparse.csr_array, float]]:
        tiers = np.searchsorted(self.tier_edges, catalogue.popularity)
        tier_shares = incidence(np.arange(len(tiers)), tiers, (len(tiers), len(self.tier_edges) + 1)).astype(float)
        terms = [(catalogue.category_shares, self.category_weight), (tier_shares, self.popularity_weight)]
        return [(shares, weight) for shares, weight in terms if weight and shares.nnz]


def _scaled(scores: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Each row from 0 to 1, with -inf where there is no candidate."""
    scores = np.where(filled, scores, 0).astype(float)
    above = np.where(filled, scores - scores.min(axis=1, where=filled, initial=np.inf, keepdims=True), 0)
    span = above.max(axis=1, keepdims=True)
    return np.where(filled, above / np.where(span > 0, span, 1), -np.inf)


class Calibration(Remedy):
    """Brings each list's mix of categories, or of popularity tiers, close to that of the user's history.

    `strength` is Steck's λ. List the remedy twice to calibrate over both: they share one pass.
    """

    kind: str = "calibration"
    strength: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"
    over: Literal["categories", "popularity"] = "categories"
    candidates: int = Field(100, ge=2, le=1000)  # how many of the scorer's best items it chooses from

    stage = Stage.RERANK
    ladder = (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 0.95)

    @property
    def repairs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("miscalibration",) if self.over == "categories" else ("popularity_", "coverage", "gini")

    def apply(self, model: Model, data: TrainingData, tuning: HeldOut, strength: float, context: Context) -> Model:
        reranker = model.reranker or CalibratedReranker(self.candidates)
        if not isinstance(reranker, CalibratedReranker):
            raise InputError(
                f"calibration cannot follow the re-ranker {reranker.kind!r}, because a model has only one. "
                "Remove one of the two from `remedies`."
            )
        weight = strength / (1 - strength)
        if self.over == "categories":
            if not data.items.category_shares.nnz:
                raise InputError(
                    "calibration over categories needs them, and no item has any. "
                    "Map `categories` under sources.items.columns, or write `over: popularity`."
                )
            reranker = replace(reranker, category_weight=reranker.category_weight + weight)
        else:
            if not data.items.popularity.any():
                raise InputError("calibration over popularity needs clicks, and the training days hold none.")
            edges = tier_edges(data.items.popularity)
            reranker = replace(reranker, popularity_weight=reranker.popularity_weight + weight, tier_edges=edges)
        return replace(model, reranker=replace(reranker, candidates=max(reranker.candidates, self.candidates)))
