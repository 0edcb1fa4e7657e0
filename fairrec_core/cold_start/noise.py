"""Noise, the baseline of Zhu et al. 2021. It is a product of random vectors, so that the model stays one of vectors."""

from dataclasses import dataclass

import numpy as np

from fairrec_core.cold_start.repair import Repair, repaired
from fairrec_core.cold_start.rows import ZScores, vectors_of
from fairrec_core.data import Catalogue
from fairrec_core.scoring import Model, VectorScorer

FACTORS = 32


@dataclass(frozen=True)
class RandomDirection(Repair):
    """A unit vector that follows from the item's id. All have one length, so no item gains by luck."""

    kind = "random_direction"
    seed: int

    def columns(self, scorer: VectorScorer, codes: np.ndarray, items: Catalogue) -> np.ndarray:
        draws = np.array([np.random.default_rng([self.seed, key]).normal(size=FACTORS) for key in items.ids.hashes])
        return draws / np.linalg.norm(draws, axis=1, keepdims=True)


def with_noise(model: Model, items: Catalogue, deviation: float, seed: int) -> Model:
    """Add normal noise of this standard deviation to the z-scores of new items."""
    z = ZScores.of(vectors_of(model), np.flatnonzero(items.warm))
    spread = z.spread(np.arange(len(model.users) + 1))
    draws = np.random.default_rng(seed).standard_normal((len(spread), FACTORS), np.float32)
    return repaired(model, items, draws * (deviation * spread[:, None]), RandomDirection(seed))
