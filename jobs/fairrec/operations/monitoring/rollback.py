"""Rolls the champion back after a breach, where that is safe and can help."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

from fairrec.config import Config
from fairrec.ingest.records import known_files
from fairrec.operations.changes import change, followed
from fairrec.pipeline.steps.plan import last_finished_day
from fairrec.registry.ledger import Entry, Ledger, choice_since
from fairrec.registry.monitoring import MONITOR, MonitoredDay, is_automatic, monitored_days
from fairrec.registry.successors import current_form, rollback_targets
from fairrec.registry.trends import NIGHTS
from fairrec.warehouse import Warehouse
from fairrec.warehouse.surfaces import Events
from fairrec_core.errors import InputError
from fairrec_core.gate.outcomes import Outcome
from fairrec_core.gate.recheck import recheck

CONFIDENCE = 0.999  # it is asked every day: a champion just at a bound is then rolled back under once in three years


@dataclass(frozen=True)
class Rollback:
    entry: Entry | None  # None if the champion stays
    notes: list[str] = field(default_factory=list)


def roll_back(config: Config, served: MonitoredDay) -> Rollback:
    """For a day whose traffic breaks a blocking rule. Asked again, it changes nothing more."""
    warehouse = Warehouse(config.warehouse)
    entries = Ledger(warehouse, config.name).entries()
    lead = f"What was served on {served.day} breaks"
    done = next((one for one in entries if is_automatic(one) and (one.reason or "").startswith(lead)), None)
    try:
        if done:
            entry, warnings = followed(config, done)  # an earlier attempt may have been cut off
        else:
            broken = _clearly_broken(served)
            _require_fresh_evidence(config, served, broken)
            reason = f"{lead} {'; '.join(broken)} (run {served.run.run_id})."
            entry, warnings = change(config, reason, lambda entries: _choose(config, served, broken, entries))
    except InputError as error:
        return Rollback(None, [f"Nothing was rolled back: {error}"])
    assert entry is not None
    return Rollback(entry, [f"Rolled back from {entry.previous_id} to {entry.model_id}.", *warnings])


def _clearly_broken(served: MonitoredDay) -> list[str]:
    """The titles of the blocking rules that also fail at the stricter level."""
    gate = served.decision.gate
    strict = gate.model_copy(update={"confidence": max(gate.confidence, CONFIDENCE)})
    results = recheck(strict, served.decision.verdict).results
    judged = zip(gate.rules, results, strict=True)
    return [rule.title for rule, result in judged if result.blocking and result.outcome == Outcome.FAIL]


def _require_fresh_evidence(config: Config, served: MonitoredDay, broken: Sequence[str]) -> None:
    if served.champion_id is None:
        raise InputError(f"{config.name} had no champion on {served.day}.")
    if not broken:
        raise InputError(f"the breach is not clear at {CONFIDENCE:.1%} confidence, and may be chance.")
    days = Events(Warehouse(config.warehouse), config.surface).days()
    if (latest := last_finished_day(config, days)) != served.day:
        raise InputError(f"only the last finished day of the logs can do that, which is {latest}.")


def _choose(config: Config, served: MonitoredDay, broken: Sequence[str], entries: Sequence[Entry]) -> Entry:
    """It runs under the ledger's lock, and raises InputError with the reason if the champion has to stay."""
    warehouse = Warehouse(config.warehouse)
    if later := choice_since(entries, served.run.champion_entry):
        raise InputError(
            f"{served.champion_id}, which served on {served.day}, has been replaced since ({later.action}). "
            "To act before a night does, run `monitor` first."
        )
    chosen = choice_since(entries, 0)
    assert chosen is not None
    if chosen.at.timestamp() > _logged_at(warehouse, served.day):
        raise InputError(f"{served.champion_id} became champion after the logs of {served.day} were written.")
    champion = current_form(warehouse, str(chosen.model_id))
    if chosen.action == "rollback":
        raise InputError("the champion comes from a rollback itself, so look for the fault in serving.")
    undone = [one.previous_id for one in entries if one.action == "rollback" and is_automatic(one)]
    if champion in {current_form(warehouse, str(model_id)) for model_id in undone}:
        raise InputError("this champion was rolled back before, and has been brought back since.")
    target = next((one for one in rollback_targets(warehouse, entries) if one.entry < chosen.entry), None)
    if target is None:
        raise InputError(f"{config.name} has no earlier champion.")
    if day := _broke_them_too(config, served, target, broken):
        raise InputError(f"the champion before broke the same rules on {day}, so look for the fault in serving.")
    return Entry(config.name, served.day, "rollback", target.model_id, target.run_id, who=MONITOR)


def _logged_at(warehouse: Warehouse, day: date) -> float:
    """When the last file with impressions of that day was written. No later champion can have served them."""
    files = [file for file in known_files(warehouse) if file.kind == "impressions" and day in file.days]
    return max((file.mtime for file in files), default=0)


def _broke_them_too(config: Config, served: MonitoredDay, target: Entry, broken: Sequence[str]) -> date | None:
    """The last monitored day of `target`, if it failed every one of the rules then."""
    warehouse = Warehouse(config.warehouse)
    wanted = current_form(warehouse, str(target.model_id))
    days = monitored_days(warehouse, config.name, served.day - timedelta(NIGHTS), served.day, ["served"])
    own = [one for one in days if one.champion_id and current_form(warehouse, one.champion_id) == wanted]
    if not own:
        return None
    failed = {rule.title for rule, _ in own[-1].breaches}
    return own[-1].day if failed.issuperset(broken) else None
