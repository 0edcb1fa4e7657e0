"""Publishes the decision's report at an address that can be bookmarked."""

from fairrec.decisions import REPORT, SUMMARY
from fairrec.steps.night import Night, StepResult
from fairrec.warehouse.files import write_whole


def report(night: Night) -> StepResult:
    folder, day = night.warehouse.path / "reports" / night.run.name, night.run.day.isoformat()
    is_latest = all(path.stem <= day for path in folder.glob("[0-9]*.html"))  # a backfill leaves `latest` alone
    for name, suffix in ((REPORT, "html"), (SUMMARY, "md")):
        content = (night.decision_folder / name).read_bytes()
        for stem in [day, "latest"] if is_latest else [day]:
            write_whole(folder / f"{stem}.{suffix}", content)
    return StepResult(notes=[f"Report: {folder / day}.html"])
