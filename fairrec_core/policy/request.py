"""One request under a policy of offsets, in microseconds.

Looking up an id costs five times as much as sorting its score. So only the best few candidates are looked up at
first, and then those that the largest offset could still carry into the list.
"""

from collections.abc import Mapping
from itertools import repeat
from math import inf
from operator import itemgetter
from struct import pack
from typing import Any

import numpy as np

from fairrec_core.policy.ids import forms_of, spelled, tie_key
from fairrec_core.policy.scales import LIMITS, require_within, scale_best

FIRST_LOOK = 4  # times the length of the list
LONGEST_TABLE = 2**22  # of the integer ids that can be looked up all at once
PLAIN_IDS = (str, int, np.integer)
READS_THE_LOWEST = {"range", *LIMITS}
NO_OFFSET = pack("d", 0.0)
Listed = tuple[list[Any], list[float]]  # the ids as they were given, and their scores under the policy


class QuickRanker:
    """Gives the lists of `Batch.rank`."""

    def __init__(self, scale: str, offsets: Mapping[str, float]) -> None:
        self.scale = scale
        packed = {offset: pack("d", offset) for offset in set(offsets.values())}
        self.packed = {form: packed[offset] for item, offset in offsets.items() for form in forms_of(item)}
        self.largest = max([0.0, *offsets.values()])
        numbers = [form for form in self.packed if isinstance(form, int)]
        self.table = None
        if numbers and min(numbers) >= 0 and max(numbers) < LONGEST_TABLE:
            self.table = np.zeros(max(numbers) + 2)  # the last cell stands for all higher ids
            self.table[numbers] = [offsets[str(number)] for number in numbers]
            self.table[0] = max(self.table[0], 0)  # and the first for the negative ones too

    def rank(self, item_ids: Any, scores: np.ndarray, k: int) -> Listed | None:
        """None for a request that is left to a batch: one with a repeated id, or ids of an odd type.

        `item_ids` is a list, a tuple or an array, and not empty.
        """
        if not isinstance(item_ids[0], PLAIN_IDS):
            return None
        scale = self.scale
        unseen = len(scores) - FIRST_LOOK * k
        places = scores.argpartition(unseen)[unseen:] if unseen > 0 else scores.argsort()
        own = scores[places]
        highest = own.item(own.argmax())  # NaN sorts above all
        lowest = scores.item(scores.argmin()) if scale in READS_THE_LOWEST else own.item(0)
        if not -inf < lowest <= highest:
            places = (scores > -inf).nonzero()[0]
            return self.rank(_at(item_ids, places), scores[places], k) if places.size else ([], [])
        if highest == inf or scale in LIMITS:
            require_within(scale, lowest, highest)
        scaled = own if scale == "raw" else scale_best(scale, own, lowest, highest)
        ids, adjusted = self._best(item_ids, places, own, scaled, k)
        if unseen > 0 and scaled.item(0) + self.largest >= adjusted[-1]:
            scaled = scale_best(scale, scores, lowest, highest)
            places = ((scaled + self._at_most(item_ids) >= adjusted[-1]) & (scores > -inf)).nonzero()[0]
            ids, adjusted = self._best(item_ids, places, scores[places], scaled[places], k)
        return (ids, adjusted) if len(set(ids)) == len(ids) else None

    def _at_most(self, item_ids: Any) -> np.ndarray | float:
        """A bound on each candidate's offset."""
        if self.table is not None and isinstance(item_ids, np.ndarray) and item_ids.dtype.kind == "i":
            return self.table.take(item_ids, mode="clip")
        return self.largest

    def _best(self, item_ids: Any, places: np.ndarray, scores: np.ndarray, scaled: np.ndarray, k: int) -> Listed:
        ids = _at(item_ids, places)
        # Joining packed floats is quicker than converting Python's.
        adjusted = np.frombuffer(b"".join(map(self.packed.get, ids, repeat(NO_OFFSET)))) + scaled
        order = adjusted.argsort()[: -k - 2 : -1]
        best = adjusted[order].tolist()
        if len(set(best)) == len(best):
            return [ids[place] for place in order.tolist()[:k]], best[:k]
        tied = (adjusted >= best[:k][-1]).nonzero()[0].tolist()
        tied.sort(key=lambda place: (-adjusted.item(place), -scores.item(place), tie_key(spelled(ids[place]))))
        return [ids[place] for place in tied[:k]], best[:k]


def _at(item_ids: Any, places: np.ndarray) -> Any:
    if isinstance(item_ids, np.ndarray):
        return item_ids[places].tolist()
    return itemgetter(*places.tolist())(item_ids) if len(places) > 1 else [item_ids[places[0]]]
