"""The autoencoder ψ of Gen and Scale (Zhu et al. 2021), which maps an item's column of scores to a new column.

ψ is affine and a column is linear in the item's row, so ψ can be written without any column:

    ψ(item)_u = z_ui + change_u · code_i

code_i is the item's row, whitened, and a constant. Training finds each user's change.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fairrec_core.cold_start.repair import Repair, repaired
from fairrec_core.cold_start.rows import USERS_AT_ONCE, ZScores, vectors_of
from fairrec_core.data import Catalogue
from fairrec_core.errors import InputError
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import TrainingData

ROUNDING = 1e-8  # a direction with less than this share of the largest variance is lost in float32
DAMPING = 0.05  # shrinks the directions in which new items vary and warm ones hardly do


@dataclass(frozen=True)
class Autoencoder:
    z: ZScores
    warm: np.ndarray  # the codes of the warm items that someone clicked
    clicks: sparse.csr_array  # users × those items
    basis: np.ndarray  # whitens an item's centred row
    shrinkage: np.ndarray  # of each entry of a code, from 0 to 1

    @classmethod
    def of(cls, model: Model, data: TrainingData) -> Self:
        warm = np.unique(data.history.indices)
        if not warm.size:
            raise InputError("gen and scale learn from clicks on warm items, and there is none. Train on more days.")
        z = ZScores.of(vectors_of(model), warm)
        rows = z.items[:-1].astype(np.float64)
        moments = rows.T @ rows / len(rows)
        units = np.sqrt(np.where(moments.diagonal() > 0, moments.diagonal(), np.inf))
        spectrum, axes = np.linalg.eigh(moments / np.outer(units, units))
        kept = spectrum > ROUNDING * spectrum.max()
        whitening = axes[:, kept] / np.sqrt(spectrum[kept]) / units[:, None]
        warm_variances, rotation = np.linalg.eigh(whitening.T @ z.covariance @ whitening)
        warm_variances = warm_variances.clip(ROUNDING)
        shrinkage = np.append(warm_variances / (warm_variances + DAMPING), 1).astype(np.float32)
        return cls(z, warm, data.history[:, warm], (whitening @ rotation).astype(np.float32), shrinkage)

    @property
    def codes(self) -> np.ndarray:
        return np.column_stack([self.z.items[self.warm] @ self.basis, np.ones(len(self.warm), np.float32)])

    def matched(self) -> sparse.csr_array:
        """z_ui at each click, laid out as `clicks`."""
        cells = self.clicks.tocoo()
        scores = self.z.pairs(cells.row, self.warm[cells.col])
        return sparse.csr_array((scores, self.clicks.indices, self.clicks.indptr), self.clicks.shape)

    def applied(self, model: Model, items: Catalogue, changes: np.ndarray) -> Model:
        """ψ on the new items, put back on each user's scale: ψ of the warm items has their old mean and spread."""
        columns = np.zeros((len(changes) + 1, len(self.basis)), np.float32)
        for start in range(0, len(changes), USERS_AT_ONCE):
            users = np.arange(start, min(start + USERS_AT_ONCE, len(changes)))
            before = self.z.users(users)
            after = before + changes[users, :-1] @ self.basis.T
            columns[users] = (after / self.z.spread_of(after)[:, None] - before) * self.z.spread(users)[:, None]
        return repaired(model, items, columns, SecondVector(self.z.mean))


@dataclass(frozen=True)
class SecondVector(Repair):
    """Repeats a new item's centred row, where each user holds what ψ adds to their vector."""

    kind = "second_vector"
    mean: np.ndarray  # of the warm items' rows

    def columns(self, scorer: VectorScorer, codes: np.ndarray, items: Catalogue) -> np.ndarray:
        vectors = scorer.item_vectors[codes, : len(self.mean) - 1]
        return np.column_stack([vectors, scorer.item_offsets[codes]]) - self.mean
