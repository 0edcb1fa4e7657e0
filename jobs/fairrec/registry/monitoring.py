"""What `monitor` has stored, and who served on a day. It needs no JVM."""

from collections.abc import Collection, Sequence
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
from fairrec_core.evidence import CANDIDATE, CONTROL
from fairrec_core.gate import Gate, Rule, RuleResult
from fairrec_core.gate.outcomes import Outcome

MONITOR = "fairrec monitor"  # the ledger's `who` of what it does by itself
Watched = Literal["served", "champion", "experiment"]
PURPOSES: dict[Watched, Purpose] = {"served": "served", "champion": "monitor", "experiment": "abtest"}


@dataclass(frozen=True)
class MonitoredDay:
    """One of a day's decisions: on the logged traffic, on the champion's own scores, or on one arm of an experiment."""

    subject: Watched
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

    @property
    def breaches(self) -> list[tuple[Rule, RuleResult]]:
        """The blocking rules that failed."""
        judged = zip(self.decision.gate.rules, self.decision.verdict.results, strict=True)
        return [(rule, result) for rule, result in judged if result.blocking and result.outcome == Outcome.FAIL]


def monitored_days(
    warehouse: Warehouse,
    name: str,
    first: date = date.min,
    last: date = date.max,
    subjects: Sequence[Watched] = tuple(PURPOSES),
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
    """The entry that was in force at noon of `day`, and so for most of it."""
    earlier = [entry for entry in entries if _has_begun(entries, entry, day, timezone, 12)]
    return earlier[-1] if earlier else None


def entries_until(entries: Sequence[Entry], day: date, timezone: str) -> list[Entry]:
    """Those that came into force before the end of `day`."""
    return [entry for entry in entries if _has_begun(entries, entry, day, timezone, 24)]


def _has_begun(entries: Sequence[Entry], entry: Entry, day: date, timezone: str, hour: int) -> bool:
    """A ledger that is younger than the day comes from a replay of old logs. A night's model then serves the next."""
    start = datetime.combine(day, time(), ZoneInfo(timezone))
    if entries[0].at < start + timedelta(1):
        return entry.at < start + timedelta(hours=hour)
    return entry.day < day


def passed_experiment(warehouse: Warehouse, name: str, model_ids: Collection[str], gate: Gate) -> MonitoredDay | None:
    """The last look at the arm of this very model, if it is intact, was judged by these rules, and passed."""
    if not any(rule.against == CONTROL and rule.severity == "block" for rule in gate.rules):
        return None  # a pass by the other rules says nothing of the control
    rows = warehouse.rows("verdicts", columns=["run_id", "model_id"], name=name_for(name, PURPOSES["experiment"]))
    own = {row["run_id"] for row in rows if row["model_id"] in model_ids}
    runs = Run.find(warehouse, name=name_for(name, PURPOSES["experiment"]))
    if not (looks := [run for run in runs if run.run_id in own and run.decided_in(warehouse)]):
        return None
    folder = warehouse.decision_folder(looks[-1].name, looks[-1].day, looks[-1].run_id)
    decision = Decision.verify(folder)
    is_its_own = decision.models.get(CANDIDATE) in model_ids and decision.gate.digest == gate.digest
    return MonitoredDay("experiment", looks[-1], folder, decision) if is_its_own and decision.verdict.promotes else None


def is_automatic(entry: Entry) -> bool:
    return entry.who == MONITOR
