"""Measures the champion on a new day of logs, with the night's own steps, and promotes nothing."""

from dataclasses import dataclass
from datetime import date
from functools import partial

from fairrec.config import Config
from fairrec.decision import REPORT, Decision
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import RunListener, recorded, run_ingest, run_step, run_until, watch
from fairrec.pipeline.steps.enter import enter
from fairrec.pipeline.steps.plan import last_finished_day, plan
from fairrec.registry.ledger import Ledger
from fairrec.registry.models import ExternalModel, StoredModel
from fairrec.registry.successors import usable
from fairrec.warehouse import Warehouse
from fairrec.warehouse.surfaces import Events
from fairrec_core.gate.outcomes import EXIT_CODES, Outcome, Verdict
from fairrec_core.models.popular import Popular


@dataclass(frozen=True)
class Monitoring:
    """How the champion stands on one day. An external one is not scored, so it has no run and an empty verdict."""

    champion: StoredModel
    day: date
    max_age_days: int | None
    verdict: Verdict
    run_id: str | None = None
    report: str | None = None
    skipped_rules: tuple[str, ...] = ()  # the champion has learned from their data

    @property
    def seen_through(self) -> date:
        return self.champion.manifest.origin.seen.through

    @property
    def age_days(self) -> int:
        return (self.day - self.seen_through).days

    @property
    def too_old(self) -> bool:
        return self.max_age_days is not None and self.age_days > self.max_age_days

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[Outcome.FAIL if self.too_old else self.verdict.outcome or Outcome.PASS]


def monitor(config: Config, day: date | None, listener: RunListener) -> Monitoring | None:
    """None if there is no champion."""
    warehouse = Warehouse(config.warehouse)
    max_age_days = config.monitor.max_age_days
    watch(listener, "ingest", partial(run_ingest, config, day))
    if (model_id := Ledger(warehouse, config.name).champion_id(day or date.max)) is None:
        return None
    champion = usable(warehouse, model_id)
    if isinstance(champion, ExternalModel):
        day = day or last_finished_day(config, Events(warehouse, config.surface).days())
        return Monitoring(champion, day, max_age_days, Verdict(None))

    observing = config.for_purpose("monitor").with_changes(
        gate=config.gate.model_dump() | {"mode": "observe"},
        split=config.split.model_dump() | {"cold_share": config.cold_share},
        evaluation=config.evaluation.model_dump() | {"repeats": champion.manifest.origin.repeats},  # as it serves
        model=Popular().model_dump(),  # the only one that is fitted
        remedies=[],
        mlflow=None,
    )
    run = plan(observing, warehouse, day, champion_of=config.name)
    night = RunContext(warehouse, run, listener.progress, config.spark)
    if night.champion is None:
        return None
    run_until("dataset", night, listener)
    with warehouse.lock(f"run-{run.run_id}"):
        if not night.is_decided:
            recorded(night.result_path(graph.ENTER.name), partial(enter, night, config.name))
    run_until("gate", night, listener, after="train")
    watch(listener, "report", partial(run_step, night, "report"))
    verdict = Decision.read(night.decision_folder).verdict
    judged = {result.rule for result in verdict.results}
    skipped = tuple(rule.label for rule in config.gate.rules if rule.label not in judged)
    report = str(night.decision_folder / REPORT)
    return Monitoring(night.champion, run.day, max_age_days, verdict, run.run_id, report, skipped)
