"""Trains the networks that score new items, from a collaborative model of the warm ones and from their content."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from fairrec_core.cold_start.encoder import ITEMS_AT_ONCE, ContentEncoder
from fairrec_core.cold_start.features import ContentFeatures
from fairrec_core.cold_start.networks import DropoutNetItems, HeaterItems, Regressor, Tower
from fairrec_core.cold_start.rows import item_rows, vectors_of
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.scoring.topk import blocks
from fairrec_core.training import Context, TrainingData
from fairrec_core.training.loop import annealed, seeded, train

CLICKS = 384  # a step
OTHERS = 128  # sampled items, which all the users of a step share
NEGATIVES = 5  # the weight of the sampled items, against 1 for the click
WORD_DROPOUT = 0.5  # rare words name their item, and a network that learns them by heart misjudges new items
WEIGHT_DECAY = 0.5
INPUT_SPREAD = 0.3  # of the collaborative vectors, which puts them within the reach of Heater's tanh
ITEM_TOWERS: dict[str, type[DropoutNetItems | HeaterItems]] = {"dropout": DropoutNetItems, "experts": HeaterItems}


@dataclass(eq=False)
class Trainer:
    base: Model  # of the warm items
    data: TrainingData
    features: ContentFeatures
    steps: int
    learning_rate: float
    context: Context

    def __post_init__(self) -> None:
        self.rng = seeded(self.context)
        self.content = self.features.of(self.data.items)
        self.clicked = np.unique(self.data.history.indices)

    def regression(self) -> Model:
        """`base`, with a network that predicts the rows of new items."""
        rows = item_rows(vectors_of(self.base))
        network = Regressor(self.features.width, rows.shape[1])
        network.last.bias.data = torch.from_numpy(rows[self.clicked].mean(axis=0))

        def loss() -> Tensor:
            items = self.rng.choice(self.clicked, OTHERS)
            return (network(self._noisy_content(items)) - self._tensor(rows[items])).square().sum(dim=1).mean()

        self._minimize(network, loss)
        return ContentEncoder(self.features, network.layers()).fitted_to(self.base, self.data.items)

    def towers(self, item_tower: str) -> Model:
        """Two towers over `base`, under squared error against 1 for a click and 0 for a sampled item."""
        scorer = vectors_of(self.base)
        history = self.data.history
        factors = scorer.user_vectors.shape[1]
        users = _standardized(scorer.user_vectors, np.flatnonzero(np.diff(history.indptr)))
        items = _standardized(item_rows(scorer), self.clicked)
        user_side = Tower(factors, factors)
        item_side = ITEM_TOWERS[item_tower](factors + 1, self.features.width, factors)

        def loss() -> Tensor:
            clicks = self.rng.integers(history.nnz, size=CLICKS)
            user = np.searchsorted(history.indptr, clicks, "right") - 1
            item = np.append(history.indices[clicks], self.rng.choice(self.clicked, OTHERS))
            plays_new = self._tensor(self.rng.random(len(item)) < 0.5)
            vectors, penalty = item_side(self._tensor(items[item]), self._noisy_content(item), plays_new)
            own = user_side(self._tensor(users[user]))
            hits = (own * vectors[:CLICKS]).sum(dim=1)
            misses = own @ vectors[CLICKS:].T
            return (1 - hits).square().mean() + NEGATIVES * misses.square().mean() + penalty

        def as_warm(block: slice) -> Tensor:
            known = self._tensor(items[:-1][block])
            return item_side(known, self._tensor(self.content[block]), known.new_zeros(len(known), dtype=torch.bool))[0]

        self._minimize(nn.ModuleList([user_side, item_side]), loss)
        trained = VectorScorer.of(
            _in_blocks(lambda block: user_side(self._tensor(users[block])), len(users) - 1),
            _in_blocks(as_warm, len(items) - 1),
            trained_users=np.diff(history.indptr) > 0,
            trained_items=np.isin(np.arange(len(items) - 1), self.clicked),
        )
        encoder = ContentEncoder(self.features, item_side.layers())
        return encoder.fitted_to(replace(self.base, scorer=trained), self.data.items)

    def _minimize(self, network: nn.Module, loss: Callable[[], Tensor]) -> None:
        network.to(self.context.device)
        optimizer = torch.optim.AdamW(network.parameters(), self.learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
        train(network, lambda epoch: annealed(optimizer, self.steps), lambda step: loss(), optimizer, self.context)

    def _noisy_content(self, items: np.ndarray) -> Tensor:
        content = self.content[items]
        first = len(self.features.categories)
        words = np.flatnonzero((content.indices >= first) & (content.indices < first + len(self.features.words)))
        content.data[words] *= (self.rng.random(len(words)) >= WORD_DROPOUT) / (1 - WORD_DROPOUT)
        return self._tensor(content)

    def _tensor(self, values: np.ndarray | sparse.csr_array) -> Tensor:
        dense = values if isinstance(values, np.ndarray) else values.toarray()
        return torch.as_tensor(dense, device=self.context.device)


def _standardized(rows: np.ndarray, trained: np.ndarray) -> np.ndarray:
    centred = rows - rows[trained].mean(axis=0)
    return centred * np.float32(INPUT_SPREAD / (centred[trained].std() or 1))


@torch.no_grad()
def _in_blocks(rows_of: Callable[[slice], Tensor], count: int) -> np.ndarray:
    return np.vstack([rows_of(block).cpu().numpy() for block in blocks(count, ITEMS_AT_ONCE)])
