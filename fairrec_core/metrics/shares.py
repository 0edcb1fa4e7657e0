"""Metrics in which each user splits a total over the item segments."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from fairrec_core.data import Segments
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Observations


@dataclass(frozen=True)
class Amounts:
    """What some users give to each item.

    Args:
        users: Positions in `Observations.users`.
        given: A row for each of them, and a column for each item.
        left_out: As how many rows without a value a user counts who gives nothing.
    """

    users: np.ndarray
    given: sparse.csr_array
    left_out: float = 1

    @cached_property
    def whole(self) -> np.ndarray:
        return self.given.sum(axis=1)

    @property
    def totals(self) -> Rows:
        """A row for each user, as of a segment that gets nothing."""
        is_empty = self.whole == 0
        return Rows(self.users, np.where(is_empty, np.nan, 0.0), count=np.where(is_empty, self.left_out, self.whole))

    def rows(self, groups: Segments) -> Rows:
        """A row for each user and segment."""
        totals = self.totals
        assert totals.count is not None
        value = (self.given @ groups.members).toarray() + totals.value[:, None]
        segment = np.tile(np.arange(len(groups)), len(self.users))
        return Rows(self.users.repeat(len(groups)), value.ravel(), segment, count=totals.count.repeat(len(groups)))


class ShareMetric(Metric):
    """Write `amounts`. `collect` sums them without a row for each segment that a user gives nothing."""

    needs: ClassVar[tuple[str, ...]] = ("lists",)
    suffix = "@"
    by_item = "must"
    is_share = True

    @abstractmethod
    def amounts(self, seen: Observations) -> Sequence[Amounts]:
        """One for each statistic."""

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        return [amounts.rows(groups) for amounts in self.amounts(seen)]

    def of_slots(self, seen: Observations, slots: sparse.csr_array) -> Amounts:
        """From the weight of each slot, as users × items. A user with no list leaves out all K slots."""
        owed = seen.owed_a_list
        return Amounts(owed, slots if len(owed) == len(seen.users) else slots[owed], self.number)
