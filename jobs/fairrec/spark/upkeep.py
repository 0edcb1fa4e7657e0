"""Deletes runs from Spark's tables, compacts them and vacuums them. What needs no work starts no Spark job."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from pyspark.sql import SparkSession

from fairrec.files import files_below
from fairrec.spark import tables
from fairrec.warehouse import Warehouse
from fairrec.warehouse.store import of_run

FOR_VACUUM = {
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",  # it guards writers, and ours take turns
    "spark.databricks.delta.vacuum.logging.enabled": "false",  # its commits would look like new input to `plan`
    "spark.databricks.delta.vacuum.retentionWindowIgnore.enabled": "false",  # or any age but 0 means the table's own
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "8",  # of listing the files; 10,000 by default
}


def files_by_run(warehouse: Warehouse, table: str) -> Counter[str | None]:
    """A table that is not partitioned by run has all its files under None."""
    if (found := warehouse.table(table)) is None:
        return Counter()
    files = found.get_add_actions(flatten=True)
    if "partition.run_id" not in files.column_names:
        return Counter({None: files.num_rows})
    return Counter(files.column("partition.run_id").to_pylist())


def delete_runs(spark: SparkSession, warehouse: Warehouse, table: str, run_ids: Collection[str | None]) -> None:
    with tables.changing(spark, warehouse, table) as rows:
        rows.delete(_of_runs(run_ids))


def compact(spark: SparkSession, warehouse: Warehouse, table: str, run_ids: Collection[str]) -> None:
    """Of a table of runs only these, so that no run that is under way loses a file that it reads."""
    scattered = {run_id for run_id, files in files_by_run(warehouse, table).items() if files > 1}
    if (finished := scattered.intersection(run_ids)) or None in scattered:
        with tables.changing(spark, warehouse, table) as rows:
            optimize = rows.optimize()
            (optimize.where(_of_runs(finished)) if finished else optimize).executeCompaction()


def vacuum(spark: SparkSession, warehouse: Warehouse, table: str, older_than: timedelta) -> None:
    with warehouse.lock(table):  # or a writer's uncommitted files would look spare
        if not _has_spare_files(warehouse, table, datetime.now(UTC) - older_than):
            return
        session = spark.newSession()
        for key, value in FOR_VACUUM.items():
            session.conf.set(key, value)
        with tables.changing(session, warehouse, table) as rows:
            rows.vacuum(older_than / timedelta(hours=1))


def _has_spare_files(warehouse: Warehouse, table: str, before: datetime) -> bool:
    """Whether a data file that old is no part of the current version."""
    found, folder = warehouse.table(table), warehouse.path / table
    assert found is not None
    current = {path.rpartition("/")[2] for path in found.get_add_actions().column("path").to_pylist()}
    spare = (path for path in files_below(folder) if path.suffix == ".parquet" and path.name not in current)
    return any(path.stat().st_mtime <= before.timestamp() for path in spare if "_delta_log" not in path.parts)


def _of_runs(run_ids: Collection[str | None]) -> str:
    quoted = (of_run(str(run_id)).removeprefix("run_id = ") for run_id in run_ids)
    return f"run_id IN ({', '.join(sorted(quoted))})"
