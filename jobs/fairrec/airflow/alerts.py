"""The failures that a retry cannot mend: bad input, and a verdict against a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from fairrec_core.errors import InputError


class Blocked(AirflowFailException):
    """Fails a gate or an audit, and is what `on_block` and `on_alert` are given."""

    def __init__(
        self,
        name: str,
        day: date | str | None,
        verdict: str | None,
        reasons: Sequence[str],
        run_id: str | None = None,
        report: str | None = None,
    ) -> None:
        self.name, self.day, self.verdict = name, str(day) if day else None, verdict
        self.reasons, self.run_id, self.report = list(reasons), run_id, report
        subject = f"{name} on {day}" if day else name
        lines = [f"The verdict for {subject} is {verdict}.", *(f"- {reason}" for reason in reasons)]
        super().__init__("\n".join([*lines, f"Report: {report}"] if report else lines))


OnBlock = Callable[[Blocked], object]


def call_when_blocked(task: BaseOperator, callback: OnBlock | None) -> None:
    """Adds to the task's own failure callbacks, so Airflow logs an error in it and the task still fails as a block."""

    def on_failure(context: Context) -> None:
        if callback and isinstance(error := context.get("exception"), Blocked):
            callback(error)

    if callback:
        task.on_failure_callback = [*task.on_failure_callback, on_failure]


@contextmanager
def bad_input_is_final() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise AirflowFailException(str(error)) from None
