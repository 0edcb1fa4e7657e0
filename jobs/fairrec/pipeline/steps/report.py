"""Publishes the decision's report at an address that can be bookmarked, and its metrics in MLflow."""

from contextlib import suppress

from fairrec.decision import REPORT, SUMMARY
from fairrec.io.files import children, write_whole
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.examples import write_examples
from fairrec.pipeline.steps.promote import current_config
from fairrec.registry.nights import record_nights
from fairrec.registry.tracking import tell_mlflow
from fairrec.serving.table import follow_ledger
from fairrec_core.errors import InputError


def report(night: RunContext) -> StepResult:
    folder = night.warehouse.path / "reports" / night.run.name
    day = night.run.day.isoformat()
    days = [path.stem for path in children(folder) if path.match("[0-9]*.html")]
    is_latest = all(published <= day for published in days)  # a backfill leaves `latest` alone
    for name, suffix in ((REPORT, "html"), (SUMMARY, "md")):
        content = (night.decision_folder / name).read_bytes()
        for stem in [day, "latest"] if is_latest else [day]:
            write_whole(folder / f"{stem}.{suffix}", content)
    mlflow = night.run.mlflow
    examples = 0
    with suppress(InputError):  # a config that was broken since must not fail the report
        config = current_config(night)
        mlflow = config.mlflow
        examples = config.report.examples
    notes = [f"Report: {folder / day}.html"]
    if examples and (page := write_examples(night, examples)):
        notes.append(f"Example lists: {page}")
    if night.is_done("gate"):  # `promote` may be about to change the champion, and sees to the lists
        record_nights(night.warehouse, night.run.name)
    else:
        notes += follow_ledger(night.warehouse, night.run.name)
    return StepResult(notes=[*notes, *tell_mlflow(night.warehouse, night.run.name, mlflow)])
