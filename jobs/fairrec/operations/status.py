"""Where a name stands, and how it came there."""

from collections import defaultdict
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from fairrec.decision import Decision
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.steps.promote import is_still_open
from fairrec.registry.ledger import Ledger, promoted_runs
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run


def latest_decided(warehouse: Warehouse, name: str) -> Run | None:
    return next((run for run in reversed(Run.find(warehouse, name=name)) if run.decided_in(warehouse)), None)


def latest_decision(warehouse: Warehouse, name: str) -> Decision | None:
    run = latest_decided(warehouse, name)
    return Decision.read(RunContext(warehouse, run).decision_folder) if run else None


def latest_waiting(warehouse: Warehouse, name: str) -> Run | None:
    """The last run that passed, and that an approval would still promote."""
    rows = warehouse.rows("verdicts", columns=["run_id"], name=name, verdict="pass", mode="enforce")
    passed = {row["run_id"] for row in rows}
    entries, runs = Ledger(warehouse, name).entries(), reversed(Run.find(warehouse, name=name))
    return next((run for run in runs if run.run_id in passed and is_still_open(warehouse, run, entries)), None)


def ledger_rows(warehouse: Warehouse, name: str) -> list[dict[str, Any]]:
    """The entries, oldest first."""
    rows, rules = [], None
    for entry in Ledger(warehouse, name).entries():
        rows.append(asdict(entry) | {"rules_changed": bool(rules and entry.rules and entry.rules != rules)})
        rules = entry.rules or rules
    return rows


def run_rows(warehouse: Warehouse, name: str) -> list[dict[str, Any]]:
    """The runs, oldest first. `state` is unfinished, observed, blocked, passed, waiting, promoted or overridden."""
    entries = Ledger(warehouse, name).entries()
    entered = {entry.run_id: entry.action for entry in reversed(entries) if promoted_runs([entry])}
    judged = defaultdict(list)
    for row in warehouse.rows("verdicts", name=name):
        judged[row["run_id"]].append(row)

    def state(run: Run, verdict: str | None) -> str:
        if run.run_id in entered:
            return "promoted" if entered[run.run_id] == "promote" else "overridden"
        if not run.decided_in(warehouse):
            return "unfinished"
        if run.gate.mode == "observe":
            return "observed"
        if verdict != "pass":
            return "blocked"
        return "waiting" if is_still_open(warehouse, run, entries) else "passed"

    rows, runs = [], Run.find(warehouse, name=name)
    for before, run in pairwise(runs[:1] + runs):
        own = judged[run.run_id]
        verdict, model_id = (own[0]["verdict"], own[0]["model_id"]) if own else (None, None)
        rows.append(
            {
                "day": run.day,
                "run_id": run.run_id,
                "planned_at": run.planned_at,
                "state": state(run, verdict),
                "verdict": verdict,
                "model_id": model_id,
                "reasons": [row["reason"] for row in own if row["blocking"] and row["outcome"] != "pass"],
                "rules": run.gate.digest,
                "rules_changed": before.gate.digest != run.gate.digest,
                "rules_added": run.rules_beyond(before),
                "rules_dropped": before.rules_beyond(run),
            }
        )
    return rows
