"""The columns of an audit's items and users, as labels, lists of labels, numbers or days."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator

from fairrec.io.readers import as_booleans, as_label_lists, as_labels, as_text
from fairrec.io.readers.values import as_attribute_numbers, number_pattern
from fairrec_core.data.bands import NO_NUMBER, column_of, numbers_of
from fairrec_core.data.entities import Entities
from fairrec_core.errors import InputError
from fairrec_core.settings import Settings


class ListColumns(Settings):
    """The items' attributes that hold several values in one cell of text, as `categories` always may."""

    lists: tuple[str, ...] = ()
    separator: str = Field("|", min_length=1)

    @field_validator("lists", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [name.strip() for name in given.strip("[]").split(",")] if isinstance(given, str) else given


def attribute_column(
    table: pa.Table, name: str, source: str, lists: ListColumns | None, decimal: str, *, is_banded: bool
) -> pa.Array:
    """One column, cleaned as ingest cleans it. `lists` is None for the users, who have one value each.

    Numbers that `decimal` does not change stay as they are written, so a label is the same with or without bands.
    """
    kind = table[name].type
    if lists and name == "cold":
        return as_booleans(table, name, source)
    if lists and name == "first_day":
        return _days(table, name, source)
    if lists and (name in ("categories", *lists.lists) or _is_list(kind)):
        return as_label_lists(table, name, source, separator=lists.separator)
    if _is_list(kind):
        raise InputError(f"{source}: column {name!r} holds lists, but a user is in one segment. Give each one value.")
    values = _labels(table, name, source)
    if decimal != "." and (pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)):
        if is_banded:
            return as_attribute_numbers(table, name, source, decimal=decimal)
        with suppress(InputError):
            if pc.any(pc.match_substring(values, decimal)).as_py():
                return as_attribute_numbers(table, name, source, decimal=decimal)
    if is_banded:
        numbers_of(values, f"{source}: {name}")
    return values


def other_attributes(table: pa.Table, taken: Collection[str], side: type[Entities]) -> dict[str, pa.ChunkedArray]:
    """The columns that nobody named, less those that hold no labels or that `by` could not spell."""

    def holds_labels(kind: pa.DataType) -> bool:
        if _is_list(kind):
            values = kind.value_type
            return side.side == "item" and not (pa.types.is_nested(values) or pa.types.is_floating(values))
        return not (pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType))

    names = (name for name in table.column_names if name not in (*taken, *side.reserved))
    spellable = (name for name in names if column_of(name) == name and {",", "×"}.isdisjoint(name))
    return {name: table[name] for name in spellable if holds_labels(table[name].type)}


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _labels(table: pa.Table, name: str, source: str) -> pa.Array:
    """Numbers need no tidying, which takes long where nearly every row has its own."""
    values = table[name].combine_chunks()
    if pa.types.is_integer(values.type):
        return values
    if pa.types.is_float64(values.type) and not pc.any(pc.greater(pc.abs(values), 1e9)).as_py():
        return pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):  # each distinct label is tidied once
        coded = values.dictionary_encode()
        return _tidied(pa.table({name: coded.dictionary}), name, source).take(coded.indices)
    return _tidied(table, name, source)


def _tidied(table: pa.Table, name: str, source: str) -> pa.Array:
    text = as_text(table, name, source)
    is_numeric = all(pc.all(pc.match_substring_regex(part, number_pattern("."))).as_py() for part in (text[:100], text))
    return text if is_numeric else as_labels(table, name, source)


def _days(table: pa.Table, name: str, source: str) -> pa.Array:
    text = as_text(table, name, source)
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array([*NO_NUMBER, "nat"])), None, text)
    days = pc.strptime(pc.utf8_slice_codeunits(text, 0, 10), "%Y-%m-%d", "s", error_is_null=True)
    if len(wrong := pc.indices_nonzero(pc.and_(text.is_valid(), days.is_null()))):
        row = wrong[0].as_py()
        raise InputError(f"{source}, row {row + 1}: {name} is {text[row].as_py()!r}. Write each day as YYYY-MM-DD.")
    return days.cast(pa.date32())
