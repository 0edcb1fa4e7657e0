"""The fits of a night: what each learns from, and how it is stored."""

from dataclasses import replace
from typing import Any

from fairrec import __version__
from fairrec.config import Config
from fairrec.ingest.listing import settings_digest
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.private_training import save_private, with_unlisted_items
from fairrec.registry.models import Origin, ScorableModel, save_model
from fairrec.spark.devices import resolve_device
from fairrec.warehouse.boundaries import Fit, TrainingCoverage
from fairrec.warehouse.checkpoints import CHECKPOINTS, FolderCheckpoints
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData
from fairrec_core.tuning.model_cache import Labelled
from fairrec_core.tuning.recipe import Choice, Recipe


def fit_settings(config: Config) -> dict[str, Any]:
    """What shapes a fit beside the recipe. A champion with other settings is not tonight's candidate."""
    sources = config.sources
    return {
        "fairrec": __version__,
        "sources": sorted({settings_digest(source, sources.timezone) for _, source in sources.by_kind}),
        "seed": config.seed,
        "train_days": config.split.train_days,
        "from_champion": config.training.from_champion,
        "mdg_k": config.evaluation.mdg_k,
        "pairs": config.pairs.model_dump(mode="json"),
        **config.model_dump(mode="json", include={"surface"}, exclude_none=True),
    }


def origin_of(night: RunContext, recipe: Recipe, choice: Choice, fit: Fit = Fit.JUDGED) -> Origin:
    stated = recipe.model_dump(mode="json", include={"model", "remedies"})
    if night.config.evaluation.repeats:
        stated["evaluation"] = {"repeats": True}
    seen = night.seen
    if fit == Fit.RELEASE:
        seen = TrainingCoverage(by=seen.by, through=night.run.day, gate_side=seen.gate_side)
    settings = fit_settings(night.config)
    return Origin(recipe=stated, seen=seen, strengths=choice.strengths, choice=choice, settings=settings)


def has_same_recipe(one: Origin, other: Origin) -> bool:
    """Whether the two would give the same model on the same data."""
    chosen = [origin.choice and origin.choice.model for origin in (one, other)]
    return (one.recipe, one.strengths, chosen[0]) == (other.recipe, other.strengths, chosen[1])


def data_for(night: RunContext, recipe: Recipe, fit: Fit) -> TrainingData:
    data = night.dataset.training(fit)
    return with_unlisted_items(night, data) if recipe.model.is_private else data


def context_for(night: RunContext, start_from: Model | None) -> Context:
    config = night.config
    return Context(
        seed=config.seed,
        device=resolve_device(config.training.device),
        start_from=start_from,
        mdg_k=config.evaluation.mdg_k,
        checkpoints=FolderCheckpoints(night.folder / CHECKPOINTS),
        progress=night.progress,
        repeats=config.evaluation.repeats,
        fits=2 if night.refits else 1,
    )


def fit_and_save(
    night: RunContext, recipe: Recipe, choice: Choice, fit: Fit, role: str, start_from: Model | None = None
) -> ScorableModel:
    """Train `recipe` on the data of `fit`, with its remedies at the chosen strengths."""
    night.progress(f"fitting the {role}")
    data = data_for(night, recipe, fit)
    context = context_for(night, start_from)
    context = replace(context, checkpoints=Labelled(FolderCheckpoints(night.folder / CHECKPOINTS), role))
    tuning = night.dataset.tuning(fit) if recipe.remedies else None
    model = night.trainer(recipe, fit).fit(data, choice, context, tuning)
    return save(night, recipe, model, origin_of(night, recipe, choice, fit), data, fit)


def save(
    night: RunContext, recipe: Recipe, model: Model, origin: Origin, data: TrainingData, fit: Fit = Fit.JUDGED
) -> ScorableModel:
    """With every click up to the night as its history, whatever it has learned from."""
    catalogue = data.items if fit == Fit.RELEASE else night.dataset.items
    if recipe.model.is_private:
        return save_private(night, model, origin, data, catalogue)
    return save_model(night.warehouse, model, origin, catalogue, night.dataset.clicks)
