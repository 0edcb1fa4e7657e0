"""What the remedies that read randomized pairs share: the groups of one item attribute."""

from abc import ABC
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import field_validator

from fairrec_core.data import Catalogue, Pairs, Segments, Slicing
from fairrec_core.data.segments import is_unknown
from fairrec_core.remedies.base import Remedy
from fairrec_core.scoring import Model


class ItemGroupRemedy(Remedy, ABC):
    by: str
    fairness: Literal["inter_group", "overall"] = "inter_group"  # which pairwise accuracy it makes equal

    reads_tuning_events = False

    @field_validator("by")
    @classmethod
    def _names_an_item_attribute(cls, by: str) -> str:
        if Slicing.parse(by).user:
            raise ValueError(f"`by` is {by!r}, but this remedy compares groups of items. Write item.ATTRIBUTE.")
        return by

    @property
    def repairs(self) -> tuple[str, ...]:  # type: ignore[override]
        both = ("inter_group_accuracy", "pairwise_accuracy")
        return both if self.fairness == "inter_group" else both[::-1]

    @property
    def slicing(self) -> Slicing:
        return Slicing.parse(self.by)

    def groups(self, items: Catalogue) -> Segments:
        """Items whose value is missing are in no group: they count among the rest of each."""
        segments = items.segments(*self.slicing.item)
        known = np.flatnonzero([not is_unknown(label) for label in segments.labels])
        return Segments(tuple(segments.labels[n] for n in known), segments.members[:, known])

    def clicks(self, pairs: Pairs, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As pairs × groups: the clicks that count for each group, and those that count for its rest."""
        own = members[pairs.clicked]
        counted = own != members[pairs.other] if self.fairness == "inter_group" else np.ones_like(own)
        return counted & own, counted & ~own


def disclose(model: Model, disclosure: str) -> Model:
    return replace(model, disclosures=(*model.disclosures, disclosure))
