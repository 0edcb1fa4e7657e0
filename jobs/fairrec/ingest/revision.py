"""What one ingest does to the files that the warehouse knows."""

from dataclasses import dataclass, replace
from datetime import date

from fairrec.ingest.discovery import Changes
from fairrec.ingest.records import LOGS, File, State, rows_by_day

_NEVER_READ = -1  # the size of a file whose first reading was cut off


def was_read(file: File, known: dict[str, File]) -> bool:
    """Whether a finished ingest has read a file of this name."""
    return file.id in known and known[file.id].size != _NEVER_READ


@dataclass(frozen=True)
class Revision:
    before: dict[str, File]  # by id
    changes: Changes
    read: list[File]
    replaced: list[File]  # absent files whose rows go
    kept: list[File]  # and those whose rows stay

    @property
    def superseded(self) -> list[File]:
        """All whose stored rows go."""
        return [*self.replaced, *(self.before[file.id] for file in self.read if file.id in self.before)]

    def days(self, *kinds: str) -> set[date | None]:
        """Those whose rows change, or which a crash may have left half done."""
        unfinished = [file for file in self.kept if file.state == State.READING]
        files = (*self.read, *self.superseded, *unfinished)
        return {day for file in files if file.kind in (kinds or LOGS) for day in file.days}

    def under_way(self) -> list[File]:
        """The table `files` while the others are written. No file counts as read, and each names all its days."""
        reading = []
        for file in self.read:
            old = self.before.get(file.id, replace(file, size=_NEVER_READ))
            reading.append(replace(old, state=State.READING).with_rows(rows_by_day([old]) | rows_by_day([file])))
        kept = [file if file.state == State.READING else replace(file, state=State.REMOVED) for file in self.kept]
        replaced = [replace(file, state=State.REPLACED) for file in self.replaced]
        return [*self.changes.unchanged, *reading, *kept, *replaced]

    def finished(self) -> list[File]:
        return [*self.changes.unchanged, *self.read, *(replace(file, state=State.REMOVED) for file in self.kept)]
