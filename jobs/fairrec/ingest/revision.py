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
    trimmed: set[str]  # the ids of the read files whose earlier rows stay too

    @property
    def superseded(self) -> list[File]:
        """All whose stored rows go."""
        again = {file.id for file in self.read} & self.before.keys() - self.trimmed
        return [*self.replaced, *(self.before[file_id] for file_id in again)]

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
            both = self._with_earlier_days(file)
            reading.append(replace(old, state=State.READING, days=both.days, rows=both.rows))
        kept = [file if file.state == State.READING else replace(file, state=State.REMOVED) for file in self.kept]
        replaced = [replace(file, state=State.REPLACED) for file in self.replaced]
        return [*self.changes.unchanged, *reading, *kept, *replaced]

    def finished(self) -> list[File]:
        read = (self._with_earlier_days(file) if file.id in self.trimmed else file for file in self.read)
        return [*self.changes.unchanged, *read, *(replace(file, state=State.REMOVED) for file in self.kept)]

    def _with_earlier_days(self, file: File) -> File:
        return file.with_rows(rows_by_day([file]) | rows_by_day([self.before.get(file.id, file)]))
