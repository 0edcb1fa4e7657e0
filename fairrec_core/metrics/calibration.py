"""Miscalibration and popularity lift (Abdollahpouri et al. 2019), over each user's first k items.

A user with a list but no history gives no value, and is counted as left out.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fairrec_core.data import Segments
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Observations


def category_mix(item_sets: sparse.csr_array, shares: sparse.csr_array) -> sparse.csr_array:
    """Each row's mean p(c|i) over its items that have a category. With no such item the row is empty."""
    mix = sparse.csr_array(item_sets @ shares)
    mix.data /= np.repeat(mix.sum(axis=1), np.diff(mix.indptr))
    return mix


def hellinger(p: sparse.csr_array, q: sparse.csr_array) -> np.ndarray:
    """‖√p - √q‖₂ / √2 for each row, and NaN where either row is empty.

    >>> hellinger(sparse.csr_array([[0.7, 0.3]]), sparse.csr_array([[1.0, 0.0]])).round(6).tolist()
    [0.404153]
    """
    distance = np.sqrt((p.sqrt() - q.sqrt()).power(2).sum(axis=1) / 2)
    return np.where((np.diff(p.indptr) > 0) & (np.diff(q.indptr) > 0), distance, np.nan)


class Miscalibration(Metric):
    """The Hellinger distance between the category mix of a user's history and that of their list."""

    needs = ("lists", "history", "categories")
    reads_slots = True
    better = "lower"
    topic = "the mismatch with users' tastes"
    meaning = "how far a list's mix of categories is from the user's own"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        wanted = category_mix(seen.history, seen.categories)
        given = category_mix(seen.top(seen.k), seen.categories)
        return [Rows(seen.owed_a_list, hellinger(wanted, given)[seen.owed_a_list])]


class PopularityLift(Metric):
    """(GAP_q - GAP_p) / GAP_p. GAP is the group's mean of the mean popularity of a history (p) or a list (q)."""

    needs = ("lists", "history")
    reads_slots = True
    better = "lower"
    bounds = None
    signed = True
    topic = "the pull towards popular items"
    meaning = "how much more popular a list is than the user's history, as a ratio"
    statistics = ("history_popularity", "list_popularity")

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.history is not None
        users = seen.owed_a_list
        with np.errstate(invalid="ignore"):
            p, q = ((s @ seen.items.popularity / np.diff(s.indptr))[users] for s in (seen.history, seen.top(seen.k)))
        incomplete = np.isnan(p + q)
        return [Rows(users, np.where(incomplete, np.nan, p)), Rows(users, np.where(incomplete, np.nan, q))]

    def finish(self, means: Sequence[np.ndarray]) -> np.ndarray:
        return means[1] / means[0] - 1


class PopularityGap(PopularityLift):
    """GAP_q - GAP_p. Taste groups are cut on lift's denominator, so this is the fairer way to compare them."""

    topic = "the pull towards popular items"
    meaning = "how much more popular a list is than the user's history"

    def finish(self, means: Sequence[np.ndarray]) -> np.ndarray:
        return means[1] - means[0]
