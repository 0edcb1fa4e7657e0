"""Reads and writes the Delta tables that belong to Spark."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession

from fairrec.warehouse import Warehouse


def read(spark: SparkSession, warehouse: Warehouse, table: str, version: int | None = None) -> DataFrame:
    pinned = {} if version is None else {"versionAsOf": version}
    return spark.read.format("delta").options(**pinned).load(warehouse.uri(table))


def write(
    frame: DataFrame, warehouse: Warehouse, table: str, mode: str, partition_by: Sequence[str] = (), **options: str
) -> None:
    """One commit, with Delta's `options` such as replaceWhere. Writers take turns, which S3 needs."""
    with warehouse.lock(table):
        frame.write.save(warehouse.uri(table), "delta", mode, list(partition_by) or None, **options)


@contextmanager
def changing(spark: SparkSession, warehouse: Warehouse, table: str) -> Iterator[DeltaTable]:
    """A table that exists, during this writer's turn."""
    with warehouse.lock(table):
        yield DeltaTable.forPath(spark, warehouse.uri(table))
