"""A file of ids, one a line."""

import csv
from pathlib import Path

from fairrec.io.readers.values import PADDING
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError

REMEDY = "Give UTF-8 text with one id a line, and put an id that holds a comma in double quotes."


def read_ids(path: Path) -> list[str]:
    """Quotes and empty cells are a spreadsheet's. An error names no id, as the ids may be ones to forget."""
    try:
        with accessing(path):
            lines = [line.rstrip(";") for line in path.read_text("utf-8-sig").splitlines()]
        rows = [[cell.strip(PADDING) for cell in row if cell.strip(PADDING)] for row in csv.reader(lines, strict=True)]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}. {REMEDY}") from None
    for number, cells in enumerate(rows, 1):
        if len(cells) > 1:
            raise InputError(f"{path}, line {number}: it has {len(cells)} cells. {REMEDY}")
    return [cells[0] for cells in rows if cells]
