"""Splits the users into shards of whole buckets, and merges the shards' sums."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairrec_core.evidence import BUCKETS
from fairrec_core.evidence.arrow import KEYS, SUMS


def user_shard(shards: int) -> Column:
    """Which of so many `shards` holds the row's user."""
    return (F.crc32("user_id") % BUCKETS % shards).cast("int")


def merge_sums(summed: DataFrame) -> DataFrame:
    """One row for each key of the evidence. `summed` holds the rows of all shards."""
    merged = [F.sum(name).alias(name) for name in SUMS]
    return summed.groupBy(*KEYS).agg(*merged, F.min("lowest").alias("lowest"), F.max("highest").alias("highest"))
