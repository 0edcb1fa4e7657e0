"""Mean discounted gain of new items (Zhu et al. 2021).

    MDG_i = the mean, over the users with a positive on item i, of 1[r <= k] / log2(1 + r)

r is the item's rank among the cold items alone. An item with no positive has no MDG.
"""

from typing import ClassVar, Literal

import numpy as np
from scipy import sparse

from fairrec_core.data import Segments
from fairrec_core.errors import InputError
from fairrec_core.metrics.accuracy import discount
from fairrec_core.metrics.base import ItemMetric, Rows
from fairrec_core.metrics.observations import Observations


class MdgAll(ItemMetric):
    """The mean of MDG_i."""

    needs = ("cold_lists", "cold_truth")
    of_cold_items = True
    topic = "the reach of new items"
    meaning = "how well new items reach the users who like them"
    statistics = ("discounted_gain",)

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.cold_lists is not None and seen.cold_truth is not None
        user, rank = (part[seen.cold_hits[1] < seen.mdg_k] for part in seen.cold_hits)
        gains = sparse.csr_array((discount(rank), (user, seen.cold_lists.items[user, rank])), seen.cold_truth.shape)
        liked = seen.cold_truth.tocoo()
        value = gains[liked.row, liked.col] if liked.nnz else np.zeros(0)
        index, segment = groups.explode(liked.col)
        return [Rows(liked.row[index], value[index], segment, item=liked.col[index])]

    def over_items(self, totals: np.ndarray, counts: np.ndarray, catalogue_size: int) -> float:
        return float(np.mean(totals / counts))


class MdgTail(MdgAll):
    """The mean of the n most extreme MDG_i, with n = max(1, floor(percentage of the items))."""

    suffix = ""
    end: ClassVar[Literal["lowest", "highest"]]

    def __init__(self, name: str, number: int = 0) -> None:
        if number > 100:
            raise InputError(f"the percentage in {name!r} is above 100. Use a number from 1 to 100.")
        super().__init__(name, number)

    def tail_size(self, items: int) -> int:
        return max(1, self.number * items // 100)

    def over_items(self, totals: np.ndarray, counts: np.ndarray, catalogue_size: int) -> float:
        ordered = np.sort(totals / counts)[:: 1 if self.end == "lowest" else -1]
        return float(ordered[: self.tail_size(len(ordered))].mean())


class MdgMin(MdgTail):
    end = "lowest"
    topic = "the reach of the worst-served new items"
    meaning = "how well the worst-served new items reach the users who like them"


class MdgMax(MdgTail):
    end = "highest"
    topic = "the reach of the best-served new items"
    meaning = "how well the best-served new items reach the users who like them"


class MdgZeroShare(MdgAll):
    """The share of the items with a positive that reached none of the users who liked them."""

    better = "lower"
    is_exact = True
    gates = False

    def over_items(self, totals: np.ndarray, counts: np.ndarray, catalogue_size: int) -> float:
        return float(np.mean(totals == 0))
