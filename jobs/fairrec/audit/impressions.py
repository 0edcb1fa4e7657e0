"""A log of impressions as coded columns. It is read a part at a time, so its text is never in memory as a whole."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike

import numpy as np
import pyarrow as pa
from upath import UPath

from fairrec.audit.events import Rows, join_clicks, merge_repeats
from fairrec.audit.inputs import COLUMNS, Loader, checked_path, from_frame, typed_ids
from fairrec.audit.loading import Table
from fairrec.io.columns import ColumnMapping
from fairrec.io.files import digest_of, is_file
from fairrec.io.locations import to_path
from fairrec.io.outcomes import FLAGS
from fairrec.io.readers import as_booleans, as_labels, as_numbers
from fairrec.io.readers.conditions import fitting
from fairrec.io.readers.tables import PART_ROWS, read_parts
from fairrec.io.readers.times import as_times
from fairrec.io.readers.values import clean_ids
from fairrec_core.errors import InputError

KIND = "impressions"
LAST_POSITION = 2**31 - 2


@dataclass(frozen=True)
class Log:
    """Every row is one impression. Positions start at 1, and 0 is none."""

    rows: Rows  # an attribute's column is named as `by` names it
    labels: Mapping[str, pa.Array]  # for each coded column, what its codes stand for
    source: str
    checksum: str | None


class _Codes:
    """Gives each text a code when it first occurs."""

    def __init__(self) -> None:
        self.texts = pa.array([], pa.string())

    def of(self, coded: pa.DictionaryArray) -> np.ndarray:
        """-1 for a null, also in the dictionary."""
        together = pa.concat_arrays([self.texts, coded.dictionary]).dictionary_encode()
        codes = together.indices[len(self.texts) :]
        self.texts = together.dictionary
        return codes.take(coded.indices).fill_null(-1).to_numpy()


def read_log(given: Table, loader: Loader, arm: str | None, attributes: Sequence[str]) -> Log:
    """Read a path or a frame.

    Args:
        given: The log.
        loader: Knows the columns' names and how to read the file.
        arm: The column of the arms, if there is one. A row without an arm is left out.
        attributes: Such as `user.device`, for those that are columns of the log.
    """
    loader = loader.of_file.get(KIND, loader)
    is_path = isinstance(given, str | PathLike | UPath)
    source = checked_path(given, KIND) if is_path else f"the {KIND} frame"
    labelled = {name: name.partition(".")[2] for name in attributes} | ({"arm": arm} if arm else {})
    reader = _PartReader(loader, labelled)
    pieces = defaultdict(list)
    count = 0
    for place, part in _parts(given, source, reader, is_path):
        for name, values in reader.columns(part, place).items():
            pieces[name].append(values)
        count += part.num_rows
        if lacking := [name for name, found in pieces.items() if sum(map(len, found)) != count]:
            raise InputError(f"{place} and the parts beside it differ in the column {lacking[0]!r}. Write them alike.")
    rows = Rows({name: np.concatenate(pieces.pop(name)) for name in list(pieces)})
    pa.default_memory_pool().release_unused()
    _tidy(rows, source, arm)
    merge_repeats(rows)
    if loader.positives.clicked_when:
        join_clicks(rows)
    labels = {name: codes.texts for name, codes in reader.codes.items()}
    return Log(rows, labels, source, digest_of(given) if is_path and is_file(to_path(given)) else None)


def _parts(given: Table, source: str, reader: "_PartReader", is_path: bool) -> Iterator[tuple[str, pa.Table]]:
    """Each with what an error calls it."""
    options = reader.loader.options
    parts: Iterator[tuple[object, int, pa.Table]]
    if is_path:
        parts = read_parts(given, options, required=reader.required, optional=reader.optional)
    else:
        table = from_frame(given, source, options, reader.required, reader.optional)
        parts = ((source, start, table.slice(start, PART_ROWS)) for start in range(0, table.num_rows, PART_ROWS))
    for file, start, part in parts:
        yield (f"{file}, after its first {start:,} rows" if start else str(file)), part


class _PartReader:
    """Turns each part of a log into arrays, with one coding for all parts."""

    def __init__(self, loader: Loader, labelled: Mapping[str, str]) -> None:
        self.loader = loader
        self.labelled = labelled
        self.mapping = ColumnMapping(*COLUMNS[KIND], loader.columns)
        self.names = {ours: theirs for ours, theirs in loader.columns.items() if isinstance(theirs, str)}
        self.required = list(
            dict.fromkeys([*self.mapping.required, *loader.positives.columns(self.names), *labelled.values()])
        )
        self.optional = [*self.mapping.optional, *(name for name in FLAGS if name not in self.required)]
        self.codes = {name: _Codes() for name in ("user_id", "item_id", *labelled)}

    def columns(self, part: pa.Table, place: str) -> dict[str, np.ndarray]:
        found = self.mapping.among(part.column_names)
        columns = {"clicked": self._clicked(part, place), "user_id": np.full(part.num_rows, -1, np.int32)}
        for name in ("user_id", "item_id"):
            if name in found:
                columns[name] = self.codes[name].of(self._ids(part, found[name], place))
        if (blank := np.flatnonzero(columns["item_id"] < 0)).size:
            raise InputError(
                f"{place}, row {blank[0] + 1}: item_id is empty or NULL, a marker such as NA or nan, a list, or "
                "rounded like 1.23457E+17. Fill in the id, or drop the row. For lists, set `explode`. For an id that "
                "only looks like one of these, set `real_ids`."
            )
        if "request_id" in found:
            columns["request_id"] = _hashes(self._ids(part, found["request_id"], place))
        if "time" in found:
            columns["time"] = as_times(part, found["time"][0], place)
        if "position" in found:
            positions = self._numbers(part, found["position"][0], place, whole=True)
            columns["position"] = np.nan_to_num(positions, nan=-1).astype(np.int32)
        if "engagement" in found:
            columns["engagement"] = self._numbers(part, found["engagement"][0], place)
        for name, column in self.labelled.items():
            columns[name] = self.codes[name].of(as_labels(part, column, place).dictionary_encode())
        return columns

    def _ids(self, part: pa.Table, names: Sequence[str], place: str) -> pa.DictionaryArray:
        values = pa.chunked_array([self.loader.column(part, names, place)]) if len(names) > 1 else part[names[0]]
        coded = typed_ids(values, names[0], place).combine_chunks().dictionary_encode()
        ids = coded.dictionary.cast(pa.string())
        if not pa.types.is_integer(coded.dictionary.type):
            ids = clean_ids(ids, self.loader.options.real_ids)
        return pa.DictionaryArray.from_arrays(coded.indices, ids)

    def _numbers(self, part: pa.Table, column: str, place: str, *, whole: bool = False) -> np.ndarray:
        numbers = as_numbers(part, column, place, decimal=self.loader.options.decimal).to_numpy(zero_copy_only=False)
        is_wrong = (numbers < 0) | ((numbers % 1 > 0) | (numbers > LAST_POSITION) if whole else False)
        if (wrong := np.flatnonzero(is_wrong)).size:
            raise InputError(
                f"{place}, row {wrong[0] + 1}: {column} is {numbers[wrong[0]]:g}. Give a {'whole ' * whole}number "
                "that is 0 or more, or leave the cell empty."
            )
        return numbers

    def _clicked(self, part: pa.Table, place: str) -> np.ndarray:
        positives = self.loader.positives
        if positives.clicked_when or positives.clicked_from_rating is not None:
            clicked = fitting(part, positives.clicked_when, place)
            if positives.clicked_from_rating is not None:
                ratings = as_numbers(
                    part, self.names.get("rating", "rating"), place, decimal=self.loader.options.decimal
                )
                clicked &= ratings.to_numpy(zero_copy_only=False) >= positives.clicked_from_rating
            return clicked
        named = self.names.get("clicked", "clicked")
        flags = [name for name in FLAGS if name in part.column_names and name not in self.labelled.values()]
        flags = [named] if named in part.column_names else flags
        if len(flags) != 1:
            raise InputError(
                f"{place} has no column `clicked`{f', and each of {flags} could be it' if flags else ''}. Map one "
                "under `columns`, or set `impressions.clicked_when` to {COLUMN: [VALUE, ...]}."
            )
        return as_booleans(part, flags[0], place).fill_null(False).to_numpy(zero_copy_only=False)


def _hashes(ids: pa.DictionaryArray) -> np.ndarray:
    """A log has too many requests to keep their ids. 0 stands for none."""
    from fairrec.io.duck import quiet_duckdb

    with quiet_duckdb() as db:
        hashed = db.from_arrow(pa.table({"id": ids.dictionary})).select("if(id IS NULL, 0::UBIGINT, hash(id))")
        return hashed.to_arrow_table()[0].take(ids.indices).fill_null(0).to_numpy()


def _tidy(rows: Rows, source: str, arm: str | None) -> None:
    if arm and (outside := rows.columns["arm"] < 0).any():
        if outside.all():
            raise InputError(f"{source} has no value in its column {arm!r}. Name the column of the arms.")
        rows.keep(~outside)
        rows.notes.append(f"Rows without an arm, which are left out: {outside.sum():,}.")
    if (position := rows.columns.get("position")) is not None:
        if (position == 0).any():
            position += 1
            rows.notes.append("Positions start at 0 in this log, and at 1 in this report.")
        np.maximum(position, 0, out=position)
        if not position.any():
            del rows.columns["position"]
    if "engagement" in rows.columns and np.isnan(rows.columns["engagement"]).all():
        del rows.columns["engagement"]
