"""Reads and writes the Delta tables that belong to Spark."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession

from fairrec.warehouse import Warehouse

SESSION_DEFAULTS = "spark.databricks.delta.properties.defaults."
PROPERTIES = {
    # A file's lowest and highest id would outlive `forget` in the Delta log. Queries prune by partition alone.
    "delta.dataSkippingNumIndexedCols": "0",
    "delta.enableDeletionVectors": "false",  # delta-rs would not read the table, and `forget` would leave the rows
}


def read(spark: SparkSession, warehouse: Warehouse, table: str, version: int | None = None) -> DataFrame:
    pinned = {} if version is None else {"versionAsOf": version}
    return spark.read.format("delta").options(**pinned).load(warehouse.uri(table))


def write(
    frame: DataFrame, warehouse: Warehouse, table: str, mode: str, partition_by: Sequence[str] = (), **options: str
) -> None:
    """One commit, with Delta's `options` such as replaceWhere. Writers take turns, which S3 needs."""
    options = {"partitionOverwriteMode": "static"} | options  # whatever the session's is
    with warehouse.lock(table), ExitStack() as cleanup:
        if warehouse.version(table) is None:
            _suspend_table_defaults(frame.sparkSession, cleanup)
            options |= PROPERTIES
        frame.write.save(warehouse.uri(table), "delta", mode, list(partition_by) or None, **options)


def _suspend_table_defaults(spark: SparkSession, cleanup: ExitStack) -> None:
    """A new table takes none of a managed session's defaults. Each release of Delta has more that shut delta-rs out."""
    for key, value in spark.conf.getAll.items():
        if key.startswith(SESSION_DEFAULTS):
            cleanup.callback(spark.conf.set, key, value)
            spark.conf.unset(key)


@contextmanager
def changing(spark: SparkSession, warehouse: Warehouse, table: str) -> Iterator[DeltaTable]:
    """A table that exists, during this writer's turn."""
    with warehouse.lock(table):
        yield DeltaTable.forPath(spark, warehouse.uri(table))
