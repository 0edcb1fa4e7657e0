"""The writes of a batch. Each replaces what it is about, so that doing it again after a kill doubles nothing."""

from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import date
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fairrec.ingest.batch import ID_OF, Batch, stored
from fairrec.ingest.checks import FORGOTTEN, Result
from fairrec.ingest.discovery import File, digest
from fairrec.ingest.rebuild import on_days
from fairrec.spark import tables
from fairrec.warehouse import Warehouse

_FILES = pa.schema(
    [
        *((name, pa.string()) for name in ("kind", "source", "path")),
        *[("size", pa.int64()), ("mtime", pa.float64()), ("day", pa.date32()), ("settings", pa.string())],
        *[("table", pa.string()), ("version", pa.int64()), ("columns", pa.list_(pa.string()))],
    ]
)
_QUALITY = pa.schema(
    [
        *[("day", pa.date32()), ("batch", pa.string()), ("check", pa.string()), ("column", pa.string())],
        *[("success", pa.bool_()), ("observed", pa.string()), ("detail", pa.string())],
    ]
)
_ITEM_ORDER = ("categories", "text", "numbers", "embedding", "first_day")


def known_files(warehouse: Warehouse) -> list[File]:
    """In the order of their last change."""
    files = [replace(File(**row), columns=tuple(row["columns"])) for row in warehouse.rows("files")]
    return sorted(files, key=lambda file: (file.mtime, file.path))


def write_files(spark: SparkSession, warehouse: Warehouse, batch: Batch, known: list[File]) -> None:
    """The last write of a batch: until it is done, the files count as new."""
    read = {file.id for file in batch.files}
    kept = [file for file in known if file.id not in read and not (file.kind in ID_OF and file.kind in batch.rows)]
    rows = pa.Table.from_pylist([asdict(file) for file in (*kept, *batch.files)], _FILES)
    tables.write(spark.createDataFrame(rows).coalesce(1), warehouse, "files", "overwrite")


def write_quality(
    spark: SparkSession, warehouse: Warehouse, batch: Batch, results: list[Result], day: date | None
) -> None:
    name = digest(*(file.state for file in batch.files))[:16]
    rows = pa.Table.from_pylist([{"day": day, "batch": name, **asdict(result)} for result in results], _QUALITY)
    _replace(spark.createDataFrame(rows).coalesce(1), warehouse, "quality", f"batch = '{name}'")


def write_quarantine(warehouse: Warehouse, batch: Batch) -> None:
    """A file that is read again replaces its rows. Delta takes the predicate as SQL, so it names files by digest."""
    ids, has_rejects = {file.id for file in batch.files}, any(count.quarantined for count in batch.counts)
    old = warehouse.batches("quarantine", ["file_id"])
    again = ids.intersection(one for part in old for one in part["file_id"].unique().to_pylist())
    if not (has_rejects or again) and warehouse.version("quarantine") is not None:
        return

    def rejected(kind: str, rows: DataFrame) -> DataFrame:
        return rows.where(F.col("_reason") != FORGOTTEN).select(
            F.lit(kind).alias("kind"),
            F.col("_file").alias("file"),
            F.sha2(F.concat(F.lit(f"{kind}:"), "_file"), 256).alias("file_id"),
            F.col("_reason").alias("reason"),
            (F.col("user_id") if "user_id" in rows.columns else F.lit(None).cast("string")).alias("user_id"),
            F.col("_row").alias("row"),
        )

    rows = reduce(lambda one, other: one.union(other), (rejected(*each) for each in batch.rows.items()))
    rows = rows.hint("rebalance") if has_rejects else rows.limit(0)
    if again:
        _replace(rows, warehouse, "quarantine", "file_id IN ('" + "', '".join(sorted(ids)) + "')")
    else:  # replacing would scan the table's whole history
        tables.write(rows, warehouse, "quarantine", "append")


def write_days(rows: DataFrame, warehouse: Warehouse, table: str, days: Collection[date | None]) -> None:
    _replace(rows.hint("rebalance", "day"), warehouse, table, on_days(days), "day")


def write_entities(spark: SparkSession, warehouse: Warehouse, batch: Batch, kind: str) -> None:
    """Only if they changed: a new version of the table would make a new run of an unchanged night."""
    rows, key = batch.usable(kind), ID_OF[kind]
    first = [key, *(name for name in _ITEM_ORDER if name in rows.columns)]
    rows = rows.select(*first, *(name for name in rows.columns if name not in first)).distinct()
    old = stored(spark, warehouse, kind)
    if old is None or old.dtypes != rows.dtypes or not rows.exceptAll(old).union(old.exceptAll(rows)).isEmpty():
        tables.write(rows, warehouse, kind, "overwrite", overwriteSchema="true")


def _replace(rows: DataFrame, warehouse: Warehouse, table: str, predicate: str, *partition_by: str) -> None:
    tables.write(rows, warehouse, table, "overwrite", partition_by, replaceWhere=predicate)
