"""What each candidate is expected to add to ndcg.

The ndcg of two similar policies differs by a few clicks, so choosing by it would chase noise. A Poisson regression on
all the tuning users' candidates gives a smooth stand-in. It also learns where the model underrates a group.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fairrec_core.metrics import Lists
from fairrec_core.metrics.accuracy import discount
from fairrec_core.policy import Batch

SAMPLE = 30_000  # of the clicked candidates, and of the others
NEWTON_STEPS = 8
PRIOR_SLOPE = 0.5  # without clicks, a candidate is worth rank^-0.5
SCORE_RIDGE = 10.0
ITEM_RIDGE = 100.0  # a group is taken to be misjudged by about a tenth, until clicks say otherwise


class ExpectedGain:
    """Call it with the lists that a policy gives. The result is 1 for the model's own."""

    def __init__(
        self, batches: Sequence[Batch], positives: sparse.csr_array | None, traits: Sequence[np.ndarray], k: int
    ) -> None:
        """`batches` hold the same candidates on each scale, and each of the `traits` has a number for every item."""
        items = batches[0].items
        self.k = min(k, items.shape[1])
        self.stride = int(items.max()) + 2
        gains = np.where(items >= 0, (1.0 + np.arange(items.shape[1])) ** -PRIOR_SLOPE, 0)
        if positives is not None and (fitted := _fitted(batches, positives, traits, self.k)) is not None:
            gains = fitted
        order = np.argsort(items, axis=1)
        self.cells = self._cells(np.take_along_axis(items, order, axis=1)).ravel()
        self.gains = np.take_along_axis(gains, order, axis=1).ravel()
        self.unrepaired = float(gains[:, : self.k].sum(axis=0) @ discount(np.arange(self.k)))

    def _cells(self, items: np.ndarray) -> np.ndarray:
        return np.arange(len(items))[:, None] * self.stride + items

    def __call__(self, lists: Lists | None) -> float:
        if lists is None or not self.unrepaired:
            return 1.0
        gains = self.gains[np.searchsorted(self.cells, self._cells(lists.items[:, : self.k]))]
        return float(gains.sum(axis=0) @ discount(np.arange(self.k))) / self.unrepaired


def _fitted(
    batches: Sequence[Batch], positives: sparse.csr_array, traits: Sequence[np.ndarray], k: int
) -> np.ndarray | None:
    """Users × candidates, or None where the clicks do not show that better ranks are clicked more."""
    items = batches[0].items
    counts = np.diff(positives.indptr)
    counted = (items >= 0) & (counts > 0)[:, None]
    worth = np.zeros(items.shape)
    user, place = Lists(items).hits(positives)
    worth[user, place] = 1 / np.cumsum(discount(np.arange(k)))[np.minimum(counts[user], k) - 1]
    if not worth.any():
        return None

    rng = np.random.default_rng(0)
    strata = [np.flatnonzero(mask) for mask in (worth > 0, counted & (worth == 0))]
    drawn = [rng.choice(cells, SAMPLE) if len(cells) > SAMPLE else cells for cells in strata]
    weight = np.repeat([len(a) / max(len(b), 1) for a, b in zip(strata, drawn, strict=True)], [*map(len, drawn)])
    cells = np.concatenate(drawn)
    log_rank = np.broadcast_to(-np.log1p(np.arange(items.shape[1])), items.shape)
    scores = [log_rank, log_rank**2 / 10, *(_tamed(batch.scaled, counted) for batch in batches)]
    rows = np.unravel_index(cells, items.shape)
    design = np.column_stack([np.ones(len(cells)), *(one[rows] for one in scores), *(t[items[rows]] for t in traits)])
    ridge = np.array([0.0] + [SCORE_RIDGE] * len(scores) + [ITEM_RIDGE] * len(traits))
    slopes = _poisson(design, worth[rows] / worth[user, place].mean(), weight, ridge)

    by_item = sum(slope * trait for slope, trait in zip(slopes[1 + len(scores) :], traits, strict=True))
    by_score = sum(slope * one for slope, one in zip(slopes[1:], scores, strict=False))
    gains = np.where(counted, np.exp(slopes[0] + by_score + (np.asarray(by_item)[items] if traits else 0)), 0)
    by_rank = gains.sum(axis=0) / counted.sum(axis=0).clip(1)
    return gains if np.isfinite(by_rank).all() and by_rank[0] > by_rank[by_rank > 0][-1] else None


def _tamed(scaled: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """About the middle, and with the tails drawn in, so that a few huge scores decide nothing."""
    values = scaled[counted]
    low, middle, high = np.quantile(values[:: 1 + len(values) // SAMPLE], [0.1, 0.5, 0.9])
    return np.arcsinh((np.where(counted, scaled, middle) - middle) / (high - low or 1))


def _poisson(design: np.ndarray, outcome: np.ndarray, weight: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Newton's method from the prior. The first column is the intercept, and the second -ln(rank)."""
    prior = np.zeros(design.shape[1])
    prior[1] = PRIOR_SLOPE
    prior[0] = np.log(weight @ outcome / (weight @ np.exp(design @ prior)))
    slopes = prior.copy()
    for _ in range(NEWTON_STEPS):
        expected = np.exp(design @ slopes)
        gradient = design.T @ (weight * (outcome - expected)) - ridge * (slopes - prior)
        step = np.linalg.solve((design.T * (weight * expected)) @ design + np.diag(ridge), gradient)
        moved = np.abs(design @ step).max()
        slopes += step / max(1, moved / 2)
        if moved < 0.01:
            break
    return slopes
