"""Matching the columns that we ask for to those that a file has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from fairrec_core.errors import InputError


@dataclass(frozen=True)
class ColumnMapping:
    """Which of a table's columns stand for ours.

    A column that the user has mapped is required too, so that a typo cannot drop it.

    >>> mapping = ColumnMapping(["user_id"], ["rank", "score", "time"], {"rank": "slot", "time": None})
    >>> mapping.required, mapping.optional
    (['user_id', 'slot'], ['score'])
    """

    needed: Sequence[str]
    offered: Sequence[str]
    given: Mapping[str, str | tuple[str, ...] | None]  # the table's name for one of ours. None leaves it unread

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """For each of our names, the table's columns."""
        named = {name: self.given.get(name, name) for name in (*self.needed, *self.offered)}
        return {name: (theirs,) if isinstance(theirs, str) else theirs for name, theirs in named.items() if theirs}

    @property
    def required(self) -> list[str]:
        groups = (theirs for name, theirs in self.columns.items() if name in self.needed or name in self.given)
        return list(dict.fromkeys(chain(*groups)))

    @property
    def optional(self) -> list[str]:
        return [name for name in self.columns if name not in self.given and name not in self.required]

    def among(self, found: Collection[str]) -> dict[str, tuple[str, ...]]:
        """`columns`, less the optional ones that were not found."""
        return {name: theirs for name, theirs in self.columns.items() if theirs[0] in found}


def fold(name: str) -> str:
    """A column's name without what people vary freely.

    >>> fold(" User ID")
    'user_id'
    """
    return "_".join(name.lower().split())


def find_columns(
    path: object, found: Sequence[str], required: Sequence[str], optional: Sequence[str] | None, hint: str = ""
) -> dict[str, int]:
    """The place in `found` of each column asked for. With `optional=None`, all the others are wanted too."""
    folded = [fold(name) for name in found]
    if missing := [name for name in required if fold(name) not in folded]:
        shown = ", ".join(repr(name[:60]) for name in found[:30]) or "none"
        raise InputError(
            f"{path} has no column {', '.join(map(repr, missing))}. Its columns are: {shown}. "
            f"Rename the column, map it under `columns`, or take it out of the config. "
            f"For lists within a row, set `explode` and map names such as items.item_id. {hint}".strip()
        )
    if optional is None:
        optional = [name for name in folded if name and name not in map(fold, required)]
    wanted = [name for name in (*required, *optional) if fold(name) in folded]
    if repeated := [name for name in wanted if folded.count(fold(name)) > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename or remove all but one.")
    return {name: folded.index(fold(name)) for name in wanted}
