"""The Spark tasks that work from the config, and belong to no run."""

from datetime import date
from typing import TYPE_CHECKING

from airflow.sdk import Context

from fairrec.airflow.alerts import Blocked, bad_input_is_final
from fairrec.airflow.days import named_day
from fairrec.airflow.submit import Submit
from fairrec.pipeline.outputs import MonitorOutput

if TYPE_CHECKING:
    from fairrec.pipeline.context import StepResult


class Command(Submit):
    def run_command(self, context: Context, words: list[str], day: date | None = None) -> "StepResult":
        from fairrec.pipeline.runner import result_path
        from fairrec.warehouse import Warehouse

        # Without a warehouse the command could record no refusal, and would be retried as a crash.
        Warehouse(self.config.warehouse).create()
        options = ["-c", str(self.config.path), *(["--day", str(day)] if day else [])]
        return self.submit(context, [*words, *options], [result_path(words[-1], self.config, day)])


class Ingest(Command):
    def execute(self, context: Context) -> None:
        with bad_input_is_final():
            self.run_command(context, ["job", "ingest"], named_day(self.config, context))


class Monitor(Command):
    def execute(self, context: Context) -> None:
        with bad_input_is_final():
            result = self.run_command(context, ["monitor"], named_day(self.config, context))
        if result.status == "blocked":
            found = MonitorOutput.of(result.facts)
            judged = (self.config.name, str(found.day), str(found.verdict), result.notes, found.run_id, found.report)
            raise Blocked(*judged, found.next_steps, found.waiting, found.owners, found.rolled_back_to)


class Maintain(Command):
    def execute(self, context: Context) -> None:
        from fairrec.warehouse import Warehouse

        with bad_input_is_final():
            Warehouse(self.config.warehouse).require_existing()
            self.run_command(context, ["maintain"])
