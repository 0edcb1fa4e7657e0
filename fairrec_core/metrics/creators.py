"""How the slots are shared out among the creators, who are too many to be segments.

A creator counts if the catalogue has an item with their `creator_id`. By an item attribute, only the segment's items
and their creators count. A slot whose item has no creator is left out.
"""

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.metrics.base import Rows
from fairrec_core.metrics.exposure import Coverage, gini
from fairrec_core.metrics.observations import Observations

FOLDS = 16  # of the users. A sum for each creator and each of 256 buckets would be as large as the lists


class CreatorMetric(Coverage):
    """Each creator's sums are stored under one of their items, so the evidence names no person."""

    needs = ("lists", "creators")
    is_exact = False
    better = "lower"
    statistics = ("creator_slots",)

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.creators is not None
        top = seen.top(seen.k).tocoo()
        index, segment = groups.explode(top.col)
        creator = seen.creators[top.col[index]]
        return [Rows(top.row[index], np.where(creator < 0, np.nan, 1.0), segment, item=creator, folds=FOLDS)]


class CreatorGini(CreatorMetric):
    """Σ (2i - n - 1)·x_i / (n·Σx), with x the n creators' slots among the first k, in rising order. 0 is even."""

    topic = "the concentration on a few creators"
    meaning = "how unevenly the slots are spread over the creators"

    def over_items(self, totals: np.ndarray, counts: np.ndarray, catalogue_size: int) -> float:
        return gini(totals, catalogue_size)


class CreatorZeroShare(CreatorMetric):
    """The share of the creators with no item in anyone's first k. It falls with the number of users counted."""

    topic = "the share of creators who get nothing"
    meaning = "the share of the creators whose items nobody is shown"

    def over_items(self, totals: np.ndarray, counts: np.ndarray, catalogue_size: int) -> float:
        return 1 - np.count_nonzero(totals) / catalogue_size
