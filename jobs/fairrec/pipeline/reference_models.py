"""The models that a candidate is compared with, and whether one may be judged on what a night holds out."""

from contextlib import suppress

import pyarrow.compute as pc
from pydantic import ValidationError

from fairrec.config.stored import lacks_secrets
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.registry.models import Origin, ScorableModel, StoredModel, save_model
from fairrec.warehouse.boundaries import TrainingCoverage
from fairrec_core.errors import InputError
from fairrec_core.models.popular import Popular
from fairrec_core.training import Context
from fairrec_core.tuning.recipe import Recipe


def save_baseline(night: RunContext) -> ScorableModel:
    origin = Origin(recipe={"model": Popular().model_dump()}, seen=night.seen)
    return save_model(night.warehouse, Popular().fit(night.dataset.past(), Context()), origin)


def knows_cold_items(night: RunContext, seen: TrainingCoverage) -> bool:
    """Whether it was trained on items that tonight stand in for new ones."""
    return seen.cold_share < night.seen.cold_share


def saw_the_gates_pairs(night: RunContext, seen: TrainingCoverage) -> str | None:
    """Why a model cannot be judged on tonight's pairs, if so. One older than all of them has seen none."""
    if seen.gate_side >= night.seen.gate_side or not night.output(graph.PAIRS).gate:
        return None
    pairs = night.warehouse.read("pairs", columns=["request_day"], run_id=night.run.run_id, side="gate", warm=True)
    assert pairs is not None
    if pairs["request_day"].null_count or pc.min(pairs["request_day"]).as_py() <= seen.through:
        return "was trained on randomized requests that are now on the gate's side"
    return None


def overlap(night: RunContext, seen: TrainingCoverage) -> str | None:
    """Why a model cannot be judged tonight, if so."""
    return seen.saw_the_events(night.seen) or saw_the_gates_pairs(night, seen)


def comparable_champion(night: RunContext) -> tuple[StoredModel | None, str | None]:
    """The champion, or why it cannot be compared with as it is served. Neither if there is none."""
    why = overlap(night, night.champion.manifest.origin.seen) if night.champion else None
    return None if why else night.champion, why


def recipe_of(model: StoredModel) -> Recipe | None:
    """None if we cannot fit it again: its team trained it, its plug-in is gone, or it has a secret setting."""
    stored = model.manifest.origin.recipe
    with suppress(KeyError, ValidationError, InputError):
        recipe = Recipe(model=stored["model"], remedies=stored["remedies"])
        return None if recipe.model.is_external or lacks_secrets(stored) else recipe
    return None
