"""Pairwise fairness (Beutel et al. 2019). j is the clicked item of a pair, j' the other, and s a segment.

Each metric is averaged over engagement levels. A tie counts `tie_credit`, and an empty cell has no value.
"""

from typing import ClassVar

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.metrics.base import ByItem, Metric, Rows
from fairrec_core.metrics.observations import Observations, ScoredPairs


def _wins(first: np.ndarray, second: np.ndarray, tie_credit: float) -> np.ndarray:
    return (first > second) + tie_credit * (first == second)


class PairMetric(Metric):
    needs = ("pairs",)
    by_item: ClassVar[ByItem] = "must"


class PairwiseAccuracy(PairMetric):
    """P(j scores above j' | j in s)."""

    by_item: ClassVar[ByItem] = "may"
    is_accuracy = True
    other_in_segment: bool | None = None
    topic = "ranking accuracy"
    meaning = "how often a clicked item is ranked above an unclicked one"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.pairs is not None
        index, segment = groups.explode(seen.pairs.clicked)
        pairs = seen.pairs[index]
        columns = [pairs.user, _wins(pairs.clicked_score, pairs.other_score, seen.tie_credit), segment, pairs.level]
        if self.other_in_segment is not None:
            keep = np.flatnonzero(groups.contains(pairs.other, segment) == self.other_in_segment)
            columns = [column[keep] for column in columns]
        user, value, segment, level = columns
        return [Rows(user, value, segment, level)]


class IntraGroupAccuracy(PairwiseAccuracy):
    """P(j scores above j' | j in s, j' in s)."""

    by_item = "must"
    other_in_segment = True
    topic = "ranking accuracy within a group"
    meaning = "how often a clicked item is ranked above an unclicked one of its own group"


class InterGroupAccuracy(PairwiseAccuracy):
    """P(j scores above j' | j in s, j' not in s)."""

    by_item = "must"
    other_in_segment = False
    topic = "ranking accuracy against other groups"
    meaning = "how often a clicked item is ranked above an unclicked one of another group"


def _mixed_rows(pairs: ScoredPairs, groups: Segments, if_clicked: np.ndarray, if_other: np.ndarray) -> Rows:
    """A row for each segment that holds exactly one item of a pair, with the value for that item."""
    parts = []
    for own, opposite, value in ((pairs.clicked, pairs.other, if_clicked), (pairs.other, pairs.clicked, if_other)):
        index, segment = groups.explode(own)
        mixed = ~groups.contains(opposite[index], segment)
        parts.append((pairs.user[index][mixed], value[index][mixed], segment[mixed], pairs.level[index][mixed]))
    user, value, segment, level = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Rows(user, value, segment, level)


class Exposure(PairMetric):
    """P(the item in s scores higher | exactly one item is in s), whichever was clicked."""

    meaning = "how often a group's item is ranked above another group's"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.pairs is not None
        if_clicked = _wins(seen.pairs.clicked_score, seen.pairs.other_score, seen.tie_credit)
        if_other = _wins(seen.pairs.other_score, seen.pairs.clicked_score, seen.tie_credit)
        return [_mixed_rows(seen.pairs, groups, if_clicked, if_other)]


class MixedClickShare(PairMetric):
    """P(the item in s was clicked | exactly one item is in s): the exposure that its clicks would earn it."""

    better = None
    gates = False

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.pairs is not None
        return [_mixed_rows(seen.pairs, groups, np.ones(len(seen.pairs)), np.zeros(len(seen.pairs)))]


class PairTieRate(PairMetric):
    """The share of pairs whose two scores are equal."""

    by_item = "never"
    better = "lower"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.pairs is not None
        return [Rows(seen.pairs.user, (seen.pairs.clicked_score == seen.pairs.other_score).astype(float))]
