"""What a log of impressions shows beyond exposure: clicks, positions, engagement and popularity."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Impressions, Observations


class ImpressionMean(Metric):
    """The mean of one value for each impression, at any position."""

    needs: ClassVar[tuple[str, ...]] = ("impressions",)
    by_item = "may"

    @abstractmethod
    def values(self, shown: Impressions, seen: Observations) -> np.ndarray:
        """One for each of `shown`."""

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.impressions is not None
        shown = seen.impressions
        index, segment = groups.explode(shown.item)
        return [Rows(shown.user[index], self.values(shown, seen)[index], segment)]


class ClickRate(ImpressionMean):
    """Clicks over impressions."""

    is_accuracy = True
    topic = "the click rate"
    meaning = "the share of the impressions that were clicked"

    def values(self, shown: Impressions, seen: Observations) -> np.ndarray:
        return shown.clicked.astype(float)


class EqualPositionClickRate(Metric):
    """The mean, over the positions up to K that the log has, of the click rate at that position.

    Every segment gets the same mix of positions, so none looks less liked for being shown further down. A segment
    that was never shown at one of them has no value.
    """

    needs = ("impressions", "positions")
    suffix = "@"
    by_item = "may"
    is_accuracy = True
    level_name = "position"
    topic = "the click rate at equal position"
    meaning = "the click rate, had every group been shown equally often at each position"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        shown = seen.within(self.number).impressions
        assert shown is not None
        index, segment = groups.explode(shown.item)
        clicked = np.where(shown.position > 0, shown.clicked, np.nan)
        return [Rows(shown.user[index], clicked[index], segment, np.maximum(shown.position[index], 1))]


class MeanPosition(ImpressionMean):
    """The mean position of the impressions, from 1."""

    needs = ("impressions", "positions")
    better = "lower"
    bounds = None
    topic = "the mean position"
    meaning = "how far down the page the items were shown"

    def values(self, shown: Impressions, seen: Observations) -> np.ndarray:
        return np.where(shown.position > 0, shown.position, np.nan)


class Engagement(ImpressionMean):
    """The logged engagement over the impressions. One without any counts 0, so that fewer clicks cannot raise it."""

    needs = ("impressions", "engagement")
    bounds = None
    is_accuracy = True
    topic = "the engagement"
    meaning = "the engagement, such as seconds watched, for each impression"

    def values(self, shown: Impressions, seen: Observations) -> np.ndarray:
        return np.nan_to_num(shown.engagement.astype(float))


class MeanPopularity(ImpressionMean):
    """The mean popularity of the items that were shown. Unlike lift, it counts the users without a history too."""

    needs = ("impressions", "popularity")
    better = "lower"
    bounds = None
    topic = "the popularity of what is shown"
    meaning = "the mean share of users who had clicked a shown item before"

    def values(self, shown: Impressions, seen: Observations) -> np.ndarray:
        return seen.items.popularity[shown.item]
