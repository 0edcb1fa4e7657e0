"""Changes of champion that a person asks for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from fairrec.config import Config
from fairrec.decision import Decision
from fairrec.io.files import write_json
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.outputs import PromoteOutput
from fairrec.pipeline.steps.promote import promote
from fairrec.registry.forgotten import fit_to_serve
from fairrec.registry.ledger import CHAMPIONS_LOCK, Entry, Ledger, current_user
from fairrec.registry.successors import current_form, line_of, rollback_targets
from fairrec.registry.tracking import tell_mlflow
from fairrec.serving.table import follow_ledger, is_behind
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.errors import InputError


class ChampionChange(NamedTuple):
    entry: Entry | None  # None if the champion stays
    warnings: list[str]  # where the table `served` or MLflow did not follow


def rollback(config: Config, reason: str, to: str | None = None) -> ChampionChange:
    """Return to the champion before, or to any model that has been champion."""
    warehouse = Warehouse(config.warehouse)
    last = Ledger(warehouse, config.name).champion()
    is_repeat = to is None and last and (last.action, last.reason) == ("rollback", reason.strip())
    if last and is_repeat and is_behind(warehouse, last):  # it was cut off, and must not go back twice
        return followed(config, last)

    def choose(entries: Sequence[Entry]) -> Entry:
        if to is None:
            found = rollback_targets(warehouse, entries)
            problem = f"{config.name} has no earlier champion but any rolled back or retired, which --to names"
        else:
            found = [entry for entry in entries if entry.model_id and to in line_of(warehouse, entry.model_id)]
            problem = f"{to!r} has never been the champion of {config.name}. `fairrec history` lists those that have"
        if not found:
            raise InputError(f"{problem}. `fairrec override` takes any run's model, and `fairrec retire` none.")
        return Entry(config.name, date.min, "rollback", found[0].model_id, found[0].run_id)

    return change(config, reason, choose)


def override(config: Config, run_id: str, reason: str) -> ChampionChange:
    """Make a run's model champion whatever its verdict, which the entry keeps."""
    decision = Decision.verify(_decided(config, run_id).decision_folder)
    model_id = decision.release_id
    outcome = decision.verdict.outcome
    entry = Entry(config.name, date.min, "override", model_id, run_id, decision.gate.digest, outcome and outcome.value)
    return change(config, reason, lambda entries: entry)


def retire(config: Config, reason: str) -> ChampionChange:
    """Leave the name without a champion. The model's files are not read, so they may be damaged."""

    def choose(entries: Sequence[Entry]) -> Entry:
        if not entries or entries[-1].model_id is None:
            raise InputError(f"{config.name} has no champion to retire. Check the config's `name` and `warehouse`.")
        return Entry(config.name, date.min, "retire", None)

    return change(config, reason, choose)


def approve(config: Config, run_id: str, reason: str | None = None) -> StepResult[PromoteOutput]:
    """Promote a run that passed, as `promote` would have without the wait."""
    night = _decided(config, run_id)
    with night.warehouse.lock(f"run-{run_id}"):
        result = promote(night, approved_by=current_user(), reason=reason)
        write_json(night.result_path("promote"), result)
    return result


def _decided(config: Config, run_id: str) -> RunContext:
    warehouse = Warehouse(config.warehouse)
    run = Run.load(warehouse, run_id)
    if run.name != config.name:
        raise InputError(f"run {run_id} belongs to {run.name}, not to {config.name}. `fairrec history` lists its runs.")
    if not run.decided_in(warehouse):
        raise InputError(f"run {run_id} has no verdict. `fairrec run --day {run.day}` gives that day one.")
    return RunContext(warehouse, replace(run, config_path=config.path))  # the rules in force are those of this file


def change(config: Config, reason: str, choose: Callable[[Sequence[Entry]], Entry]) -> ChampionChange:
    if not reason.strip():
        raise InputError("the reason is empty. Say why, for whoever reads the ledger later.")
    warehouse = Warehouse(config.warehouse)

    def propose(entries: Sequence[Entry]) -> Entry:
        entry = choose(entries)
        # It counts from the latest night on: no backfill of an earlier one can undo it, and the next is free to.
        days = [one.day for one in entries] + [run.day for run in Run.find(warehouse, name=config.name)]
        if entry.model_id:
            current = entries[-1].model_id if entries else None
            if current and current_form(warehouse, current) == current_form(warehouse, entry.model_id):
                raise InputError(f"{current} is the champion of {config.name} already, so nothing changes.")
            entry = replace(entry, model_id=fit_to_serve(warehouse, entry.model_id).model_id)
        return replace(entry, day=max([entry.day, *days]), reason=reason.strip())

    try:
        with warehouse.lock(CHAMPIONS_LOCK):
            entry = Ledger(warehouse, config.name).append(propose)
    except InputError:
        follow_ledger(warehouse, config.name, config)  # the retry of a change that was cut off is refused
        raise
    return followed(config, entry)


def followed(config: Config, entry: Entry | None) -> ChampionChange:
    """The change, once the tables and MLflow have followed the ledger."""
    warehouse = Warehouse(config.warehouse)
    warnings = follow_ledger(warehouse, config.name, config)
    return ChampionChange(entry, warnings + tell_mlflow(warehouse, config.name, config.mlflow))
