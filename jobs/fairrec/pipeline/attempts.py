"""Counts the attempts at a release, among which the gate's error rate is shared."""

from collections.abc import Sequence

from fairrec.pipeline.context import RunContext
from fairrec.registry.ledger import Entry, Ledger, choice_since
from fairrec.warehouse.runs import Run


def attempt_of(night: RunContext) -> int | None:
    """1, plus the runs since the last promotion that were judged and could have promoted, under whatever config.

    None if this run spends nothing: its budget is per decision, or it cannot promote.
    """
    run = night.run
    if run.gate.mode != "enforce" or run.gate.error_budget == "per_decision":
        return None
    entries = Ledger(night.warehouse, run.name).entries()
    if not _could_promote(run, entries):
        return None
    # A champion that passes again is no new release.
    releases = [entry for entry in entries if entry.action == "promote" and entry.model_id != entry.previous_id]
    renewed = releases[-1].entry if releases else 0
    spent = [
        other
        for other in Run.find(night.warehouse, name=run.name)
        if other.run_id != run.run_id
        and other.champion_entry >= renewed
        and other.gate.mode == "enforce"
        and _could_promote(other, [entry for entry in entries if entry.at <= other.planned_at])
        and other.decided_in(night.warehouse)
    ]
    return 1 + len(spent)


def _could_promote(run: Run, entries: Sequence[Entry]) -> bool:
    is_behind = bool(entries) and entries[-1].day > run.day
    return not is_behind and choice_since(entries, run.champion_entry) is None
