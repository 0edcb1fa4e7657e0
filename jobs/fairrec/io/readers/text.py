"""Text formats as streams of all-string batches. DuckDB finds the dialect; no value is given a type here."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import chain, islice
from operator import and_
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from upath import UPath

from fairrec.io.columns import fold
from fairrec.io.duck import quiet_duckdb
from fairrec.io.layout import Partition
from fairrec.io.locations import to_path
from fairrec.io.read_options import Format, ReadOptions
from fairrec.io.readers import csv_faults
from fairrec.io.readers.decoding import decoded, plain_copy
from fairrec.io.readers.dense import read_matrix, read_one_hot
from fairrec.io.readers.selection import MALFORMED, Selection
from fairrec.io.readers.workbooks import TITLE_ROWS, sheet_as_csv
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError

_DIALECT = (
    "If the header or the columns were misjudged, look for a stray quotation mark, "
    "or set `skip`, `header`, `delimiter`, `quote` or `encoding`."
)
_BATCH_ROWS = 250_000


@contextmanager
def open_text(
    path: UPath,
    format: Format,
    options: ReadOptions,
    required: Sequence[str],
    optional: Sequence[str] | None,
    partition: Partition,
) -> Iterator[pa.RecordBatchReader]:
    """The columns asked for and `MALFORMED`. Cells are trimmed, blank ones are null, and blank rows are left out."""
    own = [options.explode] if options.explode else [name for name in required if name not in partition]
    chunks = sheet_as_csv(path, options, own) if format == "xlsx" else decoded(path, options.encoding)
    if format == "xlsx":
        format = "csv"
        options = options.model_copy(update={"delimiter": ",", "quote": '"'})
    hint = _DIALECT if format == "csv" else ""
    with plain_copy(path, chunks) as plain:
        selection = None
        try:
            with accessing(path), quiet_duckdb() as db:
                if format == "csv" and options.skip is None and not (options.header or options.header_file):
                    options = options.model_copy(update={"skip": _lines_above(plain, own)})
                found = _VIEWS[format](db, plain, path, options)
                selection = Selection(
                    path, found, required, optional, explode=options.explode, partition=partition, hint=hint
                )
                yield _selected(db, path, selection, len(found))
        except (duckdb.Error, ValueError) as error:
            if format == "csv" and selection is None:
                csv_faults.explain(plain, path, options)
            if isinstance(error, InputError):
                raise
            cause = str(error).replace(str(plain), str(path)).split("\n")[0]
            raise InputError(
                f"{path} cannot be read as {format}: {cause} {hint or 'Mend it, or set `format`.'}"
            ) from error


def _selected(db: duckdb.DuckDBPyConnection, path: UPath, selection: Selection, width: int) -> pa.RecordBatchReader:
    stored = pa.schema([(name, pa.string()) for name in (*map(str, selection.places), MALFORMED)])
    schema = pa.schema([(name, pa.string()) for name in selection.apply(stored.empty_table()).column_names])
    batches = chain(_rows(db, selection.places, width), _rejects(db, path, len(selection.places), width))
    tables = (selection.apply(pa.table(batch.columns, schema=stored)).cast(schema) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, chain.from_iterable(table.to_batches() for table in tables))


def _lines_above(plain: Path, required: Sequence[str]) -> int | None:
    """The header is the first line that names the required columns. DuckDB alone takes a title for it."""
    with plain.open(encoding="utf-8") as text:
        top = [fold(line) for line in islice(text, TITLE_ROWS)]
    words = [re.compile(rf"(?<![a-z0-9]){re.escape(fold(name))}(?![a-z0-9])") for name in required]
    return next((place for place, line in enumerate(top) if words and all(word.search(line) for word in words)), None)


# Each of these makes the view `cells`, with the columns c0, c1, … and `malformed`, and returns the columns' names.


def _csv(db: duckdb.DuckDBPyConnection, plain: Path, path: UPath, options: ReadOptions) -> list[str]:
    names = _given_header(options)
    dialect: dict[str, Any] = {"delimiter": options.delimiter, "quotechar": options.quote, "skiprows": options.skip}
    if names and options.delimiter is None:
        csv_faults.require_one_delimiter(plain, path, options)
    csv_faults.cut_totals(plain, options.real_ids)
    is_quoted = bool(options.quote) and csv_faults.holds(plain, options.quote)
    if is_quoted and csv_faults.holds(plain, f"\\{options.quote}"):  # Spark's escape, which may first occur far down
        dialect["sample_size"] = -1
    rows = db.read_csv(str(plain), header=False, all_varchar=True, comment="", store_rejects=True, **dialect)
    if names and len(names) != len(rows.columns):
        raise InputError(f"{path} has {len(rows.columns)} columns, but `header` names {len(names)}. {_DIALECT}")
    if not names:  # read as a row, because DuckDB would rename a repeated name out of sight
        names = [name or "" for first in rows.limit(1).fetchall() for name in first]
        rows.create_view("with_header")
        rows = db.sql("FROM with_header OFFSET 1")
        if not rows.limit(1).fetchall():
            csv_faults.explain(plain, path, options)
    _number_columns(db, rows, header=names)
    if is_quoted and "quote" not in options.model_fields_set:
        cells = ", ".join(f"coalesce(c{place}, '')" for place in range(len(names)))
        several_lines = db.sql(f"SELECT [{cells}] FROM cells WHERE contains(concat({cells}), chr(10))")
        for batch in several_lines.to_arrow_reader(_BATCH_ROWS):
            csv_faults.refuse_swallowed_rows(path, batch[0].to_pylist(), options)
    return names


def _jsonl(db: duckdb.DuckDBPyConnection, plain: Path, path: UPath, options: ReadOptions) -> list[str]:
    lines = _json_lines(db, plain, options)
    rows = lines.filter("trim(line) <> ''").select("line, CASE WHEN ltrim(line) ^@ '{' THEN try(line::JSON) END AS row")
    names = sorted(name for (name,) in rows.select("unnest(json_keys(row))").distinct().fetchall())
    if not names and (broken := rows.filter("row IS NULL").select("line").limit(1).fetchall()):
        raise InputError(
            f"{path} is neither JSON Lines nor one array of objects: it has the line {broken[0][0][:80]!r}. Mend it."
        )
    pointers = duckdb.ConstantExpression(["/" + name.replace("~", "~0").replace("/", "~1") for name in names] or ["/"])
    values = duckdb.FunctionExpression("json_extract_string", duckdb.ColumnExpression("row"), pointers)
    cells = [f"cell[{place + 1}] AS c{place}" for place in range(len(names))]
    extracted = rows.select(duckdb.StarExpression(), values.alias("cell"))
    extracted.select(", ".join([*cells, "CASE WHEN row IS NULL THEN line END AS malformed"])).create_view("cells")
    return names


def _json_lines(db: duckdb.DuckDBPyConnection, plain: Path, options: ReadOptions) -> duckdb.DuckDBPyRelation:
    """The elements of one array, or else whole lines: DuckDB's JSON reader cannot hand over a broken one."""
    with plain.open(encoding="utf-8") as text:
        if text.read(4096).lstrip().startswith("["):
            name = duckdb.ConstantExpression(str(plain))
            return db.sql(f"SELECT json::VARCHAR AS line FROM read_json_objects({name}, format = 'array')")
    whole_lines: dict[str, Any] = {"delimiter": "\x1f", "quotechar": "", "escapechar": "", "auto_detect": False}
    return db.read_csv(str(plain), columns={"line": "VARCHAR"}, header=False, skiprows=options.skip, **whole_lines)


def _dense(db: duckdb.DuckDBPyConnection, plain: Path, path: UPath, options: ReadOptions) -> list[str]:
    table = read_matrix(plain) if options.format == "matrix" else read_one_hot(plain, path, _given_header(options))
    _number_columns(db, db.from_arrow(table))
    return table.column_names


_VIEWS = {"csv": _csv, "jsonl": _jsonl, "matrix": _dense, "one_hot": _dense}


def _given_header(options: ReadOptions) -> list[str]:
    if options.header_file is None:
        return list(options.header or ())
    return "".join(decoded(to_path(options.header_file), options.encoding)).strip().splitlines()


def _number_columns(db: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation, header: Sequence[str] = ()) -> None:
    """By place, so that no name from a file or a config enters a query. A row that repeats the header is left out."""
    cells = [f"#{place + 1}::VARCHAR AS c{place}" for place in range(len(rows.columns))]
    rows = rows.select(", ".join([*cells, "NULL::VARCHAR AS malformed"]))
    if header:  # the first cell of a joined shard may have a byte-order mark, and then keeps its quotes
        texts = [f"coalesce(c{place}, '')" for place in range(len(header))]
        texts[0] = f"replace(replace({texts[0]}, chr(65279), ''), chr(34), '')"
        pairs = zip(texts, header, strict=True)
        is_header = reduce(and_, (duckdb.SQLExpression(text) == duckdb.ConstantExpression(n) for text, n in pairs))
        rows = rows.filter(~is_header)
    rows.create_view("cells")


def _rows(db: duckdb.DuckDBPyConnection, places: list[int], width: int) -> Iterator[pa.RecordBatch]:
    cells = [f"nullif(trim(c{place}), '')" for place in range(width)]
    wanted = ", ".join([*(cells[place] for place in places), "malformed"])
    filled = f"coalesce({', '.join([*cells, 'malformed'])}) IS NOT NULL"
    yield from db.sql(f"SELECT {wanted} FROM cells WHERE {filled}").to_arrow_reader(_BATCH_ROWS)


def _rejects(db: duckdb.DuckDBPyConnection, path: UPath, wanted: int, width: int) -> Iterator[pa.RecordBatch]:
    """The lines that DuckDB set aside while the rows were read."""
    if not db.sql("FROM duckdb_tables() WHERE table_name = 'reject_errors'").fetchall():
        return
    # An open quote takes in the lines below it. DuckDB reports one reject for them all, at times with a wrong text.
    misquoted = "FROM reject_errors WHERE error_type NOT IN ('MISSING COLUMNS', 'TOO MANY COLUMNS')"
    for line, cause in db.sql(f"SELECT line, error_message {misquoted} ORDER BY line, error_type LIMIT 1").fetchall():
        raise InputError(f"{path}, line {line:,}: {cause} Mend or remove the line. {csv_faults.NO_QUOTES}")
    lines = "SELECT DISTINCT line, trim(csv_line, chr(10) || ' ') AS text FROM reject_errors"
    for line, text in db.sql(f"FROM ({lines}) WHERE contains(text, chr(10)) ORDER BY line").fetchall():
        if csv_faults.are_rows(text.split("\n")[1:-1], width):
            raise InputError(f"{path}, line {line:,}: a quotation takes in the rows below it. {csv_faults.NO_QUOTES}")
    rejected = f"SELECT {'NULL::VARCHAR, ' * wanted} text FROM ({lines}) WHERE text <> '' ORDER BY line"
    yield from db.sql(rejected).to_arrow_reader(_BATCH_ROWS)
