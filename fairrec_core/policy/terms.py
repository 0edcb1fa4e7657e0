"""What a policy is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import TypeAlias

CROSS = " × "  # between the labels of crossed attributes, as in a decision
# The attributes that calibration reads. Unlike in `categories`, an item with no category has no label in the first.
CATEGORIES = "_categories"
POPULARITY = "_popularity"  # an item's tier

Groups: TypeAlias = Mapping[str, Mapping[str, tuple[str, ...]]]  # by attribute and item id, the item's labels


@dataclass(frozen=True)
class Offsets:
    """One number for each group of items. An item in several groups gets the sum of theirs.

    Args:
        by: The items' attribute, without `item.`, or several that are crossed.
        values: The offset by label, such as "short", or "short × news" where attributes are crossed. Others have 0.
    """

    by: tuple[str, ...]
    values: Mapping[str, float]

    def of(self, labels: Mapping[str, tuple[str, ...]]) -> float:
        """The offset of an item with these `labels`, by attribute."""
        total = 0.0
        for parts in product(*(labels[attribute] for attribute in self.by)):
            total += self.values.get(CROSS.join(parts), 0.0)
        return total


@dataclass(frozen=True)
class CalibrationTerm:
    """Draws each list's mix of one attribute towards the mix of the user's history (Steck 2018).

    Args:
        over: The items' attribute: `CATEGORIES` or `POPULARITY`.
        weight: λ / (1 - λ), where λ is the divergence's share of the objective.
        mixes: By user id, the share of each label in the user's history. This is users' data.
        objective: "hellinger", or the paper's "steck".
    """

    over: str
    weight: float
    mixes: Mapping[str, Mapping[str, float]] = field(default_factory=dict, repr=False)
    objective: str = "hellinger"
