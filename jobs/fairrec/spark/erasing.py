"""Deletes the rows of forgotten users. Ids travel as rows, because Delta's log keeps the text of every condition."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fairrec.spark import tables
from fairrec.warehouse import Warehouse

OF_SOURCES = ("clicks", "quarantine", "users", "events")
OF_RUNS = ("pairs", "recommendations", "pair_scores", "predictions")


def erase_everywhere(spark: SparkSession, warehouse: Warehouse, user_ids: Sequence[str]) -> dict[str, int]:
    """Returns the rows deleted, by table."""
    users = spark.createDataFrame(pa.table({"user_id": user_ids}))
    own, ownerless = F.col("row.user_id") == F.col("gone.user_id"), F.col("row.user_id").isNull()
    erased = dict.fromkeys((*OF_SOURCES, *OF_RUNS), 0)
    # First, while the events still say whose request a click was in. An ingest that was cut off can leave either alone.
    if None not in (warehouse.version("clicks"), warehouse.version("events")):
        requests = tables.read(spark, warehouse, "events").join(F.broadcast(users), "user_id", "left_semi")
        in_request = ownerless & (F.col("row.request_id") == F.col("gone.request_id"))
        erased["clicks"] = _delete(warehouse, "clicks", requests.select("request_id").distinct(), in_request)
    # A line that could not be split has no user_id, so the id is looked for as a whole word.
    word = F.concat(F.lit(r"(?<!\w)"), F.regexp_replace("gone.user_id", r"\p{Punct}", r"\\$0"), F.lit(r"(?!\w)"))
    in_line = ownerless & (F.col("row.kind") != "items") & F.rlike("row.row", word)
    for table in erased:
        erased[table] += _delete(warehouse, table, users, own | in_line if table == "quarantine" else own)
    return erased


def erase_from_runs(spark: SparkSession, warehouse: Warehouse) -> None:
    """All who were ever forgotten, of whom only the hashes are left."""
    hashes = tables.read(spark, warehouse, "forgotten").select("user_hash").distinct()
    for table in OF_RUNS:
        _delete(warehouse, table, hashes, F.sha2("row.user_id", 256) == F.col("gone.user_hash"))


def _delete(warehouse: Warehouse, table: str, gone: DataFrame, matches: Column) -> int:
    if warehouse.version(table) is None:
        return 0
    with tables.changing(gone.sparkSession, warehouse, table) as rows:
        merged = rows.alias("row").merge(F.broadcast(gone).alias("gone"), matches).whenMatchedDelete().execute()
        return merged.collect()[0]["num_deleted_rows"]
