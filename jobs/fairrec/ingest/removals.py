"""What becomes of the rows of a log file that is no longer there. No Spark.

They stay, as log retention is the usual cause, unless something shows that the file was withdrawn or sent again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from fairrec.config.sources import Sources
from fairrec.ingest.records import LOGS, STAND_IN, File, State, rows_by_day
from fairrec_core.errors import InputError

_MOST = 0.5
_ONE_SWEEP = 86_400  # seconds. A store expires the files of one day's uploads together, in no order


class Overlap(NamedTuple):
    rows: int  # that the warehouse holds of an absent file
    repeated: int  # those of them that new files hold too


Comparer = Callable[[list[File], list[File]], dict[str, Overlap]]  # absent files, new files -> by an absent file's id


@dataclass(frozen=True)
class Removals:
    sources: Sources
    present: list[File]
    added: list[File]  # those of `present` whose names are new
    changed: list[File]  # and those whose content is
    compare: Comparer
    reread: bool
    command: str  # that reads the history again

    def replaced(self, absent: Iterable[File]) -> list[File]:
        """The files whose rows go."""
        by_source = defaultdict(list)
        for file in absent:
            if file.kind in LOGS and file.days:
                by_source[file.kind, file.source].append(file)
        return [file for (kind, source), files in by_source.items() for file in self._of_source(kind, source, files)]

    def _of_source(self, kind: str, source: str, absent: list[File]) -> Iterator[File]:
        yield from (file for file in absent if file.state == State.REPLACED)
        gone = [file for file in absent if file.state in (State.READ, State.READING) and source != STAND_IN]
        removed = [file for file in absent if file.state == State.REMOVED]
        is_named = any((kind, source) == (named, one.path) for named, one in self.sources.by_kind)
        if kind == "clicks" and self.sources.clicks is None:
            kind = "impressions"  # the days that can be made anew without them
            removed = []

        def peers(files: list[File]) -> list[File]:
            return [file for file in files if file.kind == kind and (file.source == source or not is_named)]

        if is_named and self.sources.removed_files == "keep":
            return
        withdrawn = _on_days_of(gone, peers(self.present))
        if is_named and not self.reread:
            withdrawn = _out_of_order(withdrawn, peers(self.present), gone)
        yield from withdrawn
        yield from self._sent_again(removed, peers(self.added), just_gone=False)
        if is_named:
            left = list(set(gone).difference(withdrawn))
            sent_again = self._sent_again(left, peers(self.added + self.changed), just_gone=True)
            self._refuse_doubt(set(left).difference(sent_again), peers(self.added))
            yield from sent_again

    def _sent_again(self, absent: list[File], new: list[File], *, just_gone: bool) -> list[File]:
        """Those of which the new files repeat most rows. A file that has just gone may also have shrunk."""
        new_rows = rows_by_day(new)
        absent = [file for file in absent if new_rows.keys() & set(file.days)]
        if not absent:
            return []
        overlaps = defaultdict(lambda: Overlap(0, 0), self.compare(absent, new))
        repeated = sum(overlap.repeated for overlap in overlaps.values())
        shrunk = just_gone and repeated > _MOST * sum(new_rows[day] for day in rows_by_day(absent))
        return [
            file for file in absent if overlaps[file.id].repeated >= (1 if shrunk else _MOST * overlaps[file.id].rows)
        ]

    def _refuse_doubt(self, gone: Iterable[File], added: list[File]) -> None:
        """Retention and a late file, in one night, look just like a day that was sent again with other ids."""
        by_day = defaultdict(list)
        for file in sorted(gone, key=lambda file: file.path):
            by_day[file.main_day].append(file)
        new_rows = rows_by_day(added)
        for day, files in by_day.items():
            if day and _covers(new_rows, files):
                new = max(added, key=lambda file: _shared(rows_by_day([file]), files))
                raise InputError(
                    f"{files[0].path} is gone, and {new.path} is new, with other events for {day}. Nothing was "
                    f"changed. If the new files replace the old ones, run {self.command}. If both count, set "
                    "`removed_files: keep` under `sources`."
                )


def _shared(rows_on: Counter[date | None], files: list[File]) -> int:
    return sum(min(rows, rows_on[day]) for day, rows in rows_by_day(files).items())


def _covers(rows_on: Counter[date | None], files: list[File]) -> bool:
    """Whether there are, day by day, at least half as many rows as these files had."""
    return _shared(rows_on, files) >= _MOST * sum(sum(file.rows) for file in files)


def _on_days_of(gone: list[File], present: list[File]) -> list[File]:
    """Those whose day still has files. A few stray rows in another day's file do not count."""
    days = {file.main_day for file in present}
    rows_on = rows_by_day(present)
    return [file for file in gone if file.main_day in days or _covers(rows_on, [file])]


def _out_of_order(files: list[File], present: list[File], gone: list[File]) -> list[File]:
    """Retention takes the oldest first, by day or by age. These went while one that is older by both is still there."""
    written: dict[date, float] = {}
    for file in present:
        if file.main_day:
            written[file.main_day] = min(file.mtime, written.get(file.main_day, file.mtime))
    swept = {file.main_day: file.mtime for file in gone if file.main_day}
    return [
        file
        for file in files
        if file.main_day
        and any(day < file.main_day and mtime <= file.mtime for day, mtime in written.items())
        and not any(day < file.main_day and abs(mtime - file.mtime) < _ONE_SWEEP for day, mtime in swept.items())
    ]
