"""Makes the release champion, if the stored verdict for this very model and these very rules is a pass."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fairrec.config import Config, load_config
from fairrec.decision import Decision
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.external.changed_files import has_taken_in
from fairrec.pipeline.outputs import LedgerEntry, PromoteOutput
from fairrec.registry.forgotten import fit_to_serve
from fairrec.registry.ledger import CHAMPIONS_LOCK, OVERRULING, Entry, Ledger, choice_since, promoted_runs
from fairrec.registry.monitoring import MONITOR, passed_experiment
from fairrec.registry.successors import line_of, usable
from fairrec.registry.tracking import tell_mlflow
from fairrec.serving.table import follow_ledger
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.errors import InputError


def promote(
    night: RunContext, *, approved_by: str | None = None, reason: str | None = None
) -> StepResult[PromoteOutput]:
    run = night.run
    warehouse = night.warehouse
    decision = Decision.verify(night.decision_folder)
    verdict = decision.verdict
    if not verdict.enforced:
        observed = PromoteOutput(run_id=run.run_id, promoted=False, needless="observed")
        return StepResult(notes=follow_ledger(warehouse, run.name), facts=observed)
    if not verdict.promotes:
        raise InputError(
            f"run {run.run_id} is not promoted, because its verdict is {verdict.outcome}: {' '.join(verdict.reasons)} "
            "Mend the model, or use `fairrec override` with a reason."
        )
    release = decision.release_id
    rules = decision.gate.digest
    config = current_config(night)
    output = PromoteOutput(run_id=run.run_id, promoted=False, waiting=True)

    def propose(entries: Sequence[Entry]) -> Entry | None:
        nonlocal output
        if needless := _needless(warehouse, run, entries):
            output = needless
            return None
        if change := choice_since(entries, run.champion_entry):
            raise InputError(
                f"the champion of {run.name} changed after run {run.run_id} was planned ({change.action} of "
                f"{change.model_id or change.previous_id}), so the verdict is out of date. Run the night again."
            )
        if config.gate.digest != rules:
            raise InputError(f"the rules in {run.config_path} changed after the verdict. Run the night again.")
        look = None
        if config.awaits_experiment or _was_to_await_experiment(night):
            look = passed_experiment(warehouse, run.name, line_of(warehouse, release), config.experiment_gate)
            if look is None:
                output = PromoteOutput(run_id=run.run_id, promoted=False, untested=usable(warehouse, release).model_id)
                return None
        if "required" in (config.approval, run.section("approval")) and approved_by is None:
            usable(warehouse, release)
            return None
        model_id = fit_to_serve(warehouse, release).model_id
        last_rules = next((entry.rules for entry in reversed(entries) if entry.rules), rules)
        remarks = (
            "Approved." if approved_by else None,
            reason,
            f"It passed its experiment on {look.day} (run {look.run.run_id})." if look else None,
            "The rules changed since the last entry." if last_rules != rules else None,
            f"It is {release} without the forgotten users." if model_id != release else None,
        )
        entry = Entry(
            run.name, max(run.day, look.day) if look else run.day, "promote", model_id, run.run_id, rules, "pass"
        )
        who = approved_by or (MONITOR if look else entry.who)
        return replace(entry, who=who, reason=" ".join(filter(None, remarks)) or None)

    try:
        with warehouse.lock(CHAMPIONS_LOCK):
            entry = Ledger(warehouse, run.name).append(propose)
    except InputError:
        follow_ledger(warehouse, run.name)  # the champion stays, and its lists lose this night's clicks
        raise
    if entry:
        output = PromoteOutput(run_id=run.run_id, promoted=True, entry=LedgerEntry.model_validate(entry))
    warnings = follow_ledger(warehouse, run.name) + tell_mlflow(warehouse, run.name, config.mlflow)
    return StepResult(notes=warnings, facts=output)


def _was_to_await_experiment(night: RunContext) -> bool:
    """As with an approval, an edit of the config after the verdict lifts no wait."""
    monitor = night.run.section("monitor") or {}
    return bool(monitor.get("rules")) and night.config.awaits_experiment


def is_still_open(warehouse: Warehouse, run: Run, entries: Sequence[Entry]) -> bool:
    """Whether the ledger would still take this run's model, if it passed and was approved."""
    return not (choice_since(entries, run.champion_entry) or _needless(warehouse, run, entries))


def _needless(warehouse: Warehouse, run: Run, entries: Sequence[Entry]) -> PromoteOutput | None:
    """Why a pass rightly changes nothing, if it does."""
    unchanged = partial(PromoteOutput, run_id=run.run_id, promoted=False)
    promoted = promoted_runs(entries)
    if run.run_id in promoted:
        return unchanged(needless="promoted_before")
    if entries and entries[-1].day > run.day:
        return unchanged(needless="outdated", entry=LedgerEntry.model_validate(entries[-1]))
    choice = choice_since(entries, 0)
    if not choice or choice.action not in OVERRULING or choice.day != run.day:
        return None
    # Later logs give a backfill of the very same night a new run id. An external model can differ under one config.
    if not has_taken_in(RunContext(warehouse, run)):
        same_day = Run.find(warehouse, name=run.name, day=run.day)
        if any(one.run_id in promoted and run.repeats(one) for one in same_day):
            return unchanged(needless="settled", entry=LedgerEntry.model_validate(choice))
    return None


def current_config(night: RunContext) -> Config:
    """A machine that does not have the config's file goes by the plan."""
    path = night.run.config_path
    return load_config(path) if path and Path(path).exists() else night.config
