"""Matching the columns that we ask for to those that a file has."""

from collections.abc import Sequence

from upath import UPath

from fairrec_core.errors import InputError


def fold(name: str) -> str:
    """A column's name without what people vary freely.

    >>> fold(" User ID")
    'user_id'
    """
    return "_".join(name.lower().split())


def find_columns(
    path: UPath, found: Sequence[str], required: Sequence[str], optional: Sequence[str] | None, hint: str = ""
) -> dict[str, int]:
    """The place in `found` of each column asked for. With `optional=None`, all the others are wanted too."""
    folded = [fold(name) for name in found]
    if missing := [name for name in required if fold(name) not in folded]:
        shown = ", ".join(repr(name[:60]) for name in found[:30]) or "none"
        raise InputError(
            f"{path} has no column {', '.join(map(repr, missing))}. Its columns are: {shown}. "
            f"Rename the column, map it under `columns`, or take it out of the config. {hint}".strip()
        )
    if optional is None:
        optional = [name for name in folded if name and name not in map(fold, required)]
    wanted = [name for name in (*required, *optional) if fold(name) in folded]
    if repeated := [name for name in wanted if folded.count(fold(name)) > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename or remove all but one.")
    return {name: folded.index(fold(name)) for name in wanted}
