"""The runs that were blocked before a pass, which its report shows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from fairrec.config.schema import DECISIVE
from fairrec.decision import Decision
from fairrec.report.record import BlockedAttempt
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.errors import InputError

MAX_SHOWN = 5


def blocked_before(warehouse: Warehouse, run: Run, earlier: Sequence[Run]) -> list[BlockedAttempt]:
    """Those since the last pass, the latest first. `earlier` are the judged runs of this name, oldest first."""
    attempts: list[BlockedAttempt] = []
    for other in reversed([one for one in earlier if one.gate.mode == "enforce"]):
        with suppress(InputError):  # a damaged decision must not fail a later night
            verdict = Decision.read(warehouse.decision_folder(other.name, other.day, other.run_id)).verdict
            if not verdict.exit_code or len(attempts) == MAX_SHOWN:
                break
            attempts.append(
                BlockedAttempt(
                    day=other.day.isoformat(),
                    run_id=other.run_id,
                    verdict=str(verdict.outcome),
                    reasons=verdict.reasons,
                    changes=list(_changes(other, run)),
                )
            )
    return attempts


def _changes(blocked: Run, run: Run) -> Iterator[str]:
    dropped = blocked.rules_beyond(run)
    added = run.rules_beyond(blocked)
    yield from (f"the rule `{label}` was dropped" for label in dropped)
    yield from (f"the rule `{label}` was added" for label in added)
    if blocked.gate.digest != run.gate.digest and not (dropped or added):
        yield "a setting of the gate, such as a rule's severity"
    for name in () if run.repeats(blocked) else sorted(DECISIVE - {"gate"}):
        if name in blocked.stored_config and blocked.section(name) != run.section(name):
            yield f"`{name}` in the config"
    if blocked.day != run.day:
        yield "a later day's data"
    elif blocked.events_version != run.events_version:
        yield "the logs"
