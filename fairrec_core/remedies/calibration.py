"""The calibrated re-ranker (Steck 2018), over categories and over popularity."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse

from fairrec_core.data import Catalogue, incidence
from fairrec_core.data.profiles import mean_of_history
from fairrec_core.errors import InputError
from fairrec_core.metrics.calibration import category_mix
from fairrec_core.policy.greedy import CANDIDATES_AT_ONCE, LIFT, OBJECTIVES, Mix, greedy_order
from fairrec_core.policy.scales import from_0_to_1
from fairrec_core.remedies.base import Remedy, Stage
from fairrec_core.scoring import Model, Reranker, TopK
from fairrec_core.scoring.topk import blocks
from fairrec_core.training import Context, HeldOut, TrainingData

TIER_CUTS = (0.2, 0.8)  # the tail and the head each hold a fifth of all clicks
LADDER = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9)
# A lift has no upper bound, so the mild end matters in a catalogue with a long tail.
FINE_LADDER = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.75, 0.9)


def tier_edges(popularity: np.ndarray) -> tuple[float, ...]:
    """The highest popularity in the tail, and in the middle.

    >>> tier_edges(np.array([0.0, 0.1, 0.1, 0.1, 0.1, 0.2, 0.3, 0.3, 0.4]))
    (0.1, 0.3)
    """
    tail, head = np.quantile(popularity, TIER_CUTS, weights=popularity, method="inverted_cdf")
    # The item on the upper cut is in the head, even where it alone has over a fifth of the clicks.
    return float(tail), float(popularity.max(where=popularity < head, initial=tail))


def _wanted(history: sparse.csr_array, shares: sparse.csr_array, objective: str, items: Catalogue) -> sparse.csr_array:
    if objective == LIFT:
        return sparse.csr_array(mean_of_history(history, items.popularity)[:, None])
    return category_mix(history, shares)


@dataclass(frozen=True)
class CalibratedReranker(Reranker):
    """Trades each user's scores, scaled to 0..1, against the divergence of the list's mixes from the history's.

    A user with no history keeps the scorer's order. An item with no popularity has 0, and is in the tail.
    """

    kind = "calibrated"
    candidates: int
    terms: tuple[tuple[str, str, float], ...] = ()  # `over`, `objective` and λ / (1 - λ) of each remedy
    tier_edges: tuple[float, ...] = ()

    def depth(self, k: int) -> int:
        return max(self.candidates, k)

    def rerank(self, best: TopK, k: int, history: sparse.csr_array, catalogue: Catalogue) -> TopK:
        # Ranks beyond the candidates stay as they are, so that a longer list cannot change its own start.
        ranked = TopK(best.items[:, :k].copy(), best.scores[:, :k].copy())
        terms = [(self._shares(over, name, catalogue), name, weight) for over, name, weight in self.terms]
        length = min(k, self.candidates, best.items.shape[1])
        for block in blocks(len(best.items), max(1, CANDIDATES_AT_ONCE // self.candidates)):
            items = best.items[block, : self.candidates]
            scores = best.scores[block, : self.candidates]
            mixes = [
                Mix(_wanted(history[block], shares, name, catalogue), shares, items, OBJECTIVES[name], weight)
                for shares, name, weight in terms
            ]
            order = greedy_order(from_0_to_1(scores, items >= 0), mixes, length)
            ranked.items[block, :length] = np.where(order < 0, -1, np.take_along_axis(items, order, axis=1))
            ranked.scores[block, :length] = np.where(order < 0, -np.inf, np.take_along_axis(scores, order, axis=1))
        return ranked

    def _shares(self, over: str, objective: str, catalogue: Catalogue) -> sparse.csr_array:
        if over == "categories":
            return catalogue.category_shares
        if objective == LIFT:  # the zeros are stored, so that an item without clicks counts in a list's mean
            size = len(catalogue)
            return sparse.csr_array((catalogue.popularity, np.zeros(size, int), np.arange(size + 1)), shape=(size, 1))
        tiers = np.searchsorted(self.tier_edges, catalogue.popularity)
        return incidence(np.arange(len(tiers)), tiers, (len(tiers), len(self.tier_edges) + 1)).astype(float)


class Calibration(Remedy):
    """Brings each list's mix of categories, or its popularity, close to that of the user's history.

    `strength` is λ, the divergence's share of the objective. List the remedy twice to calibrate over both.
    """

    kind: str = "calibration"
    strength: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"
    over: Literal["categories", "popularity"] = "categories"
    # Over popularity the default is `lift`, and the other two compare tiers. `steck`, the paper's, costs more accuracy.
    objective: Literal["hellinger", "steck", "lift"] = "hellinger"
    candidates: int = Field(100, ge=2, le=1000)  # how many of the scorer's best items it chooses from

    reads_tuning_events = False
    stage = Stage.RERANK

    @model_validator(mode="after")
    def _objective_suits_over(self) -> Self:
        if self.over == "popularity" and "objective" not in self.model_fields_set:
            self.__dict__["objective"] = LIFT  # it stays unset, as a config's fingerprint holds only what is stated
        if self.over == "categories" and self.objective == LIFT:
            raise ValueError("the objective `lift` compares popularity. Add `over: popularity`, or drop `objective`.")
        return self

    @property
    def ladder(self) -> tuple[float, ...]:  # type: ignore[override]
        return FINE_LADDER if self.objective == LIFT else LADDER

    @property
    def ladder_without_rule(self) -> tuple[float, ...]:
        return FINE_LADDER  # the cost rises so steeply that coarse rungs would leave much of `max_loss` unspent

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
        if self.over == "popularity":
            if not data.items.popularity.any():
                raise InputError(
                    "calibration over popularity needs clicks, and the training days hold none. "
                    "Check what `sources` counts as a click."
                )
            if self.objective != LIFT:
                reranker = replace(reranker, tier_edges=tier_edges(data.items.popularity))
        elif not data.items.category_shares.nnz:
            raise InputError(
                "calibration over categories needs them, and no item has any. "
                "Map `categories` under sources.items.columns, or write `over: popularity`."
            )
        terms = (*reranker.terms, (self.over, self.objective, strength / (1 - strength)))
        reranker = replace(reranker, candidates=max(reranker.candidates, self.candidates), terms=terms)
        return replace(model, reranker=reranker)
