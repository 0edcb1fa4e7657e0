"""The Spark tasks that work from the config, and belong to no run."""

from datetime import date

from airflow.sdk import Context

from fairrec.airflow.alerts import Blocked, bad_input_is_final
from fairrec.airflow.days import named_day
from fairrec.airflow.submit import Submit
from fairrec.config import Config


def _options(config: Config, day: date | None = None) -> list[str]:
    return ["-c", str(config.path), *(["--day", str(day)] if day else [])]


class Ingest(Submit):
    def execute(self, context: Context) -> None:
        from fairrec.steps.runner import ingest_result_path

        with bad_input_is_final():
            config, day = self.config, named_day(self.config, context)
            self.submit(context, ["job", "ingest", *_options(config, day)], [ingest_result_path(config, day)])


class Monitor(Submit):
    def execute(self, context: Context) -> None:
        from fairrec.operations.results import monitor_result_path

        with bad_input_is_final():
            config, day = self.config, named_day(self.config, context)
            result = self.submit(context, ["monitor", *_options(config, day)], [monitor_result_path(config, day)])
        if result.status == "blocked":
            facts = result.facts
            verdict = "fail" if facts["too_old"] else facts["verdict"]
            raise Blocked(config.name, facts["day"], verdict, result.notes, facts.get("run_id"), facts.get("report"))


class Maintain(Submit):
    def execute(self, context: Context) -> None:
        from fairrec.operations.results import maintain_result_path

        with bad_input_is_final():
            self.submit(context, ["maintain", *_options(self.config)], [maintain_result_path(self.config)])
