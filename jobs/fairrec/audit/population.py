"""Who and what an audit is about: every id in any of its tables, with the attributes that are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fairrec.audit.ids import SharedIds
from fairrec.audit.inputs import Input
from fairrec_core.data import Catalogue, Role, Slicing, Users
from fairrec_core.data.bands import column_of
from fairrec_core.data.entities import FILLER, FROM_HISTORY, OUTSIDE
from fairrec_core.data.profiles import BUILT_IN_ATTRIBUTES, with_profiles
from fairrec_core.data.segments import require_one_cut
from fairrec_core.errors import InputError
from fairrec_core.metrics import tables

PADDING = ("-1", "pad", "<pad>", "[pad]")  # without a catalogue, only these are known to be no item


@dataclass(frozen=True)
class Population:
    users: Users
    items: Catalogue
    truth: sparse.csr_array | None
    history: sparse.csr_array | None
    cold: np.ndarray | None  # a mask of the new items, or None where the items do not say
    notes: Sequence[str]
    gains: sparse.csr_array | None = None  # of the truth, if it is graded


def gather(shared: Mapping[str, Input], ids: Mapping[str, SharedIds], slicings: Sequence[Slicing]) -> Population:
    """`shared` holds the items, users, truth and history that were given. `ids` are those of all tables, by side."""
    require_one_cut(slicings)
    notes = []
    sides = {}
    for side in ids:
        listing = shared.get(f"{side}s")
        sides[side], unlisted = _entities(side, listing, ids[side])
        if listing and unlisted:
            notes.append(f"{side.capitalize()}s missing from {listing.source}, with unknown attributes: {unlisted:,}.")
    users = Users(sides["user"])
    items = Catalogue(sides["item"]).with_columns(**_marks(shared, ids["item"]))
    cold = None
    if (marks := items.column("cold")) is not None:
        cold = marks.fill_null(False).to_numpy(zero_copy_only=False)
        items = items.with_columns(role=np.where(cold, Role.COLD_TEST.value, Role.WARM.value))
    users.ids = ids["user"]  # the same ids, but coded columns need no second look-up
    items.ids = ids["item"]
    truth, history = (
        tables.item_sets(shared[kind].table, users, items) if kind in shared else None for kind in ("truth", "history")
    )
    if history is not None:
        own = {name: users.column(name) for name in BUILT_IN_ATTRIBUTES if name in users.attributes}
        users, items = with_profiles(users, items, history)
        users = users.with_columns(**own)
        users.ids = ids["user"]
        items.ids = ids["item"]
        notes += [f"user.{name} comes from {shared['users'].source}, not from the history." for name in own]
        if "items" in shared and "popularity" in shared["items"].table.column_names:
            notes.append(f"item.popularity comes from the history, not from {shared['items'].source}.")
    _require_attributes(slicings, users, items)
    is_graded = "truth" in shared and "gain" in shared["truth"].table.column_names
    gains = tables.gains(shared["truth"].table, users, items) if is_graded else None
    return Population(users, items, truth, history, cold, notes, gains)


def _marks(shared: Mapping[str, Input], ids: SharedIds) -> dict[str, np.ndarray]:
    """Neither mask depends on a model's output, so one model's ids never change another's values."""
    given = {kind: ids.present(shared[kind]) for kind in ("items", "truth", "history") if kind in shared}
    unheard_of = ~np.any([np.zeros(len(ids), bool), *given.values()], axis=0)
    if "items" in given:
        return {OUTSIDE: ~given["items"], FILLER: unheard_of}
    padding = pc.is_in(pc.ascii_lower(ids.ids), pa.array(PADDING)).to_numpy(zero_copy_only=False)
    return {OUTSIDE: unheard_of & padding, FILLER: unheard_of & padding}


def _require_attributes(slicings: Sequence[Slicing], users: Users, items: Catalogue) -> None:
    for by in slicings:
        for side, wanted, entities in (("item", by.item, items), ("user", by.user, users)):
            for name in wanted:
                column = column_of(name)
                source = entities.built_in_numbers.get(column)
                if column in entities.attributes or (column != name and source in entities.table.column_names):
                    continue
                remedy = f"Give `{side}s` with a column of that name."
                if source in entities.table.column_names:
                    remedy = f"That name is reserved for a number, so give it bands, as in {side}.{column}:q4."
                elif (source and column in FROM_HISTORY) or (side == "user" and column in BUILT_IN_ATTRIBUTES):
                    remedy = "That name is reserved for what follows from users' earlier clicks, so give `history`."
                elif source:
                    remedy = f"Give `{side}s` with a column {source}."
                elif column in entities.reserved:
                    remedy = "That name is reserved, so rename the column."
                raise InputError(f"cannot slice by {side}.{name}. {remedy}")


def _entities(side: str, listing: Input | None, ids: SharedIds) -> tuple[pa.Table, int]:
    """A row for each id, and how many of them `listing` lacks."""
    key = f"{side}_id"
    reserved = Users.reserved if side == "user" else Catalogue.reserved
    if listing is None:
        return pa.table({key: ids.ids}), len(ids)
    codes = ids.encode(listing.table[key])
    rows = np.full(len(ids), -1)
    rows[codes] = np.arange(len(codes))
    attributes = {}
    for name in sorted(set(listing.table.column_names) - (set(reserved) - {"first_day"})):
        values = listing.table[name].combine_chunks()
        _refuse_conflicts(listing, name, values, rows[codes])
        attributes[name] = values.take(pa.array(rows, mask=rows < 0))
    return pa.table({key: ids.ids, **attributes}), int(np.count_nonzero(rows < 0))


def _refuse_conflicts(listing: Input, name: str, values: pa.Array, last: np.ndarray) -> None:
    """`last` is the last row with the same id as each row. An id may repeat, as long as its rows agree."""
    for row in np.flatnonzero(last != np.arange(len(last))):
        if (first := values[row].as_py()) != (second := values[last[row]].as_py()):
            raise InputError(
                f"{listing.source}, rows {row + 1} and {last[row] + 1}: {listing.table[0][row].as_py()!r} has "
                f"{name} {first!r} and {second!r}. Keep one row for each id."
            )
