"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import fields

from fairrec_core.evidence import MetricRow

FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def render_metrics(rows: Iterable[MetricRow]) -> str:
    columns = [column.name for column in fields(MetricRow)]
    return to_csv(columns, ([getattr(row, column) for column in columns] for row in rows))


def to_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    r"""Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are left alone.

    >>> to_csv(["item", "lift"], [["=1+1", -0.5]])
    '"item","lift"\r\n"\'=1+1",-0.5\r\n'
    """
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell) for cell in row] for row in (header, *rows))
    return text.getvalue()


def as_typed(cell: str) -> str:
    """The text without the apostrophe that `to_csv` gave it."""
    return cell[1:] if _inert(cell[1:]) == cell else cell


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
