"""The failures that a retry cannot mend: bad input, and a verdict against a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from fairrec_core.errors import InputError


class Blocked(AirflowFailException):
    """Fails a gate or an audit, and is what `on_block` and `on_alert` are given.

    Args:
        name: The config's name.
        day: The last day of events used, as YYYY-MM-DD.
        verdict: "fail" or "inconclusive".
        reasons: A sentence for each rule that is in the way.
        run_id: The run that was judged. An audit of an external model has none.
        report: The address of that run's HTML report.
    """

    def __init__(
        self, name: str, day: str, verdict: str, reasons: list[str], run_id: str | None, report: str | None
    ) -> None:
        self.name = name
        self.day = day
        self.verdict = verdict
        self.reasons = reasons
        self.run_id = run_id
        self.report = report
        lines = [f"The verdict for {name} on {day} is {verdict}.", *(f"- {reason}" for reason in reasons)]
        super().__init__("\n".join([*lines, f"Report: {report}"] if report else lines))


OnBlock = Callable[[Blocked], object]


def call_when_blocked(task: BaseOperator, callback: OnBlock | None) -> None:
    """Adds to the task's own failure callbacks, so Airflow logs an error in it and the task still fails as a block."""
    if callback is None:
        return

    def on_failure(context: Context) -> None:
        if isinstance(error := context.get("exception"), Blocked):
            callback(error)

    task.on_failure_callback = [*task.on_failure_callback, on_failure]


@contextmanager
def bad_input_is_final() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise AirflowFailException(str(error)) from None
