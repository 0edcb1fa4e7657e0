"""One table, whatever its format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from fairrec.io.columns import find_columns
from fairrec.io.files import delta_dataset, exists, fetched, is_dir, parquet_dataset, reaching
from fairrec.io.read_options import Format, ReadOptions
from fairrec.io.readers.text import MALFORMED, open_text
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError

_SUFFIXES: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}


def format_of(path: UPath, options: ReadOptions) -> Format:
    """The format that is set, or else that of the name. A folder is Delta or Parquet, and any other file CSV."""
    if options.format:
        return options.format
    if named := [_SUFFIXES[suffix.lower()] for suffix in path.suffixes[-2:] if suffix.lower() in _SUFFIXES]:
        return named[-1]
    if is_dir(path):
        return "delta" if exists(path / "_delta_log") else "parquet"
    return "csv"


@contextmanager
def reading(path: UPath, format: Format) -> Iterator[None]:
    """Reports a failure of the Parquet or Delta library as bad input, unless it is the store that failed."""
    from deltalake.exceptions import DeltaError

    try:
        with accessing(path):
            yield
    except (pa.ArrowException, DeltaError, OSError) as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(f"{path} cannot be read as {format}: {cause} Replace it, or set `format`.") from error


def read_table(
    path: str | PathLike[str] | UPath,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
    *,
    required: Sequence[str] = (),
    optional: Sequence[str] | None = (),
) -> pa.Table:
    """A user's table, with its columns spelled as they were asked for. One without rows is refused.

    A text format gives strings, null where a cell is blank; Parquet and Delta keep their types. `as_text`,
    `as_numbers` and the like take either.

    Args:
        path: A file, or a folder of Parquet or Delta, on this machine or at a URL.
        options: What its name and its content leave open.
        required: The columns that it must have.
        optional: Those that are read if it has them. With None, or with no column named at all, every other
            column comes too, its name in lower case.
    """
    path = UPath(path)
    with reaching(str(path)):
        if not exists(path):
            remedy = "Name the folder, without a wildcard" if "*" in str(path) else "Check the path"
            raise InputError(f"{path} does not exist. {remedy}.")
    optional = optional if required or optional else None
    format = format_of(path, options)
    if format in ("parquet", "delta"):
        table = _read_typed(path, format, required, optional)
    elif is_dir(path):
        raise InputError(f"{path} is a folder, and only Parquet and Delta are read from one. Name one {format} file.")
    else:
        with open_text(path, format, options, required, optional) as batches:
            table = batches.read_all()
        if malformed := table[MALFORMED].drop_null():
            raise InputError(
                f"{path}: {len(malformed):,} line(s) do not fit the rest of the file, such as "
                f"{malformed[0].as_py()[:200]!r}. Mend them, or set `format`, `delimiter`, `quote` or `skip`."
            )
        table = table.drop_columns(MALFORMED)
    if not table.num_rows:
        raise InputError(f"{path} has no rows. Check the job that wrote it.")
    return table


def _read_typed(path: UPath, format: Format, required: Sequence[str], optional: Sequence[str] | None) -> pa.Table:
    from deltalake import DeltaTable

    with reading(path, format):
        dataset = delta_dataset(DeltaTable(str(path)), path) if format == "delta" else parquet_dataset(path)
        found = dataset.schema.names
        places = find_columns(path, found, required, optional)
        if format == "parquet" and path.protocol:
            dataset = fetched(dataset, path)
        return dataset.to_table(columns={name: pc.field(found[place]) for name, place in places.items()})
