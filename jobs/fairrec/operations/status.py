"""Where a name stands, and how it came there."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import date, datetime
from itertools import pairwise
from typing import Literal, NamedTuple

from fairrec.config import Config
from fairrec.decision import Decision
from fairrec.operations.days import Days
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.steps.promote import is_still_open
from fairrec.registry.ledger import Entry, Ledger, promoted_runs
from fairrec.registry.models import open_model
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run

RunState = Literal["unfinished", "observed", "blocked", "passed", "waiting", "promoted", "overridden"]


class Status(NamedTuple):
    champion: Entry | None  # the ledger's last entry, which after a retirement has no model
    decision: Decision | None  # the latest
    waiting: Run | None  # the last run that passed, and that an approval would still promote


@dataclass(frozen=True)
class RunSummary:
    day: date
    run_id: str
    planned_at: datetime
    state: RunState
    verdict: str | None
    model_id: str | None
    reasons: list[str]
    rules: str  # their digest
    rules_changed: bool
    rules_added: list[str]
    rules_dropped: list[str]


@dataclass(frozen=True)
class EntrySummary(Entry):
    rules_changed: bool = False


@dataclass(frozen=True)
class History:
    """Oldest first. The fields, and those of the summaries, are the keys of `fairrec history --json`."""

    runs: list[RunSummary]
    ledger: list[EntrySummary]

    def during(self, days: Days) -> "History":
        return History(
            [run for run in self.runs if days.hold(run.day, run.planned_at)],
            [entry for entry in self.ledger if days.hold(entry.day, entry.at)],
        )


def status(config: Config) -> Status:
    """It checks the champion's files too."""
    warehouse = Warehouse(config.warehouse)
    warehouse.require_existing()
    champion = Ledger(warehouse, config.name).champion()
    run = latest_decided(warehouse, config.name)
    decision = Decision.read(RunContext(warehouse, run).decision_folder) if run else None
    if champion and champion.model_id:
        open_model(warehouse, champion.model_id).verify()
    return Status(champion, decision, _latest_waiting(warehouse, config.name))


def history(config: Config) -> History:
    warehouse = Warehouse(config.warehouse)
    warehouse.require_existing()
    entries = Ledger(warehouse, config.name).entries()
    ledger = []
    rules = None
    for entry in entries:
        ledger.append(EntrySummary(**asdict(entry), rules_changed=bool(rules and entry.rules and entry.rules != rules)))
        rules = entry.rules or rules
    return History(_summarise_runs(warehouse, config.name, entries), ledger)


def latest_decided(warehouse: Warehouse, name: str) -> Run | None:
    return next((run for run in reversed(Run.find(warehouse, name=name)) if run.decided_in(warehouse)), None)


def _latest_waiting(warehouse: Warehouse, name: str) -> Run | None:
    rows = warehouse.rows("verdicts", columns=["run_id"], name=name, verdict="pass", mode="enforce")
    passed = {row["run_id"] for row in rows}
    entries = Ledger(warehouse, name).entries()
    runs = reversed(Run.find(warehouse, name=name))
    return next((run for run in runs if run.run_id in passed and is_still_open(warehouse, run, entries)), None)


def _summarise_runs(warehouse: Warehouse, name: str, entries: list[Entry]) -> list[RunSummary]:
    entered = {entry.run_id: entry.action for entry in reversed(entries) if promoted_runs([entry])}
    judged = defaultdict(list)
    for row in warehouse.rows("verdicts", name=name):
        judged[row["run_id"]].append(row)

    def state(run: Run, verdict: str | None) -> RunState:
        if run.run_id in entered:
            return "promoted" if entered[run.run_id] == "promote" else "overridden"
        if not run.decided_in(warehouse):
            return "unfinished"
        if run.gate.mode == "observe":
            return "observed"
        if verdict != "pass":
            return "blocked"
        return "waiting" if is_still_open(warehouse, run, entries) else "passed"

    def summary(before: Run, run: Run) -> RunSummary:
        rows = judged[run.run_id]
        verdict = rows[0]["verdict"] if rows else None
        return RunSummary(
            day=run.day,
            run_id=run.run_id,
            planned_at=run.planned_at,
            state=state(run, verdict),
            verdict=verdict,
            model_id=rows[0]["model_id"] if rows else None,
            reasons=[row["reason"] for row in rows if row["blocking"] and row["outcome"] != "pass"],
            rules=run.gate.digest,
            rules_changed=before.gate.digest != run.gate.digest,
            rules_added=run.rules_beyond(before),
            rules_dropped=before.rules_beyond(run),
        )

    runs = Run.find(warehouse, name=name)
    return [summary(before, run) for before, run in pairwise(runs[:1] + runs)]
