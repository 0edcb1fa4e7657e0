"""Trains and tunes the candidate, without Spark, and stores it beside the most-popular baseline."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from fairrec.external.statements import ArtifactStatement
from fairrec.external.storing import save_artifact
from fairrec.io.files import remove
from fairrec.pipeline.attempts import attempt_of
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.distributed import train_distributed
from fairrec.pipeline.external.candidate import ImportedModel, take_in
from fairrec.pipeline.outputs import TrainOutput
from fairrec.pipeline.private_training import UNLISTED, save_private_candidate, with_unlisted_items
from fairrec.pipeline.reference_models import comparable_champion, knows_cold_items, save_baseline
from fairrec.registry.models import Origin, ScorableModel, StoredModel, save_model
from fairrec.spark.devices import resolve_device
from fairrec.warehouse.checkpoints import FolderCheckpoints
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION
from fairrec_core.scoring import Model
from fairrec_core.scoring.topk import use_device
from fairrec_core.training import Context, TrainingData
from fairrec_core.tuning.search import Search, Trial, search

CHECKPOINTS = "checkpoints"
KNOWS_COLD = "The champion was trained on items that now stand in for new ones, so it has no cold-start metrics."


def train(night: RunContext) -> StepResult[TrainOutput]:
    return train_distributed(night, _train) if night.config.training.processes > 1 else _train(night)


def _train(night: RunContext) -> StepResult[TrainOutput]:
    imported = take_in(night)
    champion, why = comparable_champion(night)
    notes = []
    if why:
        notes.append(f"The champion is not compared with, because it {why}. `fairrec override` can replace it.")
    knows_cold = champion is not None and knows_cold_items(night, champion.manifest.origin.seen)
    if knows_cold:
        notes.append(KNOWS_COLD)

    data = night.dataset.training()
    if night.config.model.is_private:
        data = with_unlisted_items(night, data)
        if unlisted := len(data.items) - len(data.public_items):
            notes.append(UNLISTED.format(count=unlisted))
    baseline = save_baseline(night)
    trials: list[Trial] = []
    if imported and isinstance(imported.statement, ArtifactStatement):
        candidate = save_artifact(night.warehouse, imported.statement, imported.seen)
    else:
        references = {BASELINE: baseline.model}
        if isinstance(champion, ScorableModel):  # the baseline stands in for one that only its team can score
            references[CHAMPION] = champion.model
        start = references.get(CHAMPION) if night.config.training.from_champion and not knows_cold else None
        found = _search(night, data, imported, references, start)
        candidate = _save(night, data, imported, found)
        trials += found.trials
        notes += found.notes
    models = {CANDIDATE: candidate, BASELINE: baseline} | ({CHAMPION: champion} if champion else {})
    facts = TrainOutput(
        models={role: stored.model_id for role, stored in models.items()},
        refused={CHAMPION: f"the champion {why}"} if why else {},
        without_cold_lists=[CHAMPION] if knows_cold else [],
        trials=trials,
    )
    if imported:
        facts = facts.model_copy(update={"digests": imported.digests, "lineage": imported.lineage})
        notes += imported.notes
    remove(night.folder / CHECKPOINTS)
    return StepResult(notes=notes, facts=facts)


def _search(
    night: RunContext,
    data: TrainingData,
    imported: ImportedModel | None,
    references: dict[str, Model],
    start_from: Model | None,
) -> Search:
    config = night.config
    context = Context(
        seed=config.seed,
        device=resolve_device(config.training.device),
        start_from=start_from,
        checkpoints=FolderCheckpoints(night.folder / CHECKPOINTS),
        progress=night.progress,
    )
    use_device(context.device)
    return search(
        config.model_copy(update={"model": imported.vectors}) if imported else config,
        data,
        night.dataset.tuning(),
        config.gate,
        config.tuning,
        context,
        references=references,
        previous=_last_choice(night),
        spec=config.evaluation.spec(config.gate),
        attempt=attempt_of(night),
    )


def _save(night: RunContext, data: TrainingData, imported: ImportedModel | None, found: Search) -> StoredModel:
    model = found.model
    seen = night.seen
    if imported:
        model = replace(model, disclosures=(imported.statement.disclosure, *model.disclosures))
        # Remedies are fitted on tonight's data, so with them the model has seen that too.
        seen = imported.seen.model_copy(update={"through": seen.through}) if night.config.remedies else imported.seen
    recipe = night.config.model_dump(mode="json", include={"model", "remedies"})
    if night.config.evaluation.repeats:
        recipe["evaluation"] = {"repeats": True}
    origin = Origin(recipe=recipe, seen=seen, strengths=found.chosen.strengths)
    if night.config.model.is_private:
        stored = save_private_candidate(night, model, origin, data)
    else:
        stored = save_model(night.warehouse, model, origin, night.dataset.items, night.dataset.past.history)
    shared = night.run.key | {"remedies": night.config.remedy_labels}
    rows = [shared | asdict(one) | {"trial": one.number, "rules": list(one.rules.items())} for one in found.trials]
    night.warehouse.replace_run_rows("trials", night.run.run_id, rows)
    return stored


def _last_choice(night: RunContext) -> Sequence[float] | None:
    """The strengths of the last earlier night with these remedies."""
    chosen = night.warehouse.rows("trials", name=night.run.name, chosen=True)
    earlier = [row for row in chosen if row["day"] < night.run.day and row["remedies"] == night.config.remedy_labels]
    return max(earlier, key=lambda row: (row["day"], row["run_id"]))["strengths"] if earlier else None
