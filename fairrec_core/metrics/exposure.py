"""How the slots of the served lists are shared out. None of these needs pairs or clicks."""

from typing import ClassVar

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.metrics.base import ItemMetric, Metric, Rows
from fairrec_core.metrics.observations import Observations
from fairrec_core.metrics.shares import Amounts, ShareMetric


def gini(totals: np.ndarray, size: int) -> float:
    """The Gini index of `size` amounts, of which those not in `totals` are 0.

    >>> gini(np.array([3.0, 1.0]), 4)
    0.625
    """
    places = np.arange(size - len(totals) + 1, size + 1)
    return float((2 * places - size - 1) @ np.sort(totals) / (size * totals.sum()))


class ExposureShare(ShareMetric):
    """An item segment's share of the first K slots."""

    reads_slots = True
    topic = "the share of the slots"
    meaning = "a group's share of the slots"

    def amounts(self, seen: Observations) -> list[Amounts]:
        return [self.of_slots(seen, seen.top(self.number))]


class ColdShare(Metric):
    """The share of the first K slots that goes to items which the night did not train on."""

    needs = ("lists", "new_items")
    reads_slots = True
    suffix = "@"
    topic = "the new items' share of the slots"
    meaning = "the new items' share of the slots"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        top = seen.top(self.number)
        users = seen.owed_a_list
        lengths = np.diff(top.indptr)[users]
        new = np.where(lengths > 0, (top @ seen.new_items)[users], np.nan)
        return [Rows(users, new, np.zeros(len(users), int), count=np.where(lengths > 0, lengths, self.number))]


class Coverage(ItemMetric):
    """The share of the catalogue that is in someone's first k items. It grows with the number of users counted."""

    needs: ClassVar[tuple[str, ...]] = ("lists",)
    is_exact = True
    reads_slots = True
    topic = "the coverage of the catalogue"
    meaning = "the share of the catalogue that anyone is shown"
    statistics = ("times_listed",)

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        top = seen.top(seen.k).tocoo()
        inside = ~seen.items.outside[top.col]
        user = top.row[inside]
        item = top.col[inside]
        index, segment = groups.explode(item)
        return [Rows(user[index], top.data[inside][index], segment, item=item[index], resampled=False)]

    def over_items(self, totals: np.ndarray, counts: np.ndarray, catalogue_size: int) -> float:
        return len(totals) / catalogue_size


class Gini(Coverage):
    """Σ (2i - n - 1)·x_i / (n·Σx), with x the n catalogue items' exposures in rising order. 0 is even."""

    better = "lower"
    topic = "the concentration on a few items"
    meaning = "how unevenly the slots are spread over the items"

    def over_items(self, totals: np.ndarray, counts: np.ndarray, catalogue_size: int) -> float:
        return gini(totals, catalogue_size)
