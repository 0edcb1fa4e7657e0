"""One model's tables as observations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec.audit.inputs import Input
from fairrec.audit.population import Population
from fairrec_core.data.profiles import level_edges, to_levels
from fairrec_core.errors import InputError
from fairrec_core.evidence import Measure
from fairrec_core.metrics import Lists, Observations, Predictions, ScoredPairs, metric_named, tables
from fairrec_core.tuning.measure import list_length


@dataclass(frozen=True)
class Observer:
    population: Population
    measures: Sequence[Measure]
    k: int
    mdg_k: int
    engagement_levels: int
    tie_credit: float

    def observe(self, given: Mapping[str, Input], candidate: Observations | None = None) -> Observations:
        """A rival is observed with the `candidate` at hand, because it must be measured on the same data."""
        known = self.population
        parts: dict[str, Any] = {"k": self.k, "mdg_k": self.mdg_k, "tie_credit": self.tie_credit}
        if "recommendations" in given:
            parts |= self._lists(given["recommendations"])
        if "pairs" in given:
            parts["pairs"] = self._pairs(given["pairs"], candidate.pairs if candidate else None)
        if "predictions" in given:
            own = candidate.predictions if candidate else None
            parts["predictions"] = self._predictions(given["predictions"], own)
        return Observations(known.users, known.items, truth=known.truth, history=known.history, **parts)

    def _lists(self, given: Input) -> dict[str, Any]:
        known, table = self.population, given.table
        ranks_new_items = any("cold_lists" in metric_named(name).needs for name, _ in self.measures)
        width = list_length(self.measures, "lists", self.k)
        cold_width = list_length(self.measures, "cold_lists", self.mdg_k)
        if ranks_new_items and known.cold is None:
            width = max(width, cold_width)

        def ranked(width: int, among: np.ndarray | None = None) -> Lists:
            return tables.lists(table, known.users, known.items, given.source, width, among)

        lists = ranked(_width(table, width))
        if not ranks_new_items or known.truth is None or (known.cold is not None and not known.cold.any()):
            return {"lists": lists}
        if known.cold is None:
            return {"lists": lists, "cold_lists": lists, "cold_truth": known.truth}
        cold_truth = known.truth.multiply(known.cold).tocsr()
        cold_truth.eliminate_zeros()
        return {
            "lists": lists,
            "cold_lists": ranked(min(cold_width, _width(table, cold_width)), known.cold),
            "cold_truth": cold_truth,
        }

    def _pairs(self, given: Input, candidate: ScoredPairs | None) -> ScoredPairs:
        table, has_engagement = given.table, "engagement" in given.table.column_names
        engagement = table["engagement"].to_numpy().astype(float) if has_engagement else np.full(len(table), np.nan)
        levels = pa.array(to_levels(engagement, level_edges(engagement, self.engagement_levels)))
        known = self.population
        pairs = tables.scored_pairs(table.append_column("level", levels), known.users, known.items, given.source)
        if (same := np.flatnonzero(pairs.clicked == pairs.other)).size:
            raise InputError(
                f"{given.source}, row {same[0] + 1}: an item is paired with itself ({same.size:,} such rows in all). "
                "A pair is a clicked and an unclicked item, so drop these rows."
            )
        if candidate is None:
            return pairs
        columns = ("level", "other", "clicked", "user")
        own, theirs = (one[np.lexsort([getattr(one, name) for name in columns])] for one in (pairs, candidate))
        _require_same(given, "pairs", own, theirs, columns[1:])
        return ScoredPairs(own.user, own.clicked, own.other, theirs.level, own.clicked_score, own.other_score)

    def _predictions(self, given: Input, candidate: Predictions | None) -> Predictions:
        rated = tables.predictions(given.table, self.population.users, self.population.items, given.source)
        if candidate is not None:
            columns = ("rating", "item", "user")
            own, theirs = (one[np.lexsort([getattr(one, name) for name in columns])] for one in (rated, candidate))
            _require_same(given, "ratings", own, theirs, columns)
        return rated


def _width(table: pa.Table, needed: int) -> int:
    """How many ranks to keep: none that must be empty, and all of them if that is cheap, as it saves a sort."""
    last = max(int(pc.max(table["rank"]).as_py() or 1), 1) if "rank" in table.column_names else 1
    if last >= needed:
        return last if last <= 10 * needed else needed
    longest = int(np.bincount(table["user_id"].chunk(0).indices.to_numpy()).max())
    return min(needed, last + longest - 1)  # equal ranks move down


def _require_same(
    given: Input, noun: str, own: ScoredPairs | Predictions, theirs: object, columns: Sequence[str]
) -> None:
    if not all(np.array_equal(getattr(own, name), getattr(theirs, name)) for name in columns):
        raise InputError(
            f"{given.source}: its {len(own):,} {noun} are not the same as the candidate's. "
            f"Models can only be compared on the same data, so have both score the same {noun}."
        )
