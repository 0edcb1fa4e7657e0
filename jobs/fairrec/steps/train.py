"""Trains and tunes the candidate, without Spark, and stores it beside the most-popular baseline."""

from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa

from fairrec.steps.night import Night, StepResult
from fairrec.warehouse.checkpoints import FolderCheckpoints
from fairrec.warehouse.files import remove
from fairrec.warehouse.models import Origin, StoredModel, save_model
from fairrec.warehouse.runs import Run
from fairrec.warehouse.store import RUN_KEY
from fairrec_core.errors import InputError
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION
from fairrec_core.models.popular import Popular
from fairrec_core.training import Context
from fairrec_core.tuning.search import Trial, search

TRIALS = pa.schema(
    [
        *RUN_KEY,
        ("trial", pa.int32()),
        ("remedies", pa.list_(pa.string())),
        ("strengths", pa.list_(pa.float64())),
        ("objective", pa.string()),
        ("accuracy", pa.float64()),
        ("rules", pa.map_(pa.string(), pa.float64())),
        ("meets_rules", pa.bool_()),
        ("chosen", pa.bool_()),
    ]
)


def train(night: Night) -> StepResult:
    config, data, seen = night.config, night.dataset.training(), night.seen
    champion, refused, notes = night.champion, {}, []
    if champion and (why := champion.manifest.origin.seen.overlap(seen, has_pairs=night.facts("pairs")["gate"] > 0)):
        champion, refused = None, {CHAMPION: f"the champion {why}"}
        notes.append(f"The champion is not compared with, because it {why}. `fairrec override` can replace it.")
    knows_cold = champion is not None and champion.manifest.origin.seen.cold_share < seen.cold_share
    if knows_cold:
        notes.append(
            "The champion was trained on items that now stand in for new ones, so it has no cold-start metrics."
        )

    checkpoints = night.folder / "checkpoints"
    context = Context(
        seed=config.seed,
        device=resolve_device(config.training.device),
        start_from=champion.model if champion and config.training.from_champion and not knows_cold else None,
        checkpoints=FolderCheckpoints(checkpoints),
        progress=night.progress,
    )
    baseline = Popular().fit(data, context)
    found = search(
        config,
        data,
        night.dataset.tuning(),
        config.gate,
        config.tuning,
        context,
        rivals={BASELINE: baseline} | ({CHAMPION: champion.model} if champion else {}),
        previous=_last_choice(night),
        k=config.evaluation.k,
        mdg_k=config.evaluation.mdg_k,
    )
    recipe = config.model_dump(mode="json", include={"model", "remedies"})
    origin = Origin(recipe=recipe, seen=seen, strengths=found.chosen.strengths)
    models: dict[str, StoredModel] = {
        CANDIDATE: save_model(night.warehouse, found.model, origin, data.items, data.history),
        BASELINE: save_model(night.warehouse, baseline, Origin(recipe={"model": Popular().model_dump()}, seen=seen)),
    } | ({CHAMPION: champion} if champion else {})
    night.warehouse.replace_run("trials", TRIALS, night.run.run_id, _trial_rows(night.run, found.trials))
    remove(checkpoints)
    facts = {
        "models": {role: stored.model_id for role, stored in models.items()},
        "refused": refused,
        "without_cold_lists": [CHAMPION] if knows_cold else [],
        "trials": [asdict(trial) for trial in found.trials],
    }
    return StepResult(notes=[*notes, *found.notes], facts=facts)


def resolve_device(device: str) -> str:
    if device == "cpu":
        return device
    import torch

    if torch.cuda.is_available():
        return "cuda" if device == "auto" else device
    if device != "auto":
        raise InputError(f"training.device is {device!r}, but torch finds no GPU. Set it to auto or cpu.")
    return "cpu"


def _last_choice(night: Night) -> Sequence[float] | None:
    """The strengths of the last earlier night with these remedies."""
    chosen = night.warehouse.rows("trials", name=night.run.name, chosen=True)
    earlier = [row for row in chosen if row["day"] < night.run.day and row["remedies"] == night.config.remedy_labels]
    return max(earlier, key=lambda row: (row["day"], row["run_id"]))["strengths"] if earlier else None


def _trial_rows(run: Run, trials: Sequence[Trial]) -> list[dict[str, object]]:
    shared = run.key | {"remedies": run.config.remedy_labels}
    return [shared | asdict(trial) | {"trial": trial.number, "rules": list(trial.rules.items())} for trial in trials]
