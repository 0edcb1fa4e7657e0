"""How well the new items are served, as far as a report shows it."""

from dataclasses import dataclass, field

import numpy as np

from fairrec_core.evidence.store import CANDIDATE, CHAMPION, Evidence, Key
from fairrec_core.evidence.tails import per_item

WORST_ITEMS = 8


@dataclass(frozen=True)
class ServedItem:
    item: str
    mdg: float
    likes: int


@dataclass(frozen=True)
class NewItems:
    gains: dict[str, list[float]] = field(default_factory=dict)  # by model, each item's MDG in rising order
    worst: tuple[ServedItem, ...] = ()  # for the candidate

    @classmethod
    def of(cls, evidence: Evidence) -> "NewItems":
        served = {model: _served_items(evidence, model) for model in (CANDIDATE, CHAMPION)}
        gains = {model: [item.mdg for item in items] for model, items in served.items() if items}
        return cls(gains, tuple(served[CANDIDATE][:WORST_ITEMS]))


def _served_items(evidence: Evidence, model: str) -> list[ServedItem]:
    """The new items that someone liked, from the worst served. Among equals, the most liked comes first."""
    sums = evidence.items.get(Key(model, "discounted_gain"))
    if sums is None:
        return []
    items, totals, counts = per_item(sums)
    order = np.lexsort((-counts, totals / counts))
    return [ServedItem(items[i], float(totals[i] / counts[i]), int(counts[i])) for i in order]
