"""The network behind biased MF and SVD++, and its training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from fairrec_core.data import Events, incidence
from fairrec_core.errors import InputError
from fairrec_core.models.ratings import BiasedMf
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, TrainingData
from fairrec_core.training.loop import seeded, train

STEPS_PER_EPOCH = 24  # SVD++ sums whole histories at every step, so few large batches cost least
MAX_BATCH = 131_072
INITIAL_SPREAD = 0.05
Y_PENALTY = 10.0  # an event reads the y of a whole history, and its own item stands in for them all


@dataclass(frozen=True)
class Targets:
    """What is predicted: the ratings if there are any, and else whether each shown item was clicked."""

    are_ratings: bool
    count: int
    mean: float
    spread: float
    cells: sparse.csr_array  # the users × items that have a target

    @classmethod
    def of(cls, data: TrainingData, kind: str) -> "Targets":
        are_ratings = any(_is_rated(load()).any() for load in data.shards)
        cells = sparse.csr_array((len(data.users), len(data.items)), dtype=bool)
        sums = np.zeros(3)
        for load in data.shards:
            events = load()
            events = events[_is_rated(events)] if are_ratings else events
            values = (events.rating if are_ratings else events.clicked).astype(float)
            cells += incidence(events.user, events.item, cells.shape)
            sums += len(values), values.sum(), values @ values
        mean, square = sums[1:] / max(sums[0], 1)
        if square - mean**2 <= 1e-12 * square:
            raise InputError(
                f"the model {kind!r} needs ratings that differ, or both clicked and unclicked impressions, and the "
                "training days hold neither. Map a `rating` column, or use `kind: bpr` for clicks alone."
            )
        return cls(are_ratings, int(sums[0]), float(mean), float(np.sqrt(square - mean**2)), cells)

    def standardized(self, events: Events) -> np.ndarray:
        """So that the same settings suit five stars and a hundred points."""
        return ((events.rating if self.are_ratings else events.clicked).astype(np.float32) - self.mean) / self.spread


def _is_rated(events: Events) -> np.ndarray:
    return ~np.isnan(events.rating)


class SparseProduct(torch.autograd.Function):
    """A SciPy matrix times a tensor. Its gradient takes a fraction of the time of `embedding_bag`'s."""

    @staticmethod
    def forward(ctx: Any, left: sparse.csr_array, right: Tensor) -> Tensor:
        ctx.left = left
        return torch.as_tensor(left @ right.numpy(force=True), device=right.device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.as_tensor(ctx.left.T @ gradient.numpy(force=True), device=gradient.device)


class RatingNetwork(nn.Module):
    """The last entry of a row is its bias. With a `history` it is SVD++, and `implicit` is the paper's y."""

    def __init__(self, users: int, items: int, factors: int, history: sparse.csr_array | None) -> None:
        super().__init__()
        self.users = nn.Parameter(INITIAL_SPREAD * torch.randn(users, factors + 1))
        self.items = nn.Parameter(INITIAL_SPREAD * torch.randn(items, factors + 1))
        self.history = None
        if history is not None:
            sizes = np.diff(history.indptr)
            self.history = history.astype(np.float32)
            self.history.data /= np.sqrt(np.repeat(sizes, sizes))
            self.implicit = nn.Parameter(torch.zeros(items, factors + 1))

    def user_rows(self, users: Tensor) -> Tensor:
        if self.history is None:
            return self.users.index_select(0, users)
        distinct, position = users.unique(return_inverse=True)
        implied = SparseProduct.apply(self.history[distinct.numpy(force=True)], self.implicit)
        return (self.users.index_select(0, distinct) + implied).index_select(0, position)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        user = self.user_rows(users)
        item = self.items.index_select(0, items)
        return (user[:, :-1] * item[:, :-1]).sum(dim=1) + user[:, -1] + item[:, -1]

    def size(self, users: Tensor, items: Tensor) -> Tensor:
        """The mean over events of the squared length of the rows that the event reads."""
        total = self.users.square().sum(dim=1)[users].mean() + self.items.square().sum(dim=1)[items].mean()
        return total if self.history is None else total + self.implicit.square().sum(dim=1)[items].mean() * Y_PENALTY


def fit_ratings(settings: BiasedMf, data: TrainingData, context: Context) -> Model:
    rng = seeded(context)
    targets = Targets.of(data, settings.kind)
    history = (targets.cells if targets.are_ratings else data.history) if settings.reads_history else None
    network = RatingNetwork(len(data.users), len(data.items), settings.factors, history).to(context.device)
    optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
    batch_size = min(targets.count // STEPS_PER_EPOCH + 1, MAX_BATCH)

    def loss_of(events: Events) -> Tensor:
        users, items = (torch.as_tensor(codes, device=context.device).long() for codes in (events.user, events.item))
        wanted = torch.as_tensor(targets.standardized(events), device=context.device)
        loss = (network(users, items) - wanted).square().mean() + settings.regularization * network.size(users, items)
        return context.penalized(loss, network, rng)

    def start_epoch(epoch: int) -> Iterator[Events]:
        optimizer.param_groups[0]["lr"] = settings.learning_rate * (1 - epoch / settings.epochs)
        return data.batches(batch_size, rng, _is_rated if targets.are_ratings else None)

    train(network, start_epoch, loss_of, optimizer, context, settings.epochs)
    users = network.user_rows(torch.arange(len(data.users), device=context.device)).numpy(force=True) * targets.spread
    items = network.items.numpy(force=True)
    scorer = VectorScorer.of(
        users[:, :-1],
        items[:, :-1],
        users[:, -1] + targets.mean,
        items[:, -1] * targets.spread,
        trained_users=targets.cells.sum(axis=1) > 0,
        trained_items=targets.cells.sum(axis=0) > 0,
    )
    return Model(scorer, data.users.ids, data.items.ids, predicts_ratings=targets.are_ratings)
