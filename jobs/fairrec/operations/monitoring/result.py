"""What `monitor` found on a day, and the outcome that follows from it."""

from dataclasses import dataclass, field
from datetime import date

from fairrec.operations.monitoring.alerts import Breach
from fairrec.registry.ledger import Entry
from fairrec.registry.monitoring import MonitoredDay
from fairrec_core.gate.next_steps import waits_for_data
from fairrec_core.gate.outcomes import EXIT_CODES, Outcome


@dataclass
class Monitoring:
    """How one day stands."""

    day: date
    champion_id: str | None = None  # the one that served on it
    judged: list[MonitoredDay] = field(default_factory=list)  # the traffic and the champion
    looks: list[MonitoredDay] = field(default_factory=list)  # the arms of an experiment
    breaches: list[Breach] = field(default_factory=list)
    too_old: bool = False
    gaps: list[str] = field(default_factory=list)  # what had to be measured and was not
    actions: list[str] = field(default_factory=list)  # what was done, or could not be
    notes: list[str] = field(default_factory=list)
    rollback: Entry | None = None

    @property
    def is_measured(self) -> bool:
        """Whether any rule was settled. Of an experiment, which takes many days, it is enough to have figures."""
        outcomes = {result.outcome for one in self.judged for result in one.decision.verdict.results}
        has_look = any(result.checks for one in self.looks for result in one.decision.verdict.results)
        return has_look or bool(outcomes - {Outcome.INCONCLUSIVE})

    @property
    def outcome(self) -> Outcome:
        """An experiment that is not settled yet raises no alert."""
        if self.breaches:
            return Outcome.FAIL
        is_unsettled = any(one.outcome == Outcome.INCONCLUSIVE for one in self.judged)
        return Outcome.INCONCLUSIVE if is_unsettled or self.gaps or not self.is_measured else Outcome.PASS

    @property
    def is_waiting(self) -> bool:
        """Whether too few users are all that keeps it from a pass."""
        unsettled = [one.decision.verdict for one in self.judged if one.outcome == Outcome.INCONCLUSIVE]
        return bool(unsettled) and not (self.breaches or self.gaps) and all(map(waits_for_data, unsettled))

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]
