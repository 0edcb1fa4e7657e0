"""The days that a batch touches, made anew from what the warehouse holds of them and from the new rows."""

import math
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fairrec.config.sources import Clicks
from fairrec.ingest.batch import Batch, cached, click_key, stored
from fairrec.ingest.merging import as_events, attribute_clicks, merge_events
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError

CLICK_COLUMNS = ("day", "request_id", "user_id", "item_id", "time", "engagement")
_SHORTEST_DAY = timedelta(hours=23)


@dataclass(frozen=True)
class Rebuilt:
    days: set[date | None]
    events: DataFrame  # all of those days, with `is_new` and `request_items`
    clicks: DataFrame | None = None  # all of the days on which the batch has clicks
    orphans: int = 0  # new clicks that found no impression


def on_days(days: Collection[date | None]) -> str:
    """A predicate that Delta takes for `replaceWhere`.

    >>> on_days([date(2026, 3, 1), None])
    "day IN (DATE '2026-03-01') OR day IS NULL"
    """
    dates = ", ".join(f"DATE '{day}'" for day in sorted(day for day in days if day))
    return " OR ".join([f"day IN ({dates})"] * bool(dates) + ["day IS NULL"] * (None in days))


def rebuild(
    spark: SparkSession, warehouse: Warehouse, batch: Batch, log: Clicks | None, cleanup: ExitStack
) -> Rebuilt | None:
    """None if the batch holds no event and no click."""
    days = batch.days("impressions") | batch.days("clicks")
    if not days:
        return None

    # A click can belong to an earlier day, and a late impression can take it from one that is earlier still.
    reach = math.ceil(log.within / _SHORTEST_DAY) if log else 0
    days = _widen(days, -reach)
    around = _widen(days, reach)
    new_shown = as_events(batch.usable("impressions")) if "impressions" in batch.rows else None
    shown = _old_and_new(stored(spark, warehouse, "events"), around, new_shown)
    if shown is None:
        raise InputError("there are new clicks, but no impressions to join them to. Check `sources.impressions`.")
    new_clicks = batch.usable("clicks").select(*CLICK_COLUMNS) if "clicks" in batch.rows else None
    if log is None or (clicks := _old_and_new(stored(spark, warehouse, "clicks"), around, new_clicks)) is None:
        return Rebuilt(days, cached(merge_events(shown.where(on_days(days))), cleanup))

    clicks = clicks.groupBy(*CLICK_COLUMNS).agg(F.max("is_new").alias("is_new"))
    hits = cached(attribute_clicks(clicks, shown, by=click_key(batch.carried), within=log.within), cleanup)
    orphans = hits.where(F.col("is_new_click") & F.col("item_id").isNull()).count() if batch.days("clicks") else 0

    # What only the clicks can have given is given anew, so the order in which files arrive does not matter.
    anew = {"clicked": F.lit(False), "engagement": F.lit(None).cast("double")}
    shown = shown.withColumns({name: blank for name, blank in anew.items() if name not in batch.carried["impressions"]})
    rows = shown.unionByName(hits.drop("is_new_click"), allowMissingColumns=True).where(on_days(days))
    to_store = clicks.where(on_days(batch.days("clicks"))).drop("is_new") if batch.days("clicks") else None
    return Rebuilt(days, cached(merge_events(rows), cleanup), to_store, orphans)


def _old_and_new(table: DataFrame | None, days: set[date | None], new: DataFrame | None) -> DataFrame | None:
    old = None if table is None else table.where(on_days(days))
    frames = [rows.withColumn("is_new", F.lit(rows is new)) for rows in (old, new) if rows is not None]
    return reduce(lambda one, other: one.unionByName(other), frames) if frames else None


def _widen(days: set[date | None], by: int) -> set[date | None]:
    return {day and day + timedelta(step) for day in days for step in range(min(by, 0), max(by, 0) + 1)}
