"""From a model's candidates to a policy, and to a decision on users whom its search never saw."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairrec.audit import repair_notes, request
from fairrec.audit.candidates import candidates_of
from fairrec.audit.inputs import Loader
from fairrec.audit.loading import Loaded, Table, load_tables
from fairrec.audit.next_steps import missing_files
from fairrec.audit.notes import notes_on
from fairrec.audit.outputs import OutputReader
from fairrec.decision.repaired import RepairedDecision
from fairrec.report.record import UNREPAIRED
from fairrec_core.errors import InputError
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, Evidence, Measure, census, collect
from fairrec_core.evidence.joins import tally
from fairrec_core.gate import Gate, Outcome, Rule, decide
from fairrec_core.gate.next_steps import Circumstances
from fairrec_core.metrics import Observations
from fairrec_core.policy import Policy
from fairrec_core.policy.document import to_json
from fairrec_core.repair import Repair, of_users, output_under, search, split_users
from fairrec_core.repair.search import passes, scales_of

ALREADY_PASSES = "The model passes as it is, so the policy changes nothing."
NOTHING_FOUND = "No policy was found that helps, so this one changes nothing, and all users judge the model as it is."
OWN_CHAMPION = (
    " If the unrepaired model is the one in use, give its file as --champion-recommendations too: the rule then bounds "
    "what the repair may cost."
)


def repair(
    *,
    gate: request.Rules,
    recommendations: Table = None,
    pairs: Table = None,
    predictions: Table = None,
    truth: Table = None,
    history: Table = None,
    items: Table = None,
    users: Table = None,
    champion: Mapping[str, Table] | None = None,
    baseline: Mapping[str, Table] | None = None,
    by: str | Iterable[str | Sequence[str]] = (),
    k: int | Iterable[int] | None = None,
    metrics: str | Iterable[str] | None = None,
    mdg_k: int | None = None,
    engagement_levels: int | None = None,
    repeats: bool | None = None,
    observational: bool = False,
    columns: Mapping[str, str] | None = None,
    read: Mapping[str, Any] | None = None,
    name: str = "repair",
) -> RepairedDecision:
    """Find the policy that meets the rules at the least cost in accuracy, and judge it on other users.

    Each table is a path, or a pandas, Polars or Arrow frame, as for `audit`. Nothing is written until `write`.

    Args:
        gate: A config file, or its `gate:` section as a dict.
        recommendations: Each user's candidates, such as the best 100, with scores or ranks.
        pairs: The model's scores for a clicked and an unclicked item of one request.
        predictions: The model's predicted ratings. They are judged as they are.
        truth: The held-out clicks.
        history: The clicks that the model was trained on.
        items: The catalogue, with the items' attributes.
        users: The users' attributes.
        champion: The output of the model in use, as in `{"recommendations": frame}`. It may be the unrepaired one.
        baseline: The same for a most-popular model.
        by: Attributes to report on, beside those of the rules.
        k: One or more cut-offs, as in `audit`.
        metrics: The metrics to compute beside those of the rules. None computes all that the tables allow.
        mdg_k: The last rank that counts for MDG.
        engagement_levels: How many quantiles the pairs' engagement is cut into.
        repeats: Whether a held-out click on an item of the user's history is a positive.
        observational: Whether the pairs come from traffic that was not randomized.
        columns: Your names for columns, as in `{"item_id": "sku"}`.
        read: How to read the files, as in `{"decimal": ","}`.
        name: What the report calls the model.

    Returns:
        The decision, with the `policy`, its `cost` and the `obstacles`.

    Raises:
        InputError: If a table or an argument cannot be used.

    Example::

        repaired = repair(recommendations=candidates, truth=clicks, items=catalogue, gate="rules.yaml")
        if repaired.verdict.promotes:
            repaired.write("repaired")
    """
    rules = request.gate_of(gate)
    if not rules.rules:
        raise InputError(
            "there is no rule to repair for. Give a `gate:` with rules; `fairrec scan --suggest` writes one."
        )
    if recommendations is None and pairs is None:
        raise InputError("there is nothing to repair. Give each user's candidates, with scores, as `recommendations`.")
    if items is None:
        raise InputError("a policy goes by the items' attributes and popularity. Give the catalogue as `items`.")
    measuring = request.measuring_of(
        gate, k=k, mdg_k=mdg_k, engagement_levels=engagement_levels, repeats=repeats, observational=observational
    )
    slicings = list(dict.fromkeys([*request.slicings_of(by), *(rule.slicing for rule in rules.rules)]))
    measures = request.measures_of(metrics, slicings, measuring.cut_offs, by_taste=history is not None)
    own = {"pairs": pairs, "recommendations": recommendations, "predictions": predictions}
    loaded = load_tables(
        Loader.of(read, request.with_gain(columns, gate)),
        {CANDIDATE: own, CHAMPION: champion or {}, BASELINE: baseline or {}},
        {"items": items, "users": users, "truth": truth, "history": history},
        slicings,
    )
    if loaded.population.cold is None:
        measures = request.without_new_items(measures, len(loaded.population.items))
    spec = EvalSpec(measuring.cut_offs[0], measuring.mdg_k, rules.tie_credit, measuring.repeats)
    accuracy = [Measure(f"ndcg@{spec.k}"), *([] if pairs is None else [Measure("pairwise_accuracy")])]
    measures = list(dict.fromkeys([*measures, *accuracy, *rules.measures]))
    outputs = _outputs(loaded, OutputReader(loaded.population, measures, spec, measuring.engagement_levels))
    case = _Case(loaded, rules, spec, loaded.ground_truth, outputs)
    return case.repaired(measures, name=name, observational=measuring.observational)


def _outputs(loaded: Loaded, reader: OutputReader) -> dict[str, ModelOutput]:
    """By role. The candidate's `lists` are all its candidates."""
    own = loaded.outputs[CANDIDATE]
    candidate = reader.read(own, ModelOutput())
    outputs = {role: reader.read(tables, candidate) for role, tables in loaded.outputs.items() if role != CANDIDATE}
    if candidate.lists is not None:
        given = own["recommendations"]
        if candidate.lists.scores is None and candidate.pairs is not None:
            raise InputError(
                f"{given.source} has only ranks, so an offset cannot mean the same there as in the pairs. "
                "Add the candidates' `score`, or leave the pairs out."
            )
        candidate.lists = candidates_of(given, loaded.population, candidate.lists)
        candidate.cold_lists = None
    return {CANDIDATE: candidate, **outputs}


@dataclass(frozen=True)
class _Case:
    """The inputs, for all the users or for some."""

    loaded: Loaded
    gate: Gate
    spec: EvalSpec
    truth: GroundTruth
    outputs: Mapping[str, ModelOutput]

    def of(self, users: np.ndarray) -> "_Case":
        outputs = {role: of_users(output, users) for role, output in self.outputs.items()}
        return replace(self, truth=of_users(self.truth, users), outputs=outputs)

    @property
    def present(self) -> np.ndarray:
        """A mask of the users with candidates or pairs."""
        given = self.outputs[CANDIDATE]
        present = np.zeros(len(self.truth.users), bool)
        if given.lists is not None:
            present[given.lists.served] = True
        if given.pairs is not None:
            present[given.pairs.user] = True
        return present

    def observed(self, policy: Policy, measures: Sequence[Measure]) -> dict[str, Observations]:
        outputs = dict(self.outputs)
        outputs[CANDIDATE] = output_under(policy, outputs[CANDIDATE], self.truth, self.spec, measures)
        return {role: observe(self.spec, self.truth, output) for role, output in outputs.items()}

    def evidence(self, observed: Mapping[str, Observations], measures: Sequence[Measure]) -> Evidence:
        items = self.truth.items
        new = ~items.fillers if self.loaded.population.cold is None else self.loaded.population.cold
        evidence = census(items, self.truth.users, new, measures) | self.spec.as_evidence()
        for role, seen in observed.items():
            evidence |= collect(seen, measures, role)
        inspection = self.loaded.inspection
        evidence |= inspection.evidence(self.gate.measures) | tally(observed, self.gate.measures, inspection.strays)
        # An audit takes one file given twice for a slip. Here it says that the unrepaired model is the one in use.
        twice = [{(CANDIDATE, kind), (CHAMPION, kind)} for kind in self.loaded.outputs[CANDIDATE]]
        flaws = (flaw for flaw in evidence.flaws if set(flaw.inputs) not in twice or "same rows" not in flaw.sentence)
        return replace(evidence, flaws=tuple(flaws))

    def refused(self, evidence: Evidence) -> dict[str, str]:
        """The baseline may stand in for a champion who is absent, but never for one whose files gave no evidence."""
        if CHAMPION not in evidence.models and (CHAMPION in self.outputs or BASELINE not in self.outputs):
            return {CHAMPION: "the champion's output for it was not given"}
        return {}

    def _searched(self, refused: Mapping[str, str]) -> tuple[Repair, "_Case", int]:
        """What was found, the users who are to judge it, and how many others the search saw."""
        present = self.present
        tuning, judged = split_users(self.truth.users, present)
        sizes = [int(np.count_nonzero(present[side])) for side in (tuning, judged)]
        if not all(sizes):
            return Repair(Policy()), self, 0
        part = self.of(tuning)
        references = dict(part.outputs)
        given = self.loaded.outputs[CANDIDATE].get("recommendations")
        has_only_ranks = given is not None and "score" not in given.table.column_names
        found = search(
            self.gate,
            self.spec,
            part.truth,
            references.pop(CANDIDATE),
            references=references,
            refused=refused,
            growth=sizes[1] / sizes[0],
            everyone=self.truth,
            scales=["rank"] if has_only_ranks else scales_of(self.outputs[CANDIDATE]),
            keep_passing=False,
        )
        # An unchanged model has had its one look at the gate, and must not get a second on half of the users.
        return found, self if found.policy.changes_nothing else self.of(judged), sizes[0]

    def repaired(self, measures: Sequence[Measure], **description: Any) -> RepairedDecision:
        as_it_is = self.evidence(self.observed(Policy(), self.gate.measures), self.gate.measures)
        refused = self.refused(as_it_is)
        is_passing = passes(decide(self.gate, as_it_is, refused=refused))
        found, judges, tuning_users = (Repair(Policy()), self, 0) if is_passing else self._searched(refused)
        judged_users = int(np.count_nonzero(judges.present))

        observed = judges.observed(found.policy, measures)
        evidence = judges.evidence(observed, measures)
        loaded = self.loaded
        models = loaded.model_ids
        cost = None
        notes = [ALREADY_PASSES if is_passing else NOTHING_FOUND]
        if not found.policy.changes_nothing:
            evidence |= collect(judges.observed(Policy(), measures)[CANDIDATE], measures, UNREPAIRED)
            cost = repair_notes.cost_of(evidence, self.spec.k, self.gate.confidence)
            notes = [
                f"The policy was tuned on {tuning_users:,} users, and is judged on {judged_users:,} others.",
                repair_notes.on_cost(cost),
            ]
            if CANDIDATE in models:
                models[UNREPAIRED] = models[CANDIDATE]
                models[CANDIDATE] += f"+{hashlib.sha256(to_json(found.policy).encode()).hexdigest()[:16]}"
        if not is_passing:
            candidates = self.outputs[CANDIDATE].lists
            notes += repair_notes.on_candidates(candidates, self.truth, self.spec.k, repeats=self.spec.repeats)
        given = [*loaded.shared, *loaded.outputs[CANDIDATE]]
        dead_ends = {one.rule: one.sentence for one in found.obstacles}
        decision = RepairedDecision.judge(
            self.gate,
            evidence,
            measures,
            circumstances=Circumstances(missing=self._missing, repaired=True, dead_ends=dead_ends),
            models=models,
            refused=refused,
            notes=notes_on(observed[CANDIDATE], loaded.population, measures, self.spec.repeats, given, ()),
            disclosures=list(repair_notes.disclosures_of(found.policy)),
            lineage=loaded.lineage | {"cut-offs": f"k {self.spec.k}; MDG {self.spec.mdg_k}"},
            trials=found.trials,
            stages=repair_notes.stages_of(found.obstacles),
            **description,
        )
        verdict = decision.verdict
        notes += repair_notes.on_gaps_that_shrank(self.gate, found.obstacles, verdict, cost)
        outcome = verdict.outcome or Outcome.worst(result.outcome for result in verdict.results)
        return replace(
            decision,
            notes=[*decision.notes, *notes],
            policy=replace(found.policy, verdict=outcome.value),
            obstacles=found.obstacles,
            cost=cost,
            tuning_users=tuning_users,
            judged_users=judged_users,
        )

    def _missing(self, rule: Rule, role: str | None) -> str | None:
        step = missing_files(self.loaded, rule, role, "repair")
        return step and step + (OWN_CHAMPION if role == CHAMPION and "-recommendations" in step else "")
