"""Format 1 has no `log_rows`, and no record of which file gave which event.

Its first ingest reads again every file that is still there. For each stored day a stand-in file holds the rest: the
rows that only a file which is gone can have given.
"""

from dataclasses import replace
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fairrec.ingest.batch import stored
from fairrec.ingest.records import LOGS, STAND_IN, File, State, rows_by_day, stored_rows_by_day
from fairrec.spark import tables
from fairrec.warehouse import Warehouse

_TABLES = {"impressions": "events", "clicks": "clicks"}
_EXPLAINED = 0.25  # files that give less of a day than this hold only strays of it, or have been overwritten
_SAME_ROW = ("kind", "day", "request_id", "user_id", "item_id", "time")


def stand_ins(warehouse: Warehouse, known: list[File], changed: list[File], present: list[File]) -> list[File]:
    """One for each kind and day, as REPLACED if today's files give the whole day. `known` are those of format 1."""
    here = {file.id for file in present}
    files = []
    for kind, table in _TABLES.items():
        own = [file for file in present if file.kind == kind]
        gone = [file for file in known if file.kind == kind and file.id not in here]
        given = rows_by_day(own)
        stored_rows = stored_rows_by_day(warehouse, table)
        before = {file.source for file in known if file.kind == kind}
        now = {file.source for file in own}
        have_moved = bool(now - before) and len(now) >= len(before)
        expired = _expired_days(set(stored_rows), gone, own, changed, have_moved=have_moved)
        for day, rows in stored_rows.items():
            stays = day in expired or given[day] < _EXPLAINED * rows
            file = File(kind, STAND_IN, f"{STAND_IN}: {day or ''}", 0, 0.0, day, "", days=(day,), rows=(rows,))
            files.append(replace(file, state=State.READING if stays else State.REPLACED))
    return files


def _expired_days(
    days: set[date | None], gone: list[File], present: list[File], changed: list[File], *, have_moved: bool
) -> set[date | None]:
    """The days on which a file that retention took may have had rows."""
    expired: set[date | None] = set()
    for source in {file.source for file in gone}:
        gone_days = {file.day for file in gone if file.source == source}
        main_days = {file.main_day for file in present if file.source == source}
        if not main_days and have_moved:
            expired |= gone_days - {None} - {file.main_day for file in present}
            continue
        first = min(filter(None, main_days), default=date.max)
        is_corrected = any((file.source, file.main_day) == (source, first) for file in changed)
        expired |= {day for day in days if day is None or day < first or day in gone_days - main_days}
        if first in gone_days or not is_corrected:
            expired.add(first)
    return expired


def stored_as_log_rows(spark: SparkSession, warehouse: Warehouse, carried: set[str]) -> DataFrame:
    """`events` and `clicks`, as rows of the stand-ins. `carried` are the columns of the impressions' own files."""
    rows = tables.read(spark, warehouse, "events").withColumn("kind", F.lit(LOGS[0]))
    if (clicks := stored(spark, warehouse, "clicks")) is not None:
        of_clicks = {"clicked": F.lit(False), "engagement": F.lit(None).cast("double")}  # which give them anew
        rows = rows.withColumns({name: blank for name, blank in of_clicks.items() if name not in carried})
        rows = rows.unionByName(clicks.withColumn("kind", F.lit(LOGS[1])), allowMissingColumns=True)
    name = F.concat("kind", F.lit(f":{STAND_IN}: "), F.coalesce(F.col("day").cast("string"), F.lit("")))
    return rows.withColumn("file_id", F.sha2(name, 256))


def without_repeats(old: DataFrame, new: DataFrame) -> DataFrame:
    """A stand-in keeps no row that a file gives, or a later correction of that file could not take it away."""
    return old.join(new, [old[name].eqNullSafe(new[name]) for name in _SAME_ROW], "left_anti")
