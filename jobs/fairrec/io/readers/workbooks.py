"""A sheet as CSV, so that its titles, blank rows and totals are dealt with as any CSV file's are."""

import csv
import io
from collections.abc import Iterator, Sequence

from upath import UPath

from fairrec.io.columns import fold
from fairrec.io.read_options import ReadOptions
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError

TITLE_ROWS = 20  # the header is looked for among so many
_EXACT = 1e15  # a workbook keeps 15 digits


def sheet_as_csv(path: UPath, options: ReadOptions, required: Sequence[str]) -> Iterator[str]:
    """Of several sheets, it is the one whose header names the `required` columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with accessing(path):
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        sheets = {name: workbook.get_sheet_by_name(name).to_python() for name in workbook.sheet_names}
    except (CalamineError, OSError) as error:
        raise InputError(f"{path} cannot be read as xlsx: {error}. Replace it, or set `format`.") from error
    filled = [name for name, rows in sheets.items() if rows]
    chosen = [name for name in filled if options.sheet in (None, name)]
    if len(chosen) > 1:
        chosen = [name for name in chosen if any(_names_all(row, required) for row in sheets[name][:TITLE_ROWS])]
    if len(chosen) != 1:
        raise InputError(f"{path} has rows in the sheets {filled}. Name one of them: set `sheet`.")
    text = io.StringIO()
    rows = ([_text(cell, options.decimal) for cell in row] for row in sheets[chosen[0]])
    csv.writer(text, lineterminator="\n").writerows(rows)
    yield text.getvalue()


def _names_all(row: Sequence[object], names: Sequence[str]) -> bool:
    return set(map(fold, names)) <= {fold(str(cell)) for cell in row}


def _text(cell: object, decimal: str) -> object:
    if not isinstance(cell, float):
        return cell
    if abs(cell) >= _EXACT:
        return f"{cell:.5E}".replace(".", decimal)  # as it is shown, which no id may be
    return int(cell) if cell.is_integer() else str(cell).replace(".", decimal)
