"""What a remedy will cost of cold_ndcg@K on new items that tuning has not seen.

A few popular items decide the loss on the tuning items, so it can look small by luck. The model's own forecast needs
no click and covers all new items, but is only as good as the model. So the measured loss is raised towards the
forecast, as far as its sampling error over items allows.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit

from fairrec_core.cold_start.floor import depth_among, log_odds
from fairrec_core.cold_start.rows import ZScores, sample_users, vectors_of
from fairrec_core.data import incidence
from fairrec_core.metrics.accuracy import discount
from fairrec_core.scoring import Model
from fairrec_core.scoring.topk import BLOCK_CELLS, blocks
from fairrec_core.training import HeldOut, TrainingData

STANDARD_ERRORS = 3  # many, as the errors have a long tail and the search picks the luckiest of several strengths


class NewItemCost:
    """The share of cold_ndcg@`k` that a model loses against `before`."""

    def __init__(self, before: Model, data: TrainingData, tuning: HeldOut, k: int, seed: int) -> None:
        self.measured = MeasuredNdcg(data, tuning, k)
        self.forecast = ForecastNdcg(before, data, k, seed)
        self.measured_before = self.measured(before)
        self.forecast_before = self.forecast(before)

    def __call__(self, model: Model) -> float:
        with np.errstate(divide="ignore", invalid="ignore"):
            losses = 1 - self.measured(model) / self.measured_before
            error = np.sqrt((len(losses) - 2) * losses[1:].var())
        measured = losses[0] if self.measured_before[0] else 0.0
        forecast = 1 - self.forecast(model) / self.forecast_before
        # Where one item has all the hits, the error is NaN and sets no limit.
        return float(max(measured, np.fmin(forecast, measured + STANDARD_ERRORS * error)))


class MeasuredNdcg:
    """The sum of the users' ndcg on all tuning items (place 0), then with each item left out of the lists."""

    def __init__(self, data: TrainingData, tuning: HeldOut, k: int) -> None:
        assert tuning.cold_events is not None and tuning.cold_items is not None
        clicks = tuning.cold_events[tuning.cold_events.clicked]
        self.data = data
        self.among = tuning.cold_items
        self.k = depth_among(data.items, self.among, k)
        self.users, rows = np.unique(clicks.user, return_inverse=True)
        self.truth = incidence(rows, clicks.item, (len(self.users), len(data.items)))

    def __call__(self, model: Model) -> np.ndarray:
        lists = _lists(model, self.data, self.users, self.among, self.k + 1)
        user, rank = np.nonzero(lists >= 0)
        item = lists[user, rank]
        hits = np.zeros(lists.shape)
        hits[user, rank] = self.truth[user, item] / _ideal(np.diff(self.truth.indptr), self.k)[user]
        discounts = np.append(discount(np.arange(self.k)), 0)
        gains = hits * discounts
        # Without an item, its own gain is lost and each later hit moves up by one place.
        rises = hits * -np.diff(discounts, prepend=1)
        changes = rises.sum(axis=1, keepdims=True) - rises.cumsum(axis=1) - gains
        by_item = np.bincount(item, changes[user, rank], len(self.among))[self.among]
        return (gains.sum() + np.append(0, by_item)).round(9)


class ForecastNdcg:
    """The sum of the users' ndcg on all new items, with the floor's w_ui under `before` in place of clicks."""

    def __init__(self, before: Model, data: TrainingData, k: int, seed: int) -> None:
        warm = np.flatnonzero(data.items.warm)
        self.data = data
        self.new = ~data.items.warm
        self.k = depth_among(data.items, self.new, k)
        self.z = ZScores.of(vectors_of(before), warm)
        self.slope, self.odds = log_odds(self.z, data.history, warm, np.random.default_rng(seed))
        self.users = sample_users(self.z.scorer, seed)
        items = self.z.items[np.flatnonzero(self.new)]
        parts = (self.users[block] for block in blocks(len(self.users), max(1, BLOCK_CELLS // len(items))))
        likes = [expit(self.slope * self.z.users(part) @ items.T + self.odds[part, None]).sum(axis=1) for part in parts]
        self.ideal = _ideal(np.concatenate(likes), self.k)

    def __call__(self, model: Model) -> float:
        lists = _lists(model, self.data, self.users, self.new, self.k)
        row, rank = np.nonzero(lists >= 0)
        users = self.users[row]
        chances = expit(self.slope * self.z.pairs(users, lists[row, rank]) + self.odds[users])
        return float((chances * discount(rank) / self.ideal[row]).sum())


def _lists(model: Model, data: TrainingData, users: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
    nothing = sparse.csr_array((len(users), len(data.items)), dtype=bool)
    return model.rank(data.users.ids.ids.take(users), data.items, nothing, k, among).items


def _ideal(positives: np.ndarray, k: int) -> np.ndarray:
    """The best DCG of a list of `k` with so many positives, which need not be a whole number."""
    return np.interp(positives, np.arange(1, k + 1), np.cumsum(discount(np.arange(k))))
