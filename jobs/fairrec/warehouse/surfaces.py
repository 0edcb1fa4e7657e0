"""What a name reads of the tables that all names share, through delta-rs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from fairrec.config.sources import Sources
from fairrec.config.surface import Surface, quoted
from fairrec.io.read_options import Condition
from fairrec.io.readers.conditions import spellings
from fairrec.warehouse.store import Warehouse
from fairrec_core.errors import InputError

_SHOWN_VALUES = 20
_ANY = ds.scalar(True)


@dataclass(frozen=True)
class Events:
    """The events of a surface, or with none all of them. Without a `version`, those of the latest."""

    warehouse: Warehouse
    surface: Surface | None
    version: int | None = None

    def __str__(self) -> str:
        return f"{self.warehouse} (where {self.surface})" if self.surface else str(self.warehouse)

    def batches(self, columns: Sequence[str], where: ds.Expression = _ANY) -> Iterator[pa.RecordBatch]:
        if self._all is not None:
            yield from self._all.to_batches(columns=list(columns), filter=self._own & where)

    def count(self, where: ds.Expression = _ANY) -> int:
        return 0 if self._all is None else self._all.count_rows(filter=self._own & where)

    def days(self) -> list[date]:
        """Oldest first. Logs without times have none."""
        days = self.warehouse.event_days(self.version)
        return [day for day in days if self.has(ds.field("day") == day)] if self.surface else days

    def is_empty(self) -> bool:
        return not self.has(_ANY)

    def require_some(self) -> None:
        if self.surface and self.is_empty():
            found = " ".join(self.describe_values(name) for name in self.surface.where)
            raise InputError(
                f"{self.warehouse} has no event where {self.surface}. {found} Mend `surface.where`, or wait for logs."
            )

    def describe_values(self, attribute: str) -> str:
        """A sentence about all events, and not only the surface's."""
        counts = self._values(attribute)
        shown = ", ".join(f"{quoted(value)} ({events:,})" for value, events in counts.most_common(_SHOWN_VALUES))
        more = f", and {len(counts) - _SHOWN_VALUES:,} more" if len(counts) > _SHOWN_VALUES else ""
        return f"The values of {attribute}, with their events, are {shown}{more}."

    def _values(self, attribute: str) -> Counter[str | None]:
        counts: Counter[str | None] = Counter()
        if self._all is not None:
            for batch in self._all.to_batches(columns={"value": _column(self._all.schema, attribute)}):
                counts.update({one["values"]: one["counts"] for one in batch["value"].value_counts().to_pylist()})
        return counts

    def has(self, where: ds.Expression) -> bool:
        return any(batch.num_rows for batch in self.batches(["day"], where))

    @cached_property
    def _all(self) -> ds.Dataset | None:
        table = self.warehouse.table("events", self.version)
        return None if table is None else self.warehouse.dataset("events", table)

    @cached_property
    def _own(self) -> ds.Expression:
        assert self._all is not None
        return _fits(self._all.schema, self.surface.where if self.surface else {})


def shows_what_was_served(sources: Sources, events: Events, where: ds.Expression) -> bool:
    """A log of ratings or of clicks alone says what users chose, and not what they were shown."""
    if any(source.clicked_from_rating is not None for source in sources.impressions):
        return False
    return events.has(where & ~ds.field("clicked"))


def listable(items: pa.Table, day: date, surface: Surface | None) -> ds.Expression:
    """Which rows of the table `items` a name may list on `day`, whatever its events say."""
    lists = {field.name.lower() for field in items.schema if pa.types.is_nested(field.type)}
    for name in surface.items if surface else ():
        if name.lower() in lists:
            raise InputError(f"surface.items names {name}, which holds lists. Name an attribute with one value.")
    fits = _fits(items.schema, surface.items if surface else {})
    if "first_day" not in items.column_names:
        return fits
    return fits & (ds.field("first_day").is_null() | (ds.field("first_day") <= day))


def _fits(schema: pa.Schema, condition: Condition) -> ds.Expression:
    fits = _ANY
    for name, values in condition.items():
        # Arrow and Python give a few letters, such as İ, another lower case.
        texts = pc.utf8_lower(pa.array([value for value in values if isinstance(value, str)], pa.string()))
        label = pc.utf8_lower(pc.coalesce(_column(schema, name), ds.scalar("")))
        fits &= label.isin([*spellings(values), *texts.to_pylist()])
    return fits


def _column(schema: pa.Schema, attribute: str) -> ds.Expression:
    """Delta keeps the case that a column first had. One that no file has given yet is not there."""
    stored = {name.lower(): name for name in schema.names}.get(attribute.lower())
    return ds.field(stored) if stored else ds.scalar(pa.scalar(None, pa.string()))
