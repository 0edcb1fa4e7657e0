"""Decides what maintenance spares. It only reads."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import get_args

from upath import UPath

from fairrec.config import Config
from fairrec.config.operations import Retention
from fairrec.config.schema import Purpose
from fairrec.decision import stored_outcome
from fairrec.io.files import children, exists, is_file
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.steps.promote import is_still_open
from fairrec.registry.ledger import Ledger, names
from fairrec.registry.successors import rollback_targets
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import CANDIDATE, RELEASE


@dataclass
class RetentionPlan:
    """Every run is in one of the three lists."""

    at: datetime
    unfinished: list[Run] = field(default_factory=list)  # nothing of theirs is touched
    kept: list[Run] = field(default_factory=list)
    expired: list[Run] = field(default_factory=list)
    champions: set[str] = field(default_factory=set)
    models: set[str] = field(default_factory=set)  # others that stay, or for which a successor does
    in_use: set[str] = field(default_factory=set)  # by unfinished runs

    @property
    def finished(self) -> list[Run]:
        return self.kept + self.expired


def plan_retention(config: Config) -> RetentionPlan:
    warehouse = Warehouse(config.warehouse)
    plan = RetentionPlan(datetime.now(UTC))
    runs = Run.find(warehouse)
    for name in {*names(warehouse), *(run.name for run in runs)}:
        own = [run for run in runs if run.name == name]
        _plan_name(warehouse, name, own, _retention(config, name, own), plan)
    return plan


def _retention(config: Config, name: str, runs: list[Run]) -> Retention:
    """Another config's name goes by what its own latest run was planned with."""
    if name in (config.name, *map(config.name_for, get_args(Purpose))):
        return config.retention
    return max(runs, key=lambda run: run.planned_at).retention if runs else Retention()


def _plan_name(warehouse: Warehouse, name: str, runs: list[Run], retention: Retention, plan: RetentionPlan) -> None:
    entries = Ledger(warehouse, name).entries()
    horizon = plan.at - timedelta(retention.runs_days)
    spared = [*rollback_targets(warehouse, entries)[: retention.rollbacks], *(e for e in entries if e.at > horizon)]
    plan.models.update(entry.model_id for entry in spared if entry.model_id)
    plan.champions.update(entry.model_id for entry in entries[-1:] if entry.model_id)
    for run in runs:
        night = RunContext(warehouse, run)
        if night.is_decided:
            verdict, models = stored_outcome(night.decision_folder)
            waits = verdict == "pass" and run.gate.mode == "enforce" and is_still_open(warehouse, run, entries)
            if waits or run.planned_at > horizon:
                plan.kept.append(run)
                if model_id := models.get(RELEASE) or models.get(CANDIDATE):  # a log can be judged without a model
                    plan.models.add(model_id)
            else:
                plan.expired.append(run)
        elif _is_under_way(night, plan.at - timedelta(retention.unfinished_days)):
            plan.unfinished.append(run)
            if run.champion_id:
                plan.in_use.add(run.champion_id)
            if lineup := night.find_output(night.lineup_step):
                plan.in_use.update(lineup.models.values())
        else:
            plan.expired.append(run)


def _is_under_way(night: RunContext, horizon: datetime) -> bool:
    return max(night.run.planned_at, last_written(night.folder)) > horizon and not exists(night.comparison_path)


def last_written(folder: UPath) -> datetime:
    """Of the files directly in it."""
    times = [path.stat().st_mtime for path in children(folder) if is_file(path)]
    return datetime.fromtimestamp(max(times, default=0), UTC)
