"""The figures of a night's logged impressions, arranged as tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fairrec.report.record import ServedRow

MAX_SEGMENTS = 12  # the table `metrics` has all


@dataclass
class ServedTable:
    """A row for each metric, and a column for each segment."""

    rows: dict[str, dict[str | None, ServedRow]] = field(default_factory=dict)

    @property
    def _segments(self) -> list[str | None]:
        return list(dict.fromkeys(segment for row in self.rows.values() for segment in row))

    @property
    def segments(self) -> list[str | None]:
        return self._segments[:MAX_SEGMENTS]

    @property
    def more(self) -> int:
        return len(self._segments) - len(self.segments)


def served_tables(rows: Sequence[ServedRow]) -> dict[str | None, ServedTable]:
    """By attribute."""
    tables: dict[str | None, ServedTable] = {}
    for row in rows:
        table = tables.setdefault(row["attribute"], ServedTable())
        table.rows.setdefault(row["metric"], {})[row["segment"]] = row
    return tables
