"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from fairrec_core.evidence import MetricRow

FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def render_metrics(rows: Iterable[MetricRow]) -> str:
    """The text of metrics.csv."""
    return render_table([column.name for column in fields(MetricRow)], map(vars, rows))


def render_table(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """A value that a row lacks is left empty."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def as_typed(cell: str) -> str:
    """The text without the apostrophe that `render_metrics` gave it."""
    return cell[1:] if _inert(cell[1:]) == cell else cell


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are left alone.

    >>> _inert("=1+1"), _inert(-0.5)
    ("'=1+1", -0.5)
    """
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
