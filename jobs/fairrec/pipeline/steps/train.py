"""Tunes the recipe, fits the candidate and its release, and stores them beside the reference models. No Spark."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from fairrec.external.statements import ArtifactStatement
from fairrec.external.storing import save_artifact
from fairrec.io.files import remove
from fairrec.pipeline.attempts import attempt_of
from fairrec.pipeline.choices import last_choice, last_strengths
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.distributed import train_distributed
from fairrec.pipeline.external.candidate import ImportedModel, take_in
from fairrec.pipeline.external.policies import PolicyTuning
from fairrec.pipeline.fitting import context_for, data_for, fit_and_save, has_same_recipe, origin_of, save
from fairrec.pipeline.outputs import TrainOutput
from fairrec.pipeline.private_training import unlisted_notes
from fairrec.pipeline.reference_models import comparable_champion, knows_cold_items, save_baseline
from fairrec.pipeline.stand_ins import champion_reference
from fairrec.registry.models import ScorableModel, StoredModel
from fairrec.spark.devices import resolve_device
from fairrec.warehouse.boundaries import Fit
from fairrec.warehouse.checkpoints import CHECKPOINTS
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, RELEASE
from fairrec_core.models.popular import Popular
from fairrec_core.remedies.folding import folded
from fairrec_core.remedies.policies import disclosure
from fairrec_core.remedies.tuned_policy import candidates_wanted
from fairrec_core.repair import Repair
from fairrec_core.scoring import Model
from fairrec_core.scoring.topk import use_device
from fairrec_core.training import Context
from fairrec_core.tuning.recipe import Choice
from fairrec_core.tuning.search import Search, Trial, search

SAW_THE_TUNING_DAYS = (
    "The model has seen the days that its policy is tuned on, so the policy may miss on the gate's. "
    "Train it on the night's table `train`."
)


def train(night: RunContext) -> StepResult[TrainOutput]:
    return train_distributed(night, _train) if night.config.training.processes > 1 else _train(night)


def _train(night: RunContext) -> StepResult[TrainOutput]:
    config = night.config
    run = night.run
    use_device(resolve_device(config.training.device))
    imported = take_in(night)
    notes = unlisted_notes(night) if config.model.is_private else []
    models: dict[str, StoredModel] = {}
    optional: dict[str, object] = {}  # an output holds only the keys that its night has a use for
    found: Search | None = None
    trials: Sequence[Trial] = ()
    if imported and config.tunes_policy:
        models[CANDIDATE], repair, imported = _save_with_policy(night, imported)
        trials = repair.trials
        notes += [f"`{obstacle.rule}`: {obstacle.sentence}" for obstacle in repair.obstacles]
        optional = {"obstacles": list(repair.obstacles)}
    elif imported and isinstance(imported.statement, ArtifactStatement):
        models[CANDIDATE] = save_artifact(night.warehouse, imported.statement, imported.seen)
    elif night.fits_again:
        last = last_choice(night.warehouse, config, run.boundaries, run.planned_at)
        found = _search(night, None, last) if config.needs_tuning(last, run.day) else None
        choice = found.choice if found else config.untuned(last)
        models |= _fits(night, choice)
        optional = {"choice": choice, "lineage": _lineage(night, models)}
        notes += filter(None, [config.describe(choice)])
    else:
        found = _search(night, imported, None)
        models[CANDIDATE] = _save_tuned(night, imported, found.model, found.choice)
    if imported:
        optional |= {"digests": imported.digests, "lineage": imported.lineage}

    models[BASELINE] = save_baseline(night)
    champion = champion_reference(night, models[CANDIDATE])
    if champion.model:
        models[CHAMPION] = champion.model
    if champion.same_recipe:
        optional["same_recipe"] = True
    if RELEASE in models:
        optional["without_truth"] = [RELEASE, CHAMPION] if champion.without_truth else [RELEASE]
    facts = TrainOutput(
        models={role: stored.model_id for role, stored in models.items()},
        refused={CHAMPION: champion.refusal} if champion.refusal else {},
        without_cold_lists=[CHAMPION] * champion.knows_cold + [RELEASE] * (RELEASE in models),
        trials=list(found.trials if found else trials),
    )
    notes += filter(None, [champion.note, *(found.notes if found else ()), *(imported.notes if imported else ())])
    remove(night.folder / CHECKPOINTS)
    return StepResult(notes=notes, facts=facts.model_copy(update=optional))


def _unseen_champion(night: RunContext, fit: Fit) -> ScorableModel | None:
    """The champion, if we can score it and it has learned from nothing that is held out of `fit`."""
    champion, _ = comparable_champion(night)
    if not isinstance(champion, ScorableModel):
        return None
    if fit == Fit.TUNING and night.fits_again:
        is_older = night.run.split == "time" and champion.manifest.origin.seen.through <= night.run.train_until
        return champion if is_older else None
    return champion


def _start_from(night: RunContext, fit: Fit) -> Model | None:
    champion = _unseen_champion(night, fit) if night.config.training.from_champion else None
    return champion.model if champion and not knows_cold_items(night, champion.manifest.origin.seen) else None


def _search(night: RunContext, imported: ImportedModel | None, last: Choice | None) -> Search:
    config = night.config
    recipe = config.model_copy(update={"model": imported.vectors}) if imported else config
    held_out = night.dataset.tuning()
    assert held_out.past is not None
    references = {BASELINE: Popular().fit(held_out.past, Context())}
    if champion := _unseen_champion(night, Fit.TUNING):  # for any other the baseline stands in
        references[CHAMPION] = champion.model
    found = search(
        night.trainer(recipe, Fit.TUNING),
        data_for(night, config, Fit.TUNING),
        held_out,
        config.gate,
        config.tuning,
        context_for(night, _start_from(night, Fit.TUNING)),
        references=references,
        previous=last_strengths(night),
        spec=config.evaluation.spec(config.gate),
        attempt=attempt_of(night),
        last=last,
        day=night.run.day,
        refits=night.fits_again,
        by_time=night.run.split == "time",
    )
    _keep_trials(night, found.trials)
    return found


def _keep_trials(night: RunContext, trials: Sequence[Trial]) -> None:
    shared = night.run.key | {"remedies": night.config.remedy_labels}
    rows = [shared | asdict(one) | {"trial": one.number, "rules": list(one.rules.items())} for one in trials]
    night.warehouse.replace_run_rows("trials", night.run.run_id, rows)


def _save_with_policy(night: RunContext, imported: ImportedModel) -> tuple[StoredModel, Repair, ImportedModel]:
    """A team serves the policy of its scores itself. That of its vectors is folded into them."""
    config = night.config
    tuning = PolicyTuning(night)
    statement = imported.statement
    stored: StoredModel
    if isinstance(statement, ArtifactStatement):
        repair = tuning.tune(tuning.answers.of(statement.artifact, CANDIDATE))
        seen = imported.seen.model_copy(update={"through": night.seen.through})
        stored = save_artifact(
            night.warehouse, statement, seen, origin_of(night, config, Choice()).recipe, repair.policy
        )
    else:
        assert imported.vectors is not None
        model = imported.vectors.fit(data_for(night, config, Fit.TUNING), context_for(night, None))
        repair = tuning.tune(tuning.output_of(model, candidates_wanted(config.remedies)), is_folded=True)
        model = replace(folded(model, repair.policy, tuning.truth.items), disclosures=(disclosure(repair.policy),))
        stored = _save_tuned(night, imported, model, Choice())
    _keep_trials(night, repair.trials)
    notes = (*imported.notes, *([SAW_THE_TUNING_DAYS] if statement.trained_through > night.run.train_until else []))
    return stored, repair, replace(imported, digests=imported.digests | tuning.answers.digests, notes=notes)


def _fits(night: RunContext, choice: Choice) -> dict[str, ScorableModel]:
    """The release is fitted before the verdict, so that one pass in Spark scores and measures both."""
    start_from = _start_from(night, Fit.JUDGED)
    candidate = _last_release(night, choice)
    candidate = candidate or fit_and_save(night, night.config, choice, Fit.JUDGED, CANDIDATE, start_from)
    if not night.refits:
        return {CANDIDATE: candidate}
    return {CANDIDATE: candidate, RELEASE: fit_and_save(night, night.config, choice, Fit.RELEASE, RELEASE, start_from)}


def _last_release(night: RunContext, choice: Choice) -> ScorableModel | None:
    """The champion, if it is the very fit that tonight would make to be judged."""
    champion = night.champion
    if not night.refits or not isinstance(champion, ScorableModel):
        return None
    own = champion.manifest.origin
    wanted = origin_of(night, night.config, choice)
    is_same = has_same_recipe(own, wanted) and (own.seen, own.settings) == (wanted.seen, wanted.settings)
    return champion if is_same and night.run.split == "time" else None


def _save_tuned(night: RunContext, imported: ImportedModel | None, model: Model, choice: Choice) -> ScorableModel:
    """For a night that fits nothing after the search."""
    config = night.config
    origin = origin_of(night, config, choice)
    if imported:
        model = replace(model, disclosures=(imported.statement.disclosure, *model.disclosures))
        # Remedies are fitted on tonight's data, so with them the model has seen that too.
        through = origin.seen.through if config.remedies else imported.seen.through
        origin = origin.model_copy(update={"seen": imported.seen.model_copy(update={"through": through})})
    return save(night, config, model, origin, data_for(night, config, Fit.JUDGED))


def _lineage(night: RunContext, models: dict[str, StoredModel]) -> dict[str, str]:
    run = night.run
    events = f"the events from {run.train_from} up to" if run.train_from else "the events up to"
    lineage = {"Trained on": f"{events} {run.day}, but for the gate's share"}
    if run.split == "time":
        lineage = {"Trained on": f"{events} {run.tune_until}", **night.age_of_data(run.tune_until)}
    if RELEASE in models:
        lineage["Release trained on"] = f"{events} {run.day}, on all items, but not the gate's randomized ones"
    if night.champion:
        lineage["Champion has seen"] = f"the events up to {night.champion.manifest.origin.seen.through}"
    return lineage
