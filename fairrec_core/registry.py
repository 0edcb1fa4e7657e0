"""Names for models, remedies and metrics: ours, and those that other packages add through entry points."""

from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Generic, TypeVar

from fairrec_core.errors import InputError, suggest

T = TypeVar("T")


class Registry(Generic[T]):
    """Maps a name to a class, which is imported only when it is asked for.

    With `replaceable`, another package keeps its name where a release adds one that is spelled the same.
    """

    def __init__(self, noun: str, group: str, built_in: Mapping[str, str], *, replaceable: bool = False) -> None:
        self.noun = noun
        self.group = group
        self.built_in = built_in
        self.replaceable = replaceable

    @cached_property
    def targets(self) -> dict[str, str]:
        added = {entry.name: entry.value for entry in entry_points(group=self.group)}
        return added | dict(self.built_in) | (added if self.replaceable else {})

    def __getitem__(self, name: str) -> type[T]:
        if name not in self.targets:
            raise InputError(f"unknown {self.noun} {name!r}. {suggest(name, self.targets)}")
        return resolve_name(self.targets[name])
