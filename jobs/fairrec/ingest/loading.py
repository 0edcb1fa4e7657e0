"""A source's files as DataFrames. Text passes through all-string Parquet; Spark reads Parquet and Delta itself."""

from collections import defaultdict
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from upath import UPath

from fairrec.config.sources import Source
from fairrec.ingest.cells import Cell
from fairrec.ingest.discovery import Feed
from fairrec.ingest.listing import scheme_of
from fairrec.ingest.records import File
from fairrec.io.columns import find_columns
from fairrec.io.read_options import Format
from fairrec.io.readers.tables import format_of, reading
from fairrec.io.readers.text import MALFORMED, open_text
from fairrec_core.errors import InputError


@dataclass(frozen=True)
class Part:
    """Files of one source that have the same columns."""

    feed: Feed
    files: list[File]
    frame: DataFrame  # has `file`, `MALFORMED` and what the cells refer to
    cells: dict[str, list[Cell]]  # by our names
    is_text: bool


def load(spark: SparkSession, feed: Feed, staging: UPath) -> list[Part]:
    mapping = feed.source.mapping
    alike: dict[tuple, list[File]] = defaultdict(list)
    for file in feed.files:
        format: Format = "delta" if file.table else format_of(UPath(file.path), feed.source)
        if format == "delta" and not file.table:
            raise InputError(f"{file.path} is a file, but `format` is delta. Give the table's folder.")
        if format == "delta":
            alike[format, file.table].append(file)
        elif format == "parquet":
            with reading(UPath(file.path), format), UPath(file.path).open("rb") as stream:
                alike[format, pq.read_schema(stream).remove_metadata()].append(file)
        else:
            alike["text", _stage(file, format, feed.source, staging)].append(file)

    parts = []
    for (origin, layout), files in alike.items():
        path = UPath(files[0].table or files[0].path)
        try:
            frame, names = _read(spark, origin, layout, files, staging)
        except AnalysisException as error:
            cause = str(error).split("\n")[0]
            raise InputError(
                f"Spark cannot read {path}: {cause}. If Spark lacks a column's type, store that as text, or drop it."
            ) from error
        if origin == "text":  # staging has found the columns already
            places = {name: place for place, name in enumerate(names)}
        else:
            places = find_columns(path, names, mapping.required, mapping.optional)
        columns = {theirs: _cell(theirs, frame.schema[place], layout, place) for theirs, place in places.items()}
        cells = {ours: [columns[name] for name in theirs] for ours, theirs in mapping.among(columns).items()}
        read = [replace(file, columns=tuple(cells)) for file in files]
        parts.append(Part(feed, read, frame, cells, is_text=origin == "text"))
    return parts


def _stage(file: File, format: Format, source: Source, staging: UPath) -> tuple[str, ...]:
    """Streams one file to Parquet, and returns the names of the columns that it holds."""
    staging.mkdir(parents=True, exist_ok=True)
    with open_text(UPath(file.path), format, source, source.mapping.required, source.mapping.optional) as batches:
        names = tuple(batches.schema.names[:-1])
        schema = pa.schema((name, pa.string()) for name in _numbered(len(names), MALFORMED, "file"))
        with (staging / f"{file.id}.parquet").open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
            for batch in batches:
                writer.write_batch(pa.record_batch([*batch.columns, pa.repeat(file.path, len(batch))], schema=schema))
    return names


def _numbered(count: int, *others: str) -> list[str]:
    """Columns go by their place, so that no name from a file is ever parsed as SQL."""
    return [*(f"c{place}" for place in range(count)), *others]


def _read(
    spark: SparkSession, origin: str, layout: object, files: list[File], staging: UPath
) -> tuple[DataFrame, list[str]]:
    reader = spark.read.option("__globPaths__", False)  # these are names, even where they hold * or [
    if isinstance(layout, tuple):
        schema = ", ".join(f"{name} string" for name in _numbered(len(layout), MALFORMED, "file"))
        staged = [str(staging / f"{file.id}.parquet") for file in files]
        return reader.schema(schema).parquet(*staged), list(layout)
    if origin == "delta":
        frame = spark.read.format("delta").option("versionAsOf", files[0].version).load(str(layout))
    else:
        frame = reader.parquet(*(file.path for file in files))
    names = frame.columns
    frame = frame.select("*", F.lit(None).cast("string"), _path_like(files[0].path))
    frame = frame.toDF(*_numbered(len(names), MALFORMED, "file"))
    return frame.where(F.col("file").isin([file.path for file in files])) if origin == "delta" else frame, names


def _path_like(example: str) -> Column:
    """Each row's file, spelled as we spell `example`. Spark gives a percent-encoded URI in Hadoop's scheme."""
    decoded = F.url_decode(F.replace(F.col("_metadata.file_path"), F.lit("+"), F.lit("%2B")))
    return F.concat(F.lit(scheme_of(example) or "/"), F.regexp_replace(decoded, r"^[a-z0-9]+:/*", ""))


def _cell(name: str, field: T.StructField, layout: object, place: int) -> Cell:
    column = F.col(field.name)
    stored = layout.field(place).type if isinstance(layout, pa.Schema) else pa.null()
    if not (pa.types.is_timestamp(stored) and isinstance(field.dataType, T.LongType)):
        return Cell(name, column, field.dataType)
    # Nanoseconds, which pandas writes and Spark hands over as a plain count.
    instant = F.timestamp_micros(F.call_function("div", column, F.lit(1000)))
    return Cell(name, instant if stored.tz else F.to_utc_timestamp(instant, F.current_timezone()), T.TimestampType())
