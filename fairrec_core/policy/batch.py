"""Many requests at once, in integer codes. The search and tables come through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairrec_core.policy.greedy import CANDIDATES_AT_ONCE, OBJECTIVES, Mix, greedy_order
from fairrec_core.policy.scales import from_0_to_1, scale_pairs, scale_rows
from fairrec_core.policy.shares import Shares, rows_of

SORT_FROM = 40  # a shorter list is found sooner by taking the best candidate again and again


class CodedTerm(NamedTuple):
    """A `CalibrationTerm` for the users and the item codes of a batch."""

    wanted: Shares  # users × classes
    shares: Shares  # items × classes
    objective: str
    weight: float


class Ranked(NamedTuple):
    """Users × ranks. A short list is padded with item -1 and score -inf."""

    items: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Batch:
    """Users × candidates, each row in the model's order. Make it once with `of`, and rank it under many offsets."""

    scale: str
    items: np.ndarray
    scores: np.ndarray
    scaled: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, scores: np.ndarray, tie_order: np.ndarray, scale: str) -> "Batch":
        """Order and scale the candidates.

        Args:
            items: Item codes as users × candidates, in any order, with -1 for no candidate.
            scores: The model's. A candidate whose score is NaN or -inf is left out.
            tie_order: All item codes in the order that breaks ties, as `Catalogue.tie_order` has them.
            scale: One of `SCALES`.
        """
        scores = np.where((items >= 0) & (scores > -np.inf), scores, -np.inf).astype(float)
        items = np.where(scores > -np.inf, items, -1)
        falling = (scores[:, 1:] < scores[:, :-1]) | (items[:, 1:] < 0)
        if (rows := np.flatnonzero(~falling.all(axis=1))).size:
            order = np.lexsort((np.append(np.argsort(tie_order), 0)[items[rows]], -scores[rows]))
            items[rows] = np.take_along_axis(items[rows], order, axis=1)
            scores[rows] = np.take_along_axis(scores[rows], order, axis=1)
        return cls(scale, items, scores, scale_rows(scale, scores))

    def take(self, users: np.ndarray) -> "Batch":
        """Only the rows of these `users`."""
        return Batch(self.scale, self.items[users], self.scores[users], self.scaled[users])

    def without_repeats(self) -> np.ndarray:
        """The mask for `among` that keeps an item which a row holds twice only at its best score."""
        order = np.argsort(self.items, axis=1, kind="stable")
        is_first = np.diff(np.take_along_axis(self.items, order, axis=1), axis=1, prepend=-1) > 0
        kept = np.empty_like(is_first)
        np.put_along_axis(kept, order, is_first, axis=1)
        return kept

    def rank(
        self,
        offsets: np.ndarray,
        k: int,
        terms: Sequence[CodedTerm] = (),
        depth: int = 100,
        among: np.ndarray | None = None,
    ) -> Ranked:
        """Each user's list. A longer list starts with the shorter one.

        Args:
            offsets: What is added to each item code's scaled score.
            k: The length of a list.
            terms: What to calibrate.
            depth: How many of the best candidates calibration chooses from. The rest follow in their order.
            among: A mask in the shape of `items`, to rank only some of the candidates.
        """
        adjusted = np.append(offsets, 0.0)[self.items]
        adjusted += self.scaled
        if among is not None:
            adjusted[~among] = -np.inf
        best = _best(self.items, adjusted, max(k, min(depth, self.items.shape[1])) if terms else k)
        if terms:
            _calibrate(Ranked(best.items[:, :depth], best.scores[:, :depth]), terms, min(k, depth))
        return Ranked(best.items[:, :k], best.scores[:, :k])

    def pair_scores(self, offsets: np.ndarray, users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The scores of pairs under the offsets. Calibration builds lists, and leaves pairs as they are.

        Args:
            offsets: What is added to each item code's scaled score. With zeros, the result is the scaled scores.
            users: Each pair's row of this batch.
            items: Item codes, as pairs × 2.
            scores: The model's, as pairs × 2.
        """
        return scale_pairs(self.scale, scores.astype(float), users, self.scores) + offsets[items]


def _best(items: np.ndarray, adjusted: np.ndarray, k: int) -> Ranked:
    """Ties go to the earlier candidate. `adjusted` is overwritten."""
    users, candidates = items.shape
    best = Ranked(np.full((users, k), -1, np.int32), np.full((users, k), -np.inf))
    length = min(k, candidates)
    if length >= SORT_FROM:
        order = np.argsort(-adjusted, axis=1, kind="stable")[:, :length]
        best.items[:, :length] = np.take_along_axis(items, order, axis=1)
        best.scores[:, :length] = np.take_along_axis(adjusted, order, axis=1)
    else:
        rows = np.arange(users)
        for place in range(length):
            picks = adjusted.argmax(axis=1)
            best.items[:, place] = items[rows, picks]
            best.scores[:, place] = adjusted[rows, picks]
            adjusted[rows, picks] = -np.inf
    best.items[best.scores == -np.inf] = -1
    return best


def _calibrate(best: Ranked, terms: Sequence[CodedTerm], k: int) -> None:
    """Rebuild the first `k` places of `best`, in place."""
    if not (best.items >= 0).any():
        return
    users, depth = best.items.shape
    step = max(1, CANDIDATES_AT_ONCE // depth)
    for start in range(0, users, step):
        rows = np.arange(start, min(start + step, users))
        items = best.items[rows]
        scores = best.scores[rows]
        mixes = [
            Mix(rows_of(term.wanted, rows), term.shares, items, OBJECTIVES[term.objective], term.weight)
            for term in terms
        ]
        order = greedy_order(from_0_to_1(scores, items >= 0), mixes, k)
        best.items[rows, :k] = np.where(order < 0, -1, np.take_along_axis(items, order, axis=1))
        best.scores[rows, :k] = np.where(order < 0, -np.inf, np.take_along_axis(scores, order, axis=1))
