"""What `monitor` has stored, and who served on a day. It needs no JVM."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from upath import UPath

from fairrec.config.schema import Purpose, name_for
from fairrec.decision import Decision
from fairrec.registry.ledger import Entry
from fairrec.report.record import RuleRow
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run

MONITOR = "fairrec monitor"  # the ledger's `who` of what it does by itself
Subject = Literal["served", "champion", "experiment"]
PURPOSES: dict[Subject, Purpose] = {"served": "served", "champion": "monitor", "experiment": "abtest"}


@dataclass(frozen=True)
class MonitoredDay:
    """One of a day's decisions: on the logged traffic, on the champion's own scores, or on one arm of an experiment."""

    subject: Subject
    run: Run
    folder: UPath
    decision: Decision

    @property
    def day(self) -> date:
        return self.run.day

    @property
    def champion_id(self) -> str | None:
        return self.run.champion_id

    @property
    def outcome(self) -> str | None:
        """None if it had no blocking rule to judge."""
        outcome = self.decision.verdict.outcome
        return outcome.value if outcome else None

    @property
    def rules(self) -> list[RuleRow]:
        return self.decision.rule_rows


def monitored_days(
    warehouse: Warehouse,
    name: str,
    first: date = date.min,
    last: date = date.max,
    subjects: Sequence[Subject] = tuple(PURPOSES),
) -> list[MonitoredDay]:
    """Oldest first. Of a day that was judged again, as on late logs, the last decision counts.

    Args:
        warehouse: Where they are stored.
        name: The config's `name`.
        first: The first day that is wanted.
        last: The last one.
        subjects: The kinds of decision that are wanted.
    """
    found = []
    for subject in subjects:
        runs = [run for run in Run.find(warehouse, name=name_for(name, PURPOSES[subject])) if first <= run.day <= last]
        # The looks at one arm of an experiment share their `inputs_id`.
        latest = {
            (run.day, run.inputs_id if subject == "experiment" else None): run
            for run in runs
            if run.decided_in(warehouse)
        }
        for run in latest.values():
            folder = warehouse.decision_folder(run.name, run.day, run.run_id)
            found.append(MonitoredDay(subject, run, folder, Decision.read(folder)))
    return sorted(found, key=lambda one: one.day)


def entry_serving(entries: Sequence[Entry], day: date, timezone: str) -> Entry | None:
    """The entry that was in force at noon of `day`, and so for most of it.

    A ledger that is younger than the day comes from a replay of old logs. Then a night's model serves the next day.
    """
    noon = datetime.combine(day, time(12), ZoneInfo(timezone))
    if entries and entries[0].at < noon + timedelta(hours=12):
        earlier = [entry for entry in entries if entry.at < noon]
    else:
        earlier = [entry for entry in entries if entry.day < day]
    return earlier[-1] if earlier else None


def is_automatic(entry: Entry) -> bool:
    return entry.who == MONITOR
