"""Measures the champion on a new day of logs, with the night's own steps, and promotes nothing."""

from datetime import date
from functools import partial

from fairrec.config import Config
from fairrec.decision import REPORT, Decision
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.outputs import MonitorOutput, TrainOutput
from fairrec.pipeline.reference_models import knows_cold_items, overlap, save_baseline
from fairrec.pipeline.runner import RunListener, recorded, result_path, run_ingest, run_step, run_until, watch
from fairrec.pipeline.steps.plan import last_finished_day, plan
from fairrec.registry.ledger import Ledger
from fairrec.registry.models import ExternalModel, StoredModel, open_model
from fairrec.registry.successors import usable
from fairrec.warehouse import Warehouse
from fairrec_core.evidence import BASELINE, CANDIDATE
from fairrec_core.gate.outcomes import EXIT_CODES, Outcome, Verdict
from fairrec_core.models.popular import Popular

NOTE = (
    "This is no night: the model called the candidate is the champion of {name}, and nothing is trained or promoted. "
    "A rule against the champion compares it with the most-popular baseline."
)


def monitor(config: Config, day: date | None = None, listener: RunListener | None = None) -> StepResult[MonitorOutput]:
    """An alert has the status `blocked`. The result is stored too, as Airflow reads it."""
    return recorded(result_path("monitor", config, day), partial(_monitor, config, day, listener or RunListener()))


def _monitor(config: Config, day: date | None, listener: RunListener) -> StepResult[MonitorOutput]:
    warehouse = Warehouse(config.warehouse)
    watch(listener, "ingest", partial(run_ingest, config, day))
    if (model_id := Ledger(warehouse, config.name).champion_id(day or date.max)) is None:
        return _no_champion(config)
    champion = usable(warehouse, model_id)
    if isinstance(champion, ExternalModel):
        day = day or last_finished_day(config, warehouse.event_days())
        result = _conclude(config, champion, day, Verdict(None))
        result.notes.append("Only its files and its age were checked, as its scores come from outside fairrec.")
        return result

    observing = config.for_purpose("monitor").with_changes(
        gate=config.gate.model_dump() | {"mode": "observe"},
        split=config.split.model_dump() | {"cold_share": config.cold_share},
        evaluation=config.evaluation.model_dump() | {"repeats": champion.manifest.origin.repeats},  # as it serves
        model=Popular().model_dump(),  # the only one that is fitted
        remedies=[],
        mlflow=None,
    )
    run = plan(observing, warehouse, day, champion_of=config.name)
    if run.champion_id is None:
        return _no_champion(config)
    night = RunContext(warehouse, run, listener.progress, config.spark)
    champion = open_model(warehouse, run.champion_id)
    run_until("dataset", night, listener)
    with warehouse.lock(f"run-{run.run_id}"):
        if not night.is_decided:
            recorded(night.result_path("train"), partial(_enter_champion, night, champion, config.name))
    run_until("gate", night, listener, after="train")
    watch(listener, "report", partial(run_step, night, "report"))
    result = _conclude(config, champion, run.day, Decision.read(night.decision_folder).verdict)
    result.facts = result.facts.model_copy(update={"run_id": run.run_id, "report": str(night.decision_folder / REPORT)})
    return result


def _no_champion(config: Config) -> StepResult[MonitorOutput]:
    facts = MonitorOutput(verdict=None, too_old=False, exit_code=0)
    return StepResult(notes=[f"{config.name} has no champion to measure."], facts=facts)


def _enter_champion(night: RunContext, champion: StoredModel, name: str) -> StepResult[TrainOutput]:
    """Takes the place of `train`: the champion is the candidate that the later steps measure."""
    seen = champion.manifest.origin.seen
    why = overlap(night, seen)
    facts = TrainOutput(
        models={CANDIDATE: champion.model_id, BASELINE: save_baseline(night, night.dataset.training()).model_id},
        refused={CANDIDATE: f"the champion {why}"} if why else {},
        without_cold_lists=[CANDIDATE] if knows_cold_items(night, seen) else [],
        trials=[],
        lineage={
            "Model": f"{champion.model_id}, the champion of {name}",
            "Trained on": f"events up to {seen.through}, tuning included",
            **night.age_of_data(seen.through),
        },
    )
    return StepResult(notes=[NOTE.format(name=name)], facts=facts)


def _conclude(config: Config, champion: StoredModel, day: date, verdict: Verdict) -> StepResult[MonitorOutput]:
    through = champion.manifest.origin.seen.through
    age = (day - through).days
    limit = config.monitor.max_age_days
    alerts = verdict.reasons
    if too_old := limit is not None and age > limit:
        alerts.append(
            f"The champion has seen no event after {through}, which is {age} days before {day}, and "
            f"monitor.max_age_days is {limit}. `fairrec history` shows why no night has replaced it."
        )
    exit_code = EXIT_CODES[Outcome.FAIL if too_old else verdict.outcome or Outcome.PASS]
    return StepResult(
        status="blocked" if exit_code else "done",
        notes=alerts or [*verdict.findings, f"The champion {champion.model_id} raises no alert on {day}."],
        facts=MonitorOutput(verdict=verdict.outcome, too_old=too_old, exit_code=exit_code, day=str(day)),
    )
