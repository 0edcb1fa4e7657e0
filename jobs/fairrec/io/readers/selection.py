"""From the columns that a file stores to those asked for: a folder's columns, dotted names and exploded lists."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec.io.columns import find_columns, fold
from fairrec.io.readers.values import split_list
from fairrec_core.errors import InputError

MALFORMED = "_malformed"  # the text of a line that is no row of its file; the other columns are then null
PLACES = ("rank", "position")  # an exploded element's place, from 1, unless the file has a column of that name


class Selection:
    """`places` are the file's columns that `apply` needs."""

    def __init__(
        self,
        path: object,
        stored: Sequence[str],
        required: Sequence[str],
        optional: Sequence[str] | None,
        *,
        explode: str | None = None,
        partition: Mapping[str, str | None] | None = None,
        hint: str = "",
    ) -> None:
        self._path = path
        self._stored = stored
        self._explode = explode
        self._partition = {key: value for key, value in (partition or {}).items() if self._column(key) is None}
        found = [*stored, *self._partition]
        found += [name for name in (PLACES if explode else ()) if name not in map(fold, found)]
        exploded = [explode] if explode else []
        asked = {fold(name): name for name in (*required, *exploded)}
        found += [name for name in asked.values() if self._column(name) is None and self._root(name) is not None]
        find_columns(path, found, [*required, *exploded], (), hint)
        self._wanted = {name: found[at] for name, at in find_columns(path, found, required, optional, hint).items()}
        roots = map(self._root, [*self._wanted.values(), *exploded])
        self.places = sorted({place for place in roots if place is not None})

    def apply(self, read: pa.Table) -> pa.Table:
        """`read` has the columns of `places`, and may have `MALFORMED` after them."""
        columns = dict(zip(self.places, read.columns, strict=False))
        malformed = {MALFORMED: read[MALFORMED]} if read.num_columns > len(self.places) else {}

        def stored(name: str) -> pa.ChunkedArray:
            root = self._root(name)
            assert root is not None
            return self._below(columns[root], name, self._stored[root])

        rows = None
        count = read.num_rows
        if self._explode:
            lists = self._lists(stored(self._explode).combine_chunks(), malformed.get(MALFORMED))
            rows = pc.list_parent_indices(lists).to_numpy()
            count = len(rows)
        made = {}
        for name, theirs in self._wanted.items():
            if theirs in self._partition:
                made[name] = pa.repeat(pa.scalar(self._partition[theirs], pa.string()), count)
            elif rows is None:
                made[name] = stored(theirs)
            elif self._explode and f"{fold(theirs)}.".startswith(f"{fold(self._explode)}."):
                made[name] = self._below(pa.chunked_array([lists.flatten()]), theirs, self._explode)
            elif self._root(theirs) is None:
                made[name] = pa.array(np.arange(count) - np.searchsorted(rows, rows) + 1)
            else:
                made[name] = stored(theirs).take(rows)
        return pa.table(made | {name: lines if rows is None else lines.take(rows) for name, lines in malformed.items()})

    def _column(self, name: str) -> int | None:
        return next((place for place, stored in enumerate(self._stored) if fold(stored) == fold(name)), None)

    def _root(self, name: str) -> int | None:
        """The stored column that is `name`, or holds it."""
        parts = name.split(".")
        places = (self._column(".".join(parts[:length])) for length in range(len(parts), 0, -1))
        return next((place for place in places if place is not None), None)

    def _below(self, values: pa.ChunkedArray, name: str, root: str) -> pa.ChunkedArray:
        for key in name.split(".")[root.count(".") + 1 :]:
            if pa.types.is_struct(values.type):
                fields = [field.name for field in values.type]
                values = pc.struct_field(values, [find_columns(f"{root} of {self._path}", fields, [key], ())[key]])
            elif _is_text(values.type):
                values = pa.chunked_array([[_member(cell, key) for cell in values.to_pylist()]], pa.string())
            else:
                raise InputError(
                    f"{self._path} has no column {name!r}, as {root} holds {values.type}. "
                    f"If that is a list, set `explode: {root}` for a row for each of its elements."
                )
        return values

    def _lists(self, values: pa.Array, malformed: pa.ChunkedArray | None) -> pa.Array:
        if _is_text(values.type):
            lines = [None] * len(values) if malformed is None else malformed.to_pylist()
            cells = zip(values.to_pylist(), lines, strict=True)
            return pa.array([[None] if line else _elements(cell) for cell, line in cells], pa.list_(pa.string()))
        if not hasattr(values, "value_lengths"):
            raise InputError(f"{self._path}: `explode` needs lists, but {self._explode} holds {values.type}.")
        return values.cast(pa.large_list(values.type.value_type))


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _elements(cell: str | None) -> list[str]:
    cell = (cell or "").strip()
    values = split_list(cell)
    return re.split(r"[\s,]+", cell) if cell and values == [cell] else [value for value in values if cell]


def _member(cell: str | None, key: str) -> str | None:
    """Of a JSON object, as text again."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        members: dict[str, Any] = json.loads(cell or "")
        value = next((value for name, value in members.items() if fold(name) == fold(key)), None)
        return value if value is None or isinstance(value, str) else json.dumps(value)
    return None
