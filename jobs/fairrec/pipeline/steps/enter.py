"""Enters the champion as the candidate that the later steps measure, in a run that trains nothing."""

from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.outputs import Lineup
from fairrec.pipeline.reference_models import knows_cold_items, save_baseline, saw_the_gates_pairs
from fairrec_core.evidence import BASELINE, CANDIDATE
from fairrec_core.gate.release import needs_held_out
from fairrec_core.metrics import metric_named

NOTE = (
    "This is no night: the model called the candidate is the champion of {name}, and nothing is trained or promoted. "
    "A rule against the champion compares it with the most-popular baseline."
)
SKIPPED = "The champion has learned from the data that these rules are judged on, so they are left out: {labels}."


def enter(night: RunContext, champion_of: str) -> StepResult[Lineup]:
    champion = night.champion
    assert champion is not None
    seen = champion.manifest.origin.seen
    saw_truth = seen.saw_the_events(night.seen) is not None
    knows_cold = knows_cold_items(night, seen)
    skipped = [
        rule.label
        for rule in night.config.gate.rules
        if (saw_truth and needs_held_out(rule.measured, observational=night.config.pairs.observational))
        or (knows_cold and not {"cold_lists", "new_items"}.isdisjoint(metric_named(rule.metric).needs))
    ]
    why = saw_the_gates_pairs(night, seen)
    lineup = Lineup(
        models={CANDIDATE: champion.model_id, BASELINE: save_baseline(night).model_id},
        refused={CANDIDATE: f"the champion {why}"} if why else {},
        without_cold_lists=[CANDIDATE] if knows_cold or saw_truth else [],
        without_truth=[CANDIDATE] if saw_truth else [],
        skipped_rules=skipped,
        lineage={
            "Model": f"{champion.model_id}, the champion of {champion_of}",
            "Trained on": f"events up to {seen.through}, tuning included",
            **night.age_of_data(seen.through),
        },
    )
    notes = [SKIPPED.format(labels="; ".join(skipped))] if skipped else []
    return StepResult(notes=[NOTE.format(name=champion_of), *notes], facts=lineup)
