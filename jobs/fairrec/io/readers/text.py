"""Text formats as streams of all-string batches. DuckDB finds the dialect; no value is given a type here."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from upath import UPath

from fairrec.io.columns import find_columns, fold
from fairrec.io.read_options import Format, ReadOptions
from fairrec.io.readers.decoding import decoded, plain_copy
from fairrec.io.readers.dense import read_matrix, read_one_hot
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError

MALFORMED = "_malformed"  # the text of a line that is no row of its file; the other columns are then null
_DIALECT = (
    "If the header or the columns were misjudged, look for a stray quotation mark, "
    "or set `skip`, `header`, `delimiter`, `quote` or `encoding`."
)
_BATCH_ROWS = 250_000
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",  # the rows stream, and what DuckDB spilled would outlive a process that is killed
}


@contextmanager
def open_text(
    path: UPath, format: Format, options: ReadOptions, required: Sequence[str], optional: Sequence[str] | None
) -> Iterator[pa.RecordBatchReader]:
    """The columns asked for and `MALFORMED`. Cells are trimmed, blank ones are null, and blank rows are left out."""
    with plain_copy(path, options.encoding) as plain:
        try:
            with accessing(path), duckdb.connect(config=_SETTINGS) as db:
                if format == "csv" and options.skip is None and not (options.header or options.header_file):
                    options = options.model_copy(update={"skip": _lines_above(plain, required)})
                found = _VIEWS[format](db, plain, path, options)
                places = find_columns(path, found, required, optional, _DIALECT if format == "csv" else "")
                schema = pa.schema([(name, pa.string()) for name in (*places, MALFORMED)])
                batches = chain(_rows(db, list(places.values()), len(found)), _rejects(db, path, len(places)))
                named = (pa.record_batch(batch.columns, schema=schema) for batch in batches)
                yield pa.RecordBatchReader.from_batches(schema, named)
        except (duckdb.Error, ValueError) as error:
            if isinstance(error, InputError):
                raise
            cause = str(error).replace(str(plain), str(path)).split("\n")[0]
            raise InputError(f"{path} cannot be read as {format}: {cause} {_DIALECT}") from error


def _lines_above(plain: Path, required: Sequence[str]) -> int | None:
    """The header is the first line that names the required columns. DuckDB alone takes a title for it."""
    with plain.open(encoding="utf-8") as text:
        top = [fold(line) for line in islice(text, 20)]
    words = [re.compile(rf"(?<![a-z0-9]){re.escape(fold(name))}(?![a-z0-9])") for name in required]
    return next((place for place, line in enumerate(top) if words and all(word.search(line) for word in words)), None)


# Each of these makes the view `cells`, with the columns c0, c1, … and `malformed`, and returns the columns' names.


def _csv(db: duckdb.DuckDBPyConnection, plain: Path, path: UPath, options: ReadOptions) -> list[str]:
    names = _given_header(options)
    dialect: dict[str, Any] = {"delimiter": options.delimiter, "quotechar": options.quote, "skiprows": options.skip}
    rows = db.read_csv(str(plain), header=False, all_varchar=True, comment="", store_rejects=True, **dialect)
    if names and len(names) != len(rows.columns):
        raise InputError(f"{path} has {len(rows.columns)} columns, but `header` names {len(names)}. {_DIALECT}")
    if not names:  # read as a row, because DuckDB would rename a repeated name out of sight
        names = [name or "" for first in rows.limit(1).fetchall() for name in first]
        rows.create_view("with_header")
        rows = db.sql("FROM with_header OFFSET 1")
    _number_columns(db, rows)
    return names


def _jsonl(db: duckdb.DuckDBPyConnection, plain: Path, path: UPath, options: ReadOptions) -> list[str]:
    # Read as whole lines, because DuckDB's JSON reader can skip a broken line but cannot hand it over.
    whole_lines: dict[str, Any] = {"delimiter": "\x1f", "quotechar": "", "escapechar": "", "auto_detect": False}
    lines = db.read_csv(str(plain), columns={"line": "VARCHAR"}, header=False, skiprows=options.skip, **whole_lines)
    rows = lines.filter("trim(line) <> ''").select("line, CASE WHEN ltrim(line) ^@ '{' THEN try(line::JSON) END AS row")
    names = sorted(name for (name,) in rows.select("unnest(json_keys(row))").distinct().fetchall())
    pointers = duckdb.ConstantExpression(["/" + name.replace("~", "~0").replace("/", "~1") for name in names] or ["/"])
    values = duckdb.FunctionExpression("json_extract_string", duckdb.ColumnExpression("row"), pointers)
    cells = [f"cell[{place + 1}] AS c{place}" for place in range(len(names))]
    extracted = rows.select(duckdb.StarExpression(), values.alias("cell"))
    extracted.select(", ".join([*cells, "CASE WHEN row IS NULL THEN line END AS malformed"])).create_view("cells")
    return names


def _dense(db: duckdb.DuckDBPyConnection, plain: Path, path: UPath, options: ReadOptions) -> list[str]:
    table = read_matrix(plain) if options.format == "matrix" else read_one_hot(plain, path, _given_header(options))
    _number_columns(db, db.from_arrow(table))
    return table.column_names


_VIEWS = {"csv": _csv, "jsonl": _jsonl, "matrix": _dense, "one_hot": _dense}


def _given_header(options: ReadOptions) -> list[str]:
    if options.header_file is None:
        return list(options.header or ())
    return "".join(decoded(UPath(options.header_file), options.encoding)).strip().splitlines()


def _number_columns(db: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> None:
    """By place, so that no name from a file or a config enters a query."""
    cells = [f"#{place + 1}::VARCHAR AS c{place}" for place in range(len(rows.columns))]
    rows.select(", ".join([*cells, "NULL::VARCHAR AS malformed"])).create_view("cells")


def _rows(db: duckdb.DuckDBPyConnection, places: list[int], width: int) -> Iterator[pa.RecordBatch]:
    cells = [f"nullif(trim(c{place}), '')" for place in range(width)]
    wanted = ", ".join([*(cells[place] for place in places), "malformed"])
    filled = f"coalesce({', '.join([*cells, 'malformed'])}) IS NOT NULL"
    yield from db.sql(f"SELECT {wanted} FROM cells WHERE {filled}").to_arrow_reader(_BATCH_ROWS)


def _rejects(db: duckdb.DuckDBPyConnection, path: UPath, width: int) -> Iterator[pa.RecordBatch]:
    """The lines that DuckDB set aside while the rows were read."""
    if not db.sql("FROM duckdb_tables() WHERE table_name = 'reject_errors'").fetchall():
        return
    # An open quote takes in the lines below it. DuckDB reports one reject for them all, at times with a wrong text.
    misquoted = "FROM reject_errors WHERE error_type NOT IN ('MISSING COLUMNS', 'TOO MANY COLUMNS')"
    for line, cause in db.sql(f"SELECT line, error_message {misquoted} ORDER BY line, error_type LIMIT 1").fetchall():
        raise InputError(
            f"{path}, line {line:,}: {cause} Mend or remove the line. "
            'If quotation marks are ordinary characters in this file, set `quote: ""`.'
        )
    lines = "SELECT DISTINCT line, trim(csv_line, chr(10) || ' ') AS text FROM reject_errors"
    rejected = f"SELECT {'NULL::VARCHAR, ' * width} text FROM ({lines}) WHERE text <> '' ORDER BY line"
    yield from db.sql(rejected).to_arrow_reader(_BATCH_ROWS)
