"""The exposure floor for any model, from its candidates and their scaled scores alone."""

import numpy as np

from fairrec_core.cold_start.floor import lifts_to_floor
from fairrec_core.metrics.accuracy import discount
from fairrec_core.policy import Batch


class CandidateExposure:
    """E_i of `floor`, over the users who have item i among their candidates, all of whom count alike."""

    def __init__(self, batch: Batch, offsets: np.ndarray, new: np.ndarray, k: int) -> None:
        self.batch = batch
        self.offsets = offsets
        self.among = np.append(new, False)[batch.items]
        self.codes, self.demand = np.unique(batch.items[self.among], return_counts=True)
        self.k = min(k, batch.items.shape[1])
        self.spread = float(batch.scaled[self.among].std()) if self.codes.size else 0.0

    def __call__(self, lifts: np.ndarray) -> np.ndarray:
        offsets = self.offsets.copy()
        offsets[self.codes] += lifts
        best = self.batch.rank(offsets, self.k, among=self.among).items
        user, rank = np.nonzero(best >= 0)
        return np.bincount(best[user, rank], discount(rank), len(offsets))[self.codes] / self.demand


def floor_lifts(batch: Batch, offsets: np.ndarray, new: np.ndarray, strength: float, k: int) -> np.ndarray:
    """A lift of at least 0 for each item code. No click is used.

    Args:
        batch: The candidates of the users to tune on.
        offsets: What each item code gets besides.
        new: A mask of the new items.
        strength: The floor, as a multiple of the new items' mean expected MDG before any lift.
        k: MDG's cut-off.
    """
    exposure = CandidateExposure(batch, offsets, new, k)
    lifts = np.zeros(len(offsets))
    if count := len(exposure.codes):
        lifts[exposure.codes] = lifts_to_floor(exposure, strength, np.zeros(count), count)
    return lifts
