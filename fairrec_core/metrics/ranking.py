"""More measures of a list's accuracy. As in `accuracy`, a user with a positive but no list scores 0."""

from abc import abstractmethod

import numpy as np

from fairrec_core.data import Segments
from fairrec_core.data.records import owners
from fairrec_core.metrics.accuracy import ListAccuracy, discount
from fairrec_core.metrics.base import Rows
from fairrec_core.metrics.observations import Observations


class OfHits(ListAccuracy):
    """A sum over each user's hits in the first K ranks."""

    @abstractmethod
    def credit(self, rank: np.ndarray, number: np.ndarray, positives: np.ndarray) -> np.ndarray:
        """What each hit adds, from its rank, its number among its user's hits (both from 1) and their positives."""

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.truth is not None
        user, rank = (part[seen.hits[1] < self.number] for part in seen.hits)  # by user, then by rank
        number = np.arange(1, len(user) + 1) - np.searchsorted(user, user)
        positives = np.diff(seen.truth.indptr)
        judged = np.flatnonzero(positives)
        credit = self.credit(rank + 1, number, positives[user])
        return [Rows(judged, np.bincount(user, credit, len(positives))[judged].astype(float))]


class MeanAveragePrecision(OfHits):
    """Σ precision@r over the hits at ranks r ≤ K, divided by the user's positives, as in trec_eval and RecTools.

    >>> MeanAveragePrecision("map@5", 5).credit(np.array([1, 4]), np.array([1, 2]), np.array([3, 3])).sum().item()
    0.5
    """

    topic = "the average precision of the lists"
    meaning = "how many of a user's clicks the list held, and how few other items stood above them"

    def credit(self, rank: np.ndarray, number: np.ndarray, positives: np.ndarray) -> np.ndarray:
        return number / rank / positives


class MeanReciprocalRank(OfHits):
    """1 / r for the rank r of the first hit, and 0 without a hit in the first K ranks."""

    topic = "the rank of the first hit"
    meaning = "how near the top of the list the first item stood that the user went on to click"

    def credit(self, rank: np.ndarray, number: np.ndarray, positives: np.ndarray) -> np.ndarray:
        return (number == 1) / rank


class HitRate(OfHits):
    """1 if the first K ranks hold a hit, and else 0."""

    topic = "the hit rate"
    meaning = "the share of users whose list held something that they went on to click"

    def credit(self, rank: np.ndarray, number: np.ndarray, positives: np.ndarray) -> np.ndarray:
        return (number == 1).astype(float)


class GradedNdcg(ListAccuracy):
    """Σ gain / log2(1 + r) over the hits at ranks r ≤ K, divided by the same for the user's K highest gains.

    The gain counts as it is, as in Järvelin and Kekäläinen 2002, and not as 2^gain - 1. A user whose positives have no
    gain above 0 gives no value, and is counted as left out.
    """

    needs = ("lists", "truth", "gains")
    topic = "the graded quality of the lists"
    meaning = "how high the lists put what users went on to like most"

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.truth is not None and seen.lists is not None and seen.gains is not None
        user, rank = (part[seen.hits[1] < self.number] for part in seen.hits)
        gains = seen.gains[user, seen.lists.items[user, rank]] if len(user) else np.zeros(0)
        reached = np.bincount(user, gains * discount(rank), len(seen.users))

        owner = owners(seen.gains)
        falling = seen.gains.data[np.lexsort((-seen.gains.data, owner))]
        place = np.arange(len(owner)) - seen.gains.indptr[owner]
        ideal = np.bincount(owner, falling * discount(place) * (place < self.number), len(seen.users))
        judged = np.flatnonzero(np.diff(seen.truth.indptr))
        with np.errstate(invalid="ignore"):
            return [Rows(judged, reached[judged] / ideal[judged])]
