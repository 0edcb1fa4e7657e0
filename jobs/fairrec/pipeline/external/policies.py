"""How `train` tunes an external model's policy, with the search of `repair`."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from fairrec.pipeline import graph
from fairrec.pipeline.attempts import attempt_of
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.external.tuning_answers import TuningAnswers
from fairrec.pipeline.reference_models import comparable_champion
from fairrec.pipeline.run_tables import list_lengths
from fairrec.registry.models import ExternalModel
from fairrec_core.data import Events, incidence
from fairrec_core.evaluation import GroundTruth, ModelOutput
from fairrec_core.evaluation.subsets import of_users
from fairrec_core.evidence import BASELINE, CHAMPION
from fairrec_core.metrics import Lists, ScoredPairs, metric_named
from fairrec_core.models.popular import Popular
from fairrec_core.policy.scales import POINTWISE
from fairrec_core.remedies import Remedy
from fairrec_core.repair import Repair, output_under, search
from fairrec_core.repair.levers import Kind, Lever
from fairrec_core.repair.search import scales_of
from fairrec_core.scoring import Model
from fairrec_core.training import Context
from fairrec_core.tuning.measure import served_sample

LEVERS = {
    "floor": (Kind.FLOOR, Kind.NEW_ITEMS),
    "categories": (Kind.CALIBRATION,),
    "popularity": (Kind.TIERS, Kind.POPULARITY, Kind.SPREAD),
}


def _is_listed(remedies: tuple[Remedy, ...], lever: Lever) -> bool:
    if remedies[0].kind == "policy":
        return True
    if lever.kind == Kind.OFFSET:
        return set(lever.by) <= {name for remedy in remedies for name in remedy.slicing.item}
    return any(lever.kind in LEVERS.get(getattr(remedy, "over", remedy.kind), ()) for remedy in remedies)


@dataclass
class PolicyTuning:
    """The night's tuning set: a sample of the users, with the clicks and the pairs that are held out for tuning."""

    night: RunContext

    def __post_init__(self) -> None:
        config = self.night.config
        self.spec = config.evaluation.spec(config.gate)
        self.held_out = self.night.dataset.tuning()
        assert self.held_out.past is not None
        self.data = self.held_out.past
        self.present = np.union1d(served_sample(self.data, self.held_out, config.tuning.users), self.held_out.users)
        clicks = self._clicks(self.held_out.events)
        cold_clicks = self._clicks(self.held_out.cold_events)
        self.everyone = GroundTruth(self.data.users, self.data.items, self.data.history, clicks, cold_clicks, True)
        self.truth = of_users(self.everyone, self.present)
        self.excluded = self.spec.excluded(self.data.history[self.present])

    def _clicks(self, events: Events | None) -> sparse.csr_array | None:
        if events is None:
            return None
        return incidence(events.user[events.clicked], events.item[events.clicked], self.data.history.shape)

    @cached_property
    def answers(self) -> TuningAnswers:
        return TuningAnswers(self.night, self.truth, self.excluded)

    def output_of(self, model: Model, depth: int) -> ModelOutput:
        """Its lists of `depth` items and its scores of the pairs."""
        users = self.truth.users.ids
        items = self.truth.items
        model = model.with_new_items(items)
        best = model.recommend(users.ids, items, self.data.history[self.present], min(depth, len(items)), self.excluded)
        output = ModelOutput(Lists(best.items, best.scores))
        if len(pairs := self.held_out.pairs):
            user = np.searchsorted(self.present, pairs.user)
            scores = (
                model.score_pairs(users.decode(user), items.ids.decode(one)) for one in (pairs.clicked, pairs.other)
            )
            output.pairs = ScoredPairs(user, pairs.clicked, pairs.other, pairs.level, *scores)
        return output

    def tune(self, given: ModelOutput, *, is_folded: bool = False) -> Repair:
        """`given` holds the candidates. A policy that `is_folded` into vectors must add to their raw scores."""
        night = self.night
        config = night.config
        scales = ["raw"] if is_folded else scales_of(given)
        if "cold_lists" in self._needs:  # the new items are a request of their own, with another range and other ranks
            scales = [scale for scale in scales if scale in POINTWISE]
        night.progress("tuning the policy")
        return search(
            config.gate,
            self.spec,
            self.truth,
            given,
            references=self._references(),
            attempt=attempt_of(night),
            growth=self._growth(given),
            everyone=self.everyone,
            scales=scales,
            allows=partial(_is_listed, config.remedies),
        )

    @cached_property
    def _needs(self) -> set[str]:
        return {need for one in self.night.config.gate.measures for need in metric_named(one.metric).needs}

    def _references(self) -> dict[str, ModelOutput]:
        """For a champion that cannot be compared with, the baseline stands in."""
        gate = self.night.config.gate
        k, _ = list_lengths(self.night)
        references = {BASELINE: self.output_of(Popular().fit(self.data, Context()), k)}
        champion, _ = comparable_champion(self.night)
        if champion is None or all(rule.against != CHAMPION for rule in gate.rules):
            return references
        if not isinstance(champion, ExternalModel):
            return references | {CHAMPION: self.output_of(champion.model, k)}
        given = self.answers.of(champion.artifact, CHAMPION, by_rank=not champion.has_policy)
        return references | {CHAMPION: output_under(champion.policy, given, self.truth, self.spec, gate.measures)}

    def _growth(self, given: ModelOutput) -> float:
        """How many times as much evidence the gate will have, of the kind of which it has least."""
        run = self.night.run
        split = self.night.config.split
        growths = []
        if "pairs" in self._needs and given.pairs is not None:
            growths.append(self.night.output(graph.PAIRS).gate / len(given.pairs))
        if self._needs - {"pairs"}:
            days = (run.day - run.tune_until).days / max((run.tune_until - run.train_until).days, 1)
            held_out = days if run.split == "time" else split.gate_share / max(split.tune_share, 0.01)
            growths.append(min(held_out, 1) * self.night.output(graph.DATASET).users / len(self.present))
        return min(growths, default=1.0) or 1.0
