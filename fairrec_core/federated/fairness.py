"""The factor L by which a client scales its update."""

import numpy as np


def scaling(losses: np.ndarray, sizes: np.ndarray, beta: float, alpha: int = 1, exact: bool = False) -> np.ndarray:
    """L of each group, for the objective loss + β·gap^α. It is 1 ∓ β·α·gap^(α-1), and never below 0.

    The gap is between the best and the worst served of the groups whose loss is known (not NaN); others keep 1. The
    paper's L is the objective's gradient only if each group is everyone, so `exact` divides by the group's share.
    >>> scaling(np.array([0.3, 0.6]), np.array([3, 1]), beta=0.5).tolist()
    [0.5, 1.5]
    """
    factors = np.ones(len(losses))
    known = losses[~np.isnan(losses)]
    if not known.size or known.min() == known.max():
        return factors
    ends = [np.nanargmin(losses), np.nanargmax(losses)]
    push = np.array([-1, 1]) * beta * alpha * np.ptp(known) ** (alpha - 1)
    factors[ends] += push * sizes.sum() / sizes[ends] if exact else push
    return np.maximum(factors, 0)
