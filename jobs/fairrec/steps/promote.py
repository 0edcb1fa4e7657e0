"""Makes the candidate champion, if the stored verdict for this very model and these very rules is a pass."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairrec.config import Config, load_config
from fairrec.decisions import Decision
from fairrec.steps.night import Night, StepResult
from fairrec.warehouse.ledger import Entry, Ledger, promoted_runs
from fairrec.warehouse.models import StoredModel
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE


def promote(night: Night, *, approved_by: str | None = None, reason: str | None = None) -> StepResult:
    """`facts` tell whether the champion changed, and whether the run waits for an approval."""
    run, decision = night.run, Decision.verify(night.decision_folder)
    verdict, model_id = decision.verdict, decision.models[CANDIDATE]
    if not verdict.enforced:
        return _unchanged("The gate is in observe mode, so nothing is promoted.")
    if not verdict.promotes:
        raise InputError(
            f"run {run.run_id} is not promoted, because its verdict is {verdict.outcome}: {' '.join(verdict.reasons)} "
            "Mend the model, or use `fairrec override` with a reason."
        )
    stays = _unchanged("")

    def propose(entries: Sequence[Entry]) -> Entry | None:
        nonlocal stays
        if run.run_id in promoted_runs(entries):
            stays = _unchanged(f"Run {run.run_id} was promoted before, so nothing changes.")
            return None
        if entries and entries[-1].day > run.day:
            stays = _unchanged(f"The model passed, but the champion of {entries[-1].day} is newer, and stays.")
            return None
        if len(entries) != run.champion_entry:
            raise InputError(
                f"the champion of {run.name} changed after run {run.run_id} was planned ({entries[-1].action} of "
                f"{entries[-1].model_id}), so the verdict is out of date. Run the night again."
            )
        config = _current_config(night)
        if config.gate.digest != decision.gate.digest:
            raise InputError(f"the rules in {run.config_path} changed after the verdict. Run the night again.")
        StoredModel(night.warehouse, model_id).verify()
        if "required" in (config.approval, run.config.approval) and approved_by is None:
            stays = _unchanged(f"The model passed and waits for `fairrec approve {run.run_id}`.", waiting=True)
            return None
        changed = entries and entries[-1].rules not in (None, decision.gate.digest)
        why = " ".join(filter(None, [reason, "The rules changed since the last entry." if changed else None]))
        entry = Entry(run.name, run.day, "promote", model_id, run.run_id, decision.gate.digest, "pass")
        return replace(entry, who=approved_by or entry.who, reason=why or None)

    if Ledger(night.warehouse, run.name).append(propose) is None:
        return stays
    return StepResult(notes=[f"Model {model_id} is now the champion of {run.name}."], facts={"promoted": True})


def _unchanged(note: str, *, waiting: bool = False) -> StepResult:
    return StepResult(notes=[note], facts={"promoted": False, "waiting": waiting})


def _current_config(night: Night) -> Config:
    """A machine that does not have the config's file goes by the plan."""
    path = night.run.config_path
    return load_config(path) if path and Path(path).exists() else night.config
