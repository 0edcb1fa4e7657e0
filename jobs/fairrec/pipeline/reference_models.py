"""The models that a candidate is compared with, and whether one may be judged on what a night holds out."""

import pyarrow.compute as pc

from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.registry.models import Origin, ScorableModel, StoredModel, save_model
from fairrec.warehouse.boundaries import TrainingCoverage
from fairrec_core.models.popular import Popular
from fairrec_core.training import Context


def save_baseline(night: RunContext) -> ScorableModel:
    origin = Origin(recipe={"model": Popular().model_dump()}, seen=night.seen)
    return save_model(night.warehouse, Popular().fit(night.dataset.past, Context()), origin)


def knows_cold_items(night: RunContext, seen: TrainingCoverage) -> bool:
    """Whether it was trained on items that tonight stand in for new ones."""
    return seen.cold_share < night.seen.cold_share


def overlap(night: RunContext, seen: TrainingCoverage) -> str | None:
    """Why a model cannot be judged tonight, if so. One older than all of the gate's pairs has seen none."""
    tonight = night.seen
    at_risk = seen.gate_side < tonight.gate_side and night.output(graph.PAIRS).gate > 0
    if at_risk:
        pairs = night.warehouse.read("pairs", columns=["request_day"], run_id=night.run.run_id, side="gate", warm=True)
        assert pairs is not None
        at_risk = pairs["request_day"].null_count > 0 or pc.min(pairs["request_day"]).as_py() <= seen.through
    return seen.overlap(tonight, has_pairs=at_risk)


def comparable_champion(night: RunContext) -> tuple[StoredModel | None, str | None]:
    """The champion, or why it cannot be compared with. Neither if there is none."""
    why = overlap(night, night.champion.manifest.origin.seen) if night.champion else None
    return None if why else night.champion, why
