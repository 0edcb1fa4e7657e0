"""A few users' lists, before and after. They are users' data, so their page is never in a decision's folder."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairrec.report.record import Record
from fairrec.report.wording import role_name
from fairrec_core.data import Catalogue, Segments, Slicing, Users
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate import Gate
from fairrec_core.gate.explain import group

MAX_SLOTS = 20


class Slot(NamedTuple):
    item: str
    labels: list[str]  # of the attributes that the rules name
    clicked: bool  # in the held-out data
    differs: bool  # the other list lacks it


class Example(NamedTuple):
    """One user, whose id is left out."""

    groups: list[str]
    lists: dict[str, list[Slot]]  # by role, with the one before first


@dataclass(frozen=True)
class Sampler:
    """Picks the users, and describes their lists by the attributes that the rules of `gate` name."""

    gate: Gate
    users: Users
    items: Catalogue

    def pick(self, listed: np.ndarray, count: int) -> np.ndarray:
        """From the codes in `listed`, by a hash of the id, and in turn from each group of the first user attribute."""
        ordered = listed[np.argsort(self.users.ids.hashes[listed], kind="stable")]
        attributes = self._attributes("user")
        if not attributes or (codes := self.users.segments(attributes[0]).codes) is None:
            return ordered[:count]
        turn = np.zeros(len(ordered), int)
        for code in np.unique(codes[ordered]):
            own = codes[ordered] == code
            turn[own] = np.arange(own.sum()) + (len(ordered) if own.sum() < MIN_USERS else 0)
        return ordered[np.argsort(turn, kind="stable")[:count]]

    def example(self, user: int, lists: Mapping[str, Sequence[int]], clicked: Collection[int]) -> Example:
        """`lists` has item codes by role. The champion's is set beside the candidate's, or else the baseline's."""
        before = next((role for role in (CHAMPION, BASELINE) if role in lists), None)
        shown = {role: [item for item in lists[role][:MAX_SLOTS] if item >= 0] for role in (before, CANDIDATE) if role}
        in_both = set.intersection(*map(set, shown.values()))
        slots = {
            role: [
                Slot(self.items.ids.ids[item].as_py(), self._labels(item), item in clicked, item not in in_both)
                for item in own
            ]
            for role, own in shown.items()
        }
        groups = [
            group(Slicing(user=(name,)), label)
            for name in self._attributes("user")
            for label in _labels_of(self.users.segments(name), user, at_least=MIN_USERS)
        ]
        return Example(groups, slots)

    def _attributes(self, side: str) -> list[str]:
        return list(dict.fromkeys(name for rule in self.gate.rules for name in getattr(rule.slicing, side)))

    def _labels(self, item: int) -> list[str]:
        named = ((name, _labels_of(self.items.segments(name), item)) for name in self._attributes("item"))
        return [f"{name.replace('_', ' ')}: {', '.join(labels)}" for name, labels in named]


def _labels_of(segments: Segments, entity: int, at_least: int = 0) -> list[str]:
    own = segments.members[[entity]].indices
    return [str(segments.labels[code]) for code in own if not at_least or segments.sizes()[code] >= at_least]


def render_examples(record: Record, examples: Sequence[Example]) -> str:
    """The text of the page."""
    from fairrec.report.page import templates

    return templates().get_template("examples.html").render(record=record, examples=examples, role_name=role_name)
