"""What an ingest tells its user."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from fairrec.config.sources import Sources
from fairrec.ingest.batch import Batch
from fairrec.ingest.checks import Result, list_reasons
from fairrec.ingest.records import LOGS, STAND_IN, File, State
from fairrec.ingest.revision import Revision, was_read

_SHOWN_FAILURES = 5


def refusal(failures: list[Result]) -> str:
    lines = [failure.detail for failure in failures[:_SHOWN_FAILURES]]
    if more := failures[_SHOWN_FAILURES:]:
        lines.append(f"{len(more)} more are in the table `quality`.")
    return "\n- ".join(["The new files failed their checks, and `events` is as it was.", *lines])


def of_batch(batch: Batch, results: list[Result], orphans: int) -> Iterator[str]:
    for kind in batch.rows:
        files = [file for file in batch.files if file.kind == kind]
        rows = sum(count.rows for count in batch.counted(kind))
        days = sorted({str(day) for day in batch.days(kind) if day})
        span = f", for {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else ""
        yield f"Read {rows:,} rows of {kind} from {len(files):,} {'file' if len(files) == 1 else 'files'}{span}."
    if reasons := list_reasons(batch.counts):
        yield f"Some rows went to the table `quarantine`: {reasons}."
    if orphans:
        yield f"Clicks that match no impression: {orphans:,}. They are kept, in case it comes late."
    yield from (f"Warning: {result.detail}" for result in results if not result.success)


def of_files(revision: Revision, sources: Sources) -> Iterator[str]:
    logs = [file for file in revision.read if file.kind in LOGS]
    known = [file for file in revision.before.values() if file.kind == "impressions" and file.source != STAND_IN]
    last = max((file.day for file in known if file.day), default=None)
    new = [file for file in logs if not was_read(file, revision.before)]
    late = [file for file in new if last and file.day and file.day <= last - timedelta(sources.late_days)]
    again = [file for file in logs if was_read(file, revision.before)]
    corrected = [file for file in again if not file.is_same_as(revision.before[file.id])]
    removed = [file for file in revision.kept if file.kind in LOGS and file.state != State.REMOVED]
    sentences = {
        "Came more than sources.late_days late, so the nights in between went without": late,
        "Changed, and read in place of the earlier content": corrected,
        "Withdrawn or sent again under another name, so the earlier rows are gone": revision.replaced,
        "Removed from the logs, and the events stay": removed,
    }
    for sentence, files in sentences.items():
        if files := [file for file in files if file.source != STAND_IN]:
            yield f"{sentence}: {_named(files)}."


def _named(files: Sequence[File]) -> str:
    return min(file.path for file in files) + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
