"""Whether a batch may be committed."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from functools import reduce
from statistics import median

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fairrec.config import Config
from fairrec.ingest.batch import Batch, stored
from fairrec.ingest.binding import reread_command
from fairrec.ingest.checks import FLOAT_ID, Result
from fairrec.ingest.discovery import days_missing, gap_remedy
from fairrec.ingest.expectations import row_checks, validate, volume_checks
from fairrec.ingest.rebuild import Rebuilt
from fairrec.warehouse import Warehouse

DayCounts = Counter[date | None]
_EMPTIED = 0.05  # of a day's events. Strays from the next day's file are fewer
_UNBROKEN_DAYS = 3


def judge_events(
    spark: SparkSession, warehouse: Warehouse, config: Config, batch: Batch, rebuilt: Rebuilt
) -> list[Result]:
    """The checks of the events that have a new row."""
    events = rebuilt.events.where("is_new")
    catalogue = None
    if config.sources.items:
        catalogue = batch.usable("items") if "items" in batch.rows else stored(spark, warehouse, "items")
    if catalogue is not None:
        listed = catalogue.select("item_id", F.lit(1).alias("known_item")).distinct()
        events = events.join(listed, "item_id", "left").fillna(0, "known_item")
    filled = {name for count in batch.counted("impressions") for name, values in count.filled.items() if values}
    unread = {"position", "engagement", "rating"}.difference(*batch.carried.values())
    if None in batch.days("impressions"):
        unread |= {"time", "day"}
    results = validate(events, row_checks(config.quality, filled, unread, with_catalogue=catalogue is not None))
    return [*results, *respelled_users(spark, warehouse, config, batch)]


def respelled_users(spark: SparkSession, warehouse: Warehouse, config: Config, batch: Batch) -> Iterator[Result]:
    """New users are no fault, but known ones under a new spelling would lose their history and their segments."""
    files = sorted({count.file for count in batch.counts if count.float_users and count.reason is None})
    if not files:
        return
    new = [batch.usable(kind).select("user_id") for kind in ("impressions", "clicks", "users") if kind in batch.rows]
    old = [stored(spark, warehouse, table) for table in ("events", "users")]
    everyone = _union([*new, *(table.select("user_id") for table in old if table is not None)])
    floats = _union(new).where(F.col("user_id").rlike(FLOAT_ID))
    whole = floats.select(F.regexp_extract("user_id", FLOAT_ID, 1).alias("user_id")).distinct()
    if (twins := whole.join(everyone, "user_id", "left_semi").count()) > config.quality.tolerated_rows:
        detail = (
            f"{files[0]} has user ids like 7.0, and {twins:,} of those users are known as 7. pandas writes that after "
            "one row without an id. Write the ids as text or integers, and replace the file."
        )
        yield Result("known_users", "user_id", False, str(twins), detail)


def _union(frames: list[DataFrame]) -> DataFrame:
    return reduce(lambda one, other: one.union(other), frames)


def after(before: DayCounts, rebuilt: Rebuilt) -> DayCounts:
    return Counter({day: events for day, events in before.items() if day not in rebuilt.days}) + rebuilt.events_on


def judge_volume(config: Config, batch: Batch, rebuilt: Rebuilt, before: DayCounts, day: date | None) -> list[Result]:
    """The check of the night's day or, if none was given, of the day that most new rows fall on."""
    new_on: Counter[date] = Counter()
    for count in batch.counted("impressions"):
        if count.day:
            new_on[count.day] += count.rows
    day = day or max(sorted(new_on), key=new_on.__getitem__, default=None)
    if config.quality.volume is None or day is None or day not in new_on or day == config.sources.today():
        return []
    checks = volume_checks(day, dict(after(before, rebuilt)), config.quality.volume)
    return validate(rebuilt.events.where(F.col("day") == day), checks)


def emptied_days(config: Config, before: DayCounts, now: DayCounts) -> Iterator[Result]:
    """A file that is overwritten with each export would otherwise take the earlier days with it."""
    if config.quality.volume is None or not before:
        return
    real = max(config.quality.volume.min_ratio * median(before.values()), config.quality.tolerated_rows + 1)
    if days := sorted(day for day, events in before.items() if day and events >= real and now[day] < _EMPTIED * events):
        detail = (
            f"The changed files would leave {days[0]} with {now[days[0]]:,} of its {before[days[0]]:,} events"
            + (f", and empty {len(days) - 1:,} more days" if len(days) > 1 else "")
            + ". A changed file replaces what it gave before, so put the old content back, and give each export a "
            f"name of its own. If those events are meant to go, run {reread_command(config)}."
        )
        yield Result("emptied_days", None, False, str(len(days)), detail)


def skipped_days(config: Config, before: DayCounts, now: DayCounts, day: date | None) -> Iterator[Result]:
    """Days without events among the new ones. They stop a log that had some on each day of the week before."""
    usual = median(now.values()) if now else 0
    last = day or config.sources.today()
    earlier, logged = (
        {one for one, events in counts.items() if one and one <= last and events >= _EMPTIED * usual}
        for counts in (before, now)
    )
    if not logged or all(source.optional for source in config.sources.impressions):
        return
    first = max(earlier, default=min(logged))
    if not (missing := days_missing(first, max(logged), {*logged, *config.sources.missing_days})):
        return
    week = [one for one in earlier if one > first - timedelta(7)]
    is_daily = len(week) >= _UNBROKEN_DAYS and len(week) == min(7, (first - min(earlier)).days + 1)
    stops = is_daily and config.quality.volume is not None
    detail = f"The logs have next to no events on {missing[-1]}"
    detail += f" and {len(missing) - 1:,} earlier days" if len(missing) > 1 else ""
    detail += f". {gap_remedy(missing, config.sources)}" if stops else "."
    yield Result("missing_days", None, False, str(len(missing)), detail, blocking=stops)
