"""Tunes a policy on some of an audit's users, and judges it on the others."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairrec.audit import repair_notes
from fairrec.audit.loading import Loaded
from fairrec.audit.next_steps import missing_files
from fairrec.audit.notes import notes_on
from fairrec.audit.references import refusals
from fairrec.decision.repaired import RepairedDecision
from fairrec.report.record import UNREPAIRED
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evaluation.subsets import of_users
from fairrec_core.evidence import CANDIDATE, CHAMPION, Evidence, Measure, census, collect
from fairrec_core.evidence.joins import tally
from fairrec_core.gate import Gate, Outcome, Rule, decide
from fairrec_core.gate.next_steps import Circumstances
from fairrec_core.metrics import Observations
from fairrec_core.policy import Policy
from fairrec_core.policy.document import to_json
from fairrec_core.repair import Repair, output_under, search, split_users
from fairrec_core.repair.levelling import without_levelling_down
from fairrec_core.repair.search import passes, scales_of

ALREADY_PASSES = "The model passes as it is, so the policy changes nothing."
NOTHING_FOUND = "No policy was found that helps, so this one changes nothing, and all users judge the model as it is."
OWN_CHAMPION = (
    " If the unrepaired model is the one in use, give its file as --champion-recommendations too: the rule then bounds "
    "what the repair may cost."
)


@dataclass(frozen=True)
class RepairCase:
    """The inputs, for all the users or for some."""

    loaded: Loaded
    gate: Gate
    spec: EvalSpec
    truth: GroundTruth
    outputs: Mapping[str, ModelOutput]

    def of(self, users: np.ndarray) -> "RepairCase":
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

    def _searched(self, refused: Mapping[str, str]) -> tuple[Repair, "RepairCase", int]:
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
        refused = refusals(as_it_is, self.outputs)
        is_passing = passes(decide(self.gate, as_it_is, refused=refused))
        found, judges, tuning_users = (Repair(Policy()), self, 0) if is_passing else self._searched(refused)
        judged_users = int(np.count_nonzero(judges.present))

        observed = judges.observed(found.policy, measures)
        evidence = judges.evidence(observed, measures)
        loaded = self.loaded
        models = loaded.model_ids
        cost = None
        before = None
        notes = [ALREADY_PASSES if is_passing else NOTHING_FOUND]
        if not found.policy.changes_nothing:
            unrepaired = judges.observed(Policy(), measures)
            before = decide(self.gate, judges.evidence(unrepaired, self.gate.measures), refused=refused)
            evidence |= collect(unrepaired[CANDIDATE], measures, UNREPAIRED)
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
        if before:
            verdict = without_levelling_down(self.gate, verdict, before, evidence, UNREPAIRED)
        outcome = verdict.outcome or Outcome.worst(result.outcome for result in verdict.results)
        return replace(
            decision,
            verdict=verdict,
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
