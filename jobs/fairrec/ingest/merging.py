"""From parsed rows to one row an event, and one row an id. DataFrame -> DataFrame."""

from datetime import timedelta

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

_EVENT = ("day", "request_id", "user_id", "item_id", "time")


def as_events(rows: DataFrame) -> DataFrame:
    """Fills in what a log leaves out. Without request ids, a user's day is one request for each kind of traffic."""
    randomized = F.coalesce("randomized", F.lit(False))
    traffic = F.when(randomized, "randomized").otherwise("ordinary")
    request = F.concat_ws("/", F.col("day").cast("string"), traffic, "user_id")
    return rows.withColumns(
        {
            "request_id": F.coalesce("request_id", request),
            "clicked": F.coalesce("clicked", F.lit(False)),
            "randomized": randomized,
        }
    )


def attribute_clicks(clicks: DataFrame, shown: DataFrame, *, by: str, within: timedelta) -> DataFrame:
    """Each click as a clicked copy of the last impression before it with the same item and `by`.

    A click with no such impression `within` reach is an orphan, and its `item_id` is null.
    """
    impressions = shown.select(by, "item_id", "time", F.struct(*_EVENT).alias("shown"))
    timeline = impressions.unionByName(clicks, allowMissingColumns=True)
    so_far = Window.partitionBy(by, "item_id").orderBy("time", F.col("shown").asc_nulls_last())
    last = F.last("shown", ignorenulls=True).over(so_far.rowsBetween(Window.unboundedPreceding, Window.currentRow))
    # Spark would add an interval's days by the calendar, on which some have 23 or 25 hours.
    in_reach = F.unix_micros("time") - F.unix_micros("last.time") <= within // timedelta(microseconds=1)
    return (
        timeline.withColumn("last", last)
        .where(F.col("shown").isNull())
        .withColumn("last", F.when(in_reach, F.col("last")))
        .select("last.*", F.lit(True).alias("clicked"), "engagement", F.col("is_new").alias("is_new_click"))
    )


def merge_events(rows: DataFrame) -> DataFrame:
    """One row for each request, user, item and time. Merging a row again changes nothing, so a retry is safe."""
    merged = (
        rows.repartition("day", "request_id")  # one shuffle serves both the merge and the count
        .groupBy(*_EVENT)
        .agg(
            F.min("position").alias("position"),
            *(F.max(name).alias(name) for name in ("clicked", "engagement", "rating", "randomized", "is_new")),
        )
    )
    return merged.withColumn("request_items", F.count("*").over(Window.partitionBy("day", "request_id")))


def reject_conflicts(rows: DataFrame, key: str) -> DataFrame:
    """Gives a reason to all rows of an id whose rows disagree, as nothing says which of them is right."""
    values = F.to_json(F.struct(*(name for name in rows.columns if not name.startswith("_"))))
    usable = F.when(F.col("_reason").isNull(), values)
    of_id = Window.partitionBy(key)
    conflict = F.col("_reason").isNull() & (F.min(usable).over(of_id) != F.max(usable).over(of_id))
    return rows.withColumns(
        {
            "_reason": F.when(conflict, f"{key} is repeated with other values").otherwise(F.col("_reason")),
            "_row": F.when(conflict, values).otherwise(F.col("_row")),
        }
    )
