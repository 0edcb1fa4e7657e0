"""Scale (Zhu et al. 2021): ψ learns from targets in which the clicks of under-estimated items score higher."""

import numpy as np
from scipy import sparse

from fairrec_core.cold_start.autoencoder import DAMPING, Autoencoder
from fairrec_core.cold_start.rows import sample_users
from fairrec_core.scoring import Model
from fairrec_core.scoring.topk import BLOCK_CELLS, blocks
from fairrec_core.training import TrainingData

MAX_FACTOR = 1000.0
ROUNDS = 8


def scale_factors(means: np.ndarray, beta: float) -> np.ndarray:
    """(max_j m_j / m_i)^β, up to MAX_FACTOR.

    >>> scale_factors(np.array([2, 1, 0.5]), 2).tolist()
    [1.0, 4.0, 16.0]
    """
    means = np.maximum(means, 1e-6)
    return np.maximum((means / means.max()) ** beta, 1 / MAX_FACTOR) ** -1


def with_scale(model: Model, data: TrainingData, beta: float, seed: int) -> Model:
    psi = Autoencoder.of(model, data)
    raised = psi.matched()
    users = psi.z.users(sample_users(psi.z.scorer, seed))
    items = psi.z.items[psi.warm]
    lowest = min((users[block] @ items.T).min() for block in blocks(len(users), max(1, BLOCK_CELLS // len(items))))
    raised.data = np.maximum(raised.data - float(lowest), 0)
    means = raised.sum(axis=0) / psi.clicks.sum(axis=0)
    raised.data *= scale_factors(means, beta)[raised.indices] - 1
    return psi.applied(model, data.items, _least_error(psi, raised))


def _least_error(psi: Autoencoder, wanted: sparse.csr_array) -> np.ndarray:
    """The changes that minimize Σ_i ‖wanted[:, i] - changes · code_i‖, by reweighted least squares."""
    codes = psi.codes
    squares = (wanted * wanted).sum(axis=0)
    penalty = DAMPING * np.diag(np.append(np.ones(psi.basis.shape[1]), 0))
    errors = squares
    for _ in range(ROUNDS):
        weights = 1 / np.sqrt(np.maximum(errors, 1e-3 * squares.mean()) + 1e-12)
        weighted = codes * (weights / weights.sum())[:, None]
        changes = wanted @ np.linalg.solve(codes.T @ weighted + penalty, weighted.T).T.astype(np.float32)
        errors = squares + np.einsum("nd,nd->n", codes @ (changes.T @ changes) - 2 * (wanted.T @ changes), codes)
    return changes
