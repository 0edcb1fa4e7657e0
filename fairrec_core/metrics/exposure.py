"""How the slots of the served lists are shared out. None of these needs pairs or clicks."""

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.metrics.base import ItemMetric, Metric, Rows
from fairrec_core.metrics.observations import Observations


def _shares(users: np.ndarray, slots: np.ndarray, lengths: np.ndarray, k: int) -> Rows:
    """From the slots that each user gives each segment. A user with no list leaves out all k slots."""
    segments = slots.shape[1]
    empty = lengths[users] == 0
    count = np.where(empty, k, lengths[users]).repeat(segments)
    value = np.where(empty[:, None], np.nan, slots[users]).ravel()
    return Rows(users.repeat(segments), value, np.tile(np.arange(segments), len(users)), count=count)


class ExposureShare(Metric):
    """An item segment's share of the first K slots."""

    needs = ("lists",)
    suffix = "@"
    by_item = "must"
    reads_slots = True
    is_share = True
    topic = "the share of the slots"
    meaning = "a group's share of the slots"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        top = seen.top(self.number)
        return [_shares(seen.owed_a_list, (top @ groups.members).toarray(), np.diff(top.indptr), self.number)]


class ColdShare(Metric):
    """The share of the first K slots that goes to items which the night did not train on."""

    needs = ("lists", "new_items")
    reads_slots = True
    suffix = "@"
    topic = "the new items' share of the slots"
    meaning = "the new items' share of the slots"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        top = seen.top(self.number)
        return [_shares(seen.owed_a_list, (top @ seen.new_items)[:, None], np.diff(top.indptr), self.number)]


class Coverage(ItemMetric):
    """The share of the catalogue that is in someone's first k items. It grows with the number of users counted."""

    needs = ("lists",)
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
        places = np.arange(catalogue_size - len(totals) + 1, catalogue_size + 1)
        return float((2 * places - catalogue_size - 1) @ np.sort(totals) / (catalogue_size * totals.sum()))
