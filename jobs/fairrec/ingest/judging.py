"""Whether a batch may be committed."""

from collections import Counter
from datetime import date

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from fairrec.config import Config
from fairrec.ingest.batch import Batch, stored
from fairrec.ingest.checks import Result
from fairrec.ingest.expectations import row_checks, validate, volume_checks
from fairrec.ingest.rebuild import Rebuilt
from fairrec.warehouse import Warehouse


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
    return validate(events, row_checks(config.quality, filled, unread, with_catalogue=catalogue is not None))


def judge_volume(
    warehouse: Warehouse, config: Config, batch: Batch, rebuilt: Rebuilt, day: date | None
) -> list[Result]:
    """The check of the night's day or, if none was given, of the day that most new rows fall on."""
    new_on: Counter[date] = Counter()
    for count in batch.counted("impressions"):
        if count.day:
            new_on[count.day] += count.rows
    day = day or max(sorted(new_on), key=new_on.__getitem__, default=None)
    if config.quality.volume is None or day is None or day not in new_on or day == config.sources.today():
        return []
    events_on = _stored_volume(warehouse) | dict(rebuilt.events.groupBy("day").count().collect())
    return validate(rebuilt.events.where(F.col("day") == day), volume_checks(day, events_on, config.quality.volume))


def _stored_volume(warehouse: Warehouse) -> dict[date | None, int]:
    """From the Delta log alone."""
    events_on: Counter[date | None] = Counter()
    if (events := warehouse.table("events")) is not None:
        added = events.get_add_actions(flatten=True)
        days, sizes = (added.column(name).to_pylist() for name in ("partition.day", "num_records"))
        for day, size in zip(days, sizes, strict=True):
            events_on[day] += size
    return dict(events_on)
