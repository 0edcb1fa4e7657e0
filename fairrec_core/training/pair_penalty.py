"""The pairwise regulariser as a term of each training step."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairrec_core.data import Pairs
from fairrec_core.training.context import PairScorer
from fairrec_core.training.data import TrainingData
from fairrec_core.training.losses import pairwise_regulariser

PAIRS_PER_STEP = 1024


class Lottery:
    """Draws entries in proportion to their weights, each from the stratum that is asked for."""

    def __init__(self, weights: np.ndarray, strata: np.ndarray | None = None) -> None:
        strata = np.zeros(len(weights), int) if strata is None else strata
        entries = np.flatnonzero(weights)
        self.entries = entries[np.argsort(strata[entries], kind="stable")]
        self.ends = np.cumsum(weights[self.entries], dtype=float)
        self.totals = np.bincount(strata, weights)
        self.starts = np.cumsum(self.totals) - self.totals

    def draw(self, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        points = self.starts[strata] + rng.random(len(strata)) * self.totals[strata]
        return self.entries[np.searchsorted(self.ends[:-1], points, side="right")]


@dataclass(eq=False)
class PairPenalty:
    """λ·|Corr| on a sample of the pairs, whose gradient goes to stand-ins.

    The cheapest way to lower |Corr| on a few pairs is to bend those users' scores for those items, which helps
    nobody else. So the pairs give the value, and each hands its gradient to a freshly drawn user and two items of
    the same groups as its own. The only way left to lower the value is to move the groups as a whole.
    """

    data: TrainingData
    pairs: Pairs
    chances: np.ndarray  # they weigh the draw of `pairs`, and do not change the result's mean
    members: np.ndarray  # items × groups
    strength: float
    inter_group: bool
    device: str

    def __post_init__(self) -> None:
        self.kinds = np.unique(self.members, axis=0, return_inverse=True)[1]
        # The loss holds a row in place about as firmly as it has clicks, so this moves all rows alike.
        user_counts, item_counts = self.data.event_counts
        self.users = Lottery((user_counts > 0) + self.data.history.sum(axis=1))
        self.items = Lottery((item_counts > 0) + self.data.history.sum(axis=0), self.kinds)
        self.sample = Lottery(self.chances)

    def __call__(self, score: PairScorer, rng: np.random.Generator) -> Tensor:
        anywhere = np.zeros(PAIRS_PER_STEP, int)
        drawn = self.sample.draw(anywhere, rng)
        pairs = self.pairs[drawn]
        items = np.append(pairs.clicked, pairs.other)

        def both_scores(users: np.ndarray, items: np.ndarray) -> Tensor:
            return score(self._tensor(np.tile(users, 2)).long(), self._tensor(items).long())

        with torch.no_grad():
            scores = both_scores(pairs.user, items)
        stand_ins = both_scores(self.users.draw(anywhere, rng), self.items.draw(self.kinds[items], rng))
        return self.strength * pairwise_regulariser(
            *(scores + (stand_ins - stand_ins.detach())).chunk(2),
            *self._tensor(self.members[items]).chunk(2),
            inter_group=self.inter_group,
            weights=self._tensor(1 / self.chances[drawn]).float(),
        )

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)
