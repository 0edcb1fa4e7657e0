"""Enters the champion as the candidate that the later steps measure, in a run that trains nothing."""

from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.outputs import Lineup
from fairrec.pipeline.reference_models import knows_cold_items, overlap, save_baseline
from fairrec_core.evidence import BASELINE, CANDIDATE

NOTE = (
    "This is no night: the model called the candidate is the champion of {name}, and nothing is trained or promoted. "
    "A rule against the champion compares it with the most-popular baseline."
)


def enter(night: RunContext, champion_of: str) -> StepResult[Lineup]:
    champion = night.champion
    assert champion is not None
    seen = champion.manifest.origin.seen
    why = overlap(night, seen)
    lineup = Lineup(
        models={CANDIDATE: champion.model_id, BASELINE: save_baseline(night).model_id},
        refused={CANDIDATE: f"the champion {why}"} if why else {},
        without_cold_lists=[CANDIDATE] if knows_cold_items(night, seen) else [],
        lineage={
            "Model": f"{champion.model_id}, the champion of {champion_of}",
            "Trained on": f"events up to {seen.through}, tuning included",
            **night.age_of_data(seen.through),
        },
    )
    return StepResult(notes=[NOTE.format(name=champion_of)], facts=lineup)
