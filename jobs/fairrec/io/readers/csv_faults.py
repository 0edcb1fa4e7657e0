"""What a CSV parser would accept and misread, and the true cause where it gives a wrong one."""

import csv
import mmap
import re
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

from upath import UPath

from fairrec.io.read_options import ReadOptions
from fairrec_core.errors import InputError

NO_QUOTES = 'If quotation marks are ordinary characters in this file, set `quote: ""`.'
_DELIMITERS = ",;\t|"
_LONGEST_LINE = 2_000_000  # DuckDB's limit
_TOTALS = re.compile(rb'[,;\t| ]*"?((grand )?totals?|sum):?"?[,;\t|][-\d.,;\t|%" ]*', re.IGNORECASE)


def holds(plain: Path, text: str) -> bool:
    with plain.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


def cut_totals(plain: Path, real_ids: Collection[str]) -> None:
    """Removes a last row that has only the word Total and numbers, unless the row above shows it to be an id."""
    with plain.open("r+b") as file:
        start = file.seek(max(0, plain.stat().st_size - 65_536))
        above, _, last = file.read().rstrip(b"\n,;\t ").rpartition(b"\n")
        totals = _TOTALS.fullmatch(last + b",")
        if not above or not totals or totals[1].decode() in real_ids:
            return
        if not above.rpartition(b"\n")[2].lstrip(b'",;\t| ').startswith(totals[1]):
            file.truncate(start + len(above) + 1)


def require_one_delimiter(plain: Path, path: UPath, options: ReadOptions) -> None:
    """For a file without a header, in which nothing shows that it was split at the wrong character."""
    with plain.open(encoding="utf-8") as text:
        top = [line for line in islice(text, options.skip or 0, (options.skip or 0) + 20) if line.strip()]
    possible = [mark for mark in _DELIMITERS if all(mark in line for line in top)]
    if top and len(possible) > 1:
        raise InputError(f"{path} has no header, and could be split at any of {possible}. To choose, set `delimiter`.")


def are_rows(lines: list[str], width: int, marks: Iterable[str] = _DELIMITERS) -> bool:
    lines = [line for line in lines if line]
    return width > 1 and any({line.count(mark) for line in lines} == {width - 1} for mark in marks)


def refuse_swallowed_rows(path: UPath, rows: Iterable[list[str]], options: ReadOptions) -> None:
    """Two stray quotation marks make one cell of all lines between them. Each of those lines then looks like a row."""
    for cells in rows:
        for mark in [options.delimiter] if options.delimiter else _DELIMITERS:
            lines = [line for line in mark.join(cells).split("\n") if line]
            if len(lines) > 1 and are_rows(lines, len(cells), [mark]):
                raise InputError(
                    f"{path}: a quotation takes in {len(lines):,} lines that look like rows, from {lines[0][:80]!r} "
                    f"on. {NO_QUOTES} If the cell is meant, set `quote` to the mark."
                )


def explain(plain: Path, path: UPath, options: ReadOptions) -> None:
    """After a failure. DuckDB passes over a dialect that one line breaks, and then seems to miss the columns."""
    with plain.open(encoding="utf-8") as text:
        lines = list(islice(text, options.skip or 0, 50_000))
    first = (options.skip or 0) + 1
    for number, line in enumerate(lines, first):
        if len(line) > _LONGEST_LINE:
            raise InputError(f"{path}, line {number:,}: it is longer than 2 MB. Shorten it, or store it as Parquet.")
    delimiter = options.delimiter or max(_DELIMITERS, key="".join(lines[:1]).count)
    if len(delimiter) > 1 or not options.quote or delimiter == options.quote:
        return
    reader = csv.reader(lines, delimiter=delimiter, quotechar=options.quote, strict=True)
    widths = []
    ended = 0
    try:
        for row in reader:
            widths += [len(row)] if row else []
            ended = reader.line_num
    except csv.Error:
        if options.quote in lines[ended] and f"\\{options.quote}" not in lines[ended]:
            raise InputError(
                f"{path}, line {first + ended:,}: an unterminated quote, or one that ends before its cell does. "
                f"Mend or remove the line. {NO_QUOTES}"
            ) from None
    if len(widths) > 1 and set(widths[1:]) == {widths[0] + 1} and not (options.header or options.header_file):
        raise InputError(
            f"{path}: the header has one name fewer than the rows have cells, as R leaves it above row names. "
            f"Write it with row.names = FALSE, or set `skip: {first}` and give all the names in `header`."
        )
