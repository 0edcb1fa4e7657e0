"""The network behind `bpr` and `ranker`: a tower for users, one for items, and heads over their product."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from fairrec_core.data.entities import Entities
from fairrec_core.scoring import Model, VectorScorer

HEADS = 2  # click and engagement
INITIAL_SPREAD = 0.05
BIAS_DECAY = 0.25  # as a share of the factors' decay
ROWS_AT_ONCE = 65_536


class Found(NamedTuple):
    """A batch repeats its users and items, so each row is worked out once."""

    rows: Tensor
    row_of: Tensor  # for each code that was asked for
    penalty: Tensor

    @property
    def each(self) -> Tensor:
        return self.rows.index_select(0, self.row_of)


class Tower(nn.Module):
    """Gives each user or item its factors, then a bias for each head: its own row plus a row for each feature."""

    features: Tensor
    decay: Tensor
    shared_decay: Tensor
    column_decay: Tensor
    scratch: Tensor

    def __init__(self, entities: Entities, attributes: Sequence[str], counts: np.ndarray, factors: int) -> None:
        super().__init__()
        self.ids = entities.ids
        self.trained = counts > 0
        members = [entities.segments(name).members for name in attributes] or [sparse.csr_array((len(entities), 0))]
        features = sparse.hstack(members).astype(bool)
        self.register_buffer("features", torch.from_numpy(features.toarray()))
        # A row's noise grows with the root of its events. A penalty that does too suits logs of any size.
        self.register_buffer("decay", torch.from_numpy(np.maximum(counts, 1) ** -0.5).float())
        self.register_buffer("shared_decay", torch.from_numpy(np.sqrt(features.T @ counts) / counts.sum()).float())
        self.register_buffer("column_decay", torch.tensor([1.0] * factors + [BIAS_DECAY] * HEADS))
        self.register_buffer("scratch", torch.zeros(len(entities), dtype=torch.int64))
        self.own = nn.Parameter(torch.zeros(len(entities), factors + HEADS))
        self.shared = nn.Parameter(torch.zeros(self.features.shape[1], factors + HEADS))
        # Drawn for the trained rows alone, so that a held-out user or item cannot change the others.
        start = INITIAL_SPREAD * torch.randn(int(self.trained.sum()), factors)
        self.own.data[torch.from_numpy(self.trained), :factors] = start

    def look_up(self, codes: Tensor, events: int = 0) -> Found:
        """The rows of `codes`, of which the first `events` count towards the L2 penalty."""
        distinct, index = self._distinct(codes)
        rows = functional.embedding(distinct, self.own, sparse=True)
        penalty = rows.new_zeros(())
        if events:
            decay = torch.bincount(index[:events], minlength=len(distinct)) * self.decay[distinct]
            # ½·decay·row², written so that its gradient takes one pass.
            pull = torch.outer(decay, self.column_decay).mul_(rows.detach())
            penalty = torch.dot(rows.flatten(), pull.flatten())
            penalty = penalty - penalty.detach() / 2
            penalty = penalty + events / 2 * self.shared_decay @ self.shared.square() @ self.column_decay
        if len(self.shared):
            rows = torch.addmm(rows, self.features.index_select(0, distinct).float(), self.shared)
        return Found(rows, index, penalty)

    def _distinct(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """As `torch.unique` with the inverse, without its sort, which would take an eighth of a step."""
        places = torch.arange(len(codes), device=codes.device)
        last = self.scratch.scatter_reduce_(0, codes, places, "amax", include_self=False).index_select(0, codes)
        is_last = last == places
        return codes[is_last], (is_last.cumsum(0) - 1).index_select(0, last)

    @torch.no_grad()
    def table(self) -> Tensor:
        codes = torch.arange(len(self.own), device=self.own.device)
        return torch.cat([self.look_up(part).each for part in codes.split(ROWS_AT_ONCE)])

    @torch.no_grad()
    def start_from(self, codes: np.ndarray, vectors: np.ndarray, offsets: np.ndarray) -> None:
        """Copy row `codes[n]` to entity n, unless that is -1. Offsets are centred: the intercept holds their level."""
        known = codes >= 0
        rows = np.column_stack([vectors[codes[known]], offsets[codes[known]] - offsets[-1]])
        # What the features explain goes to their rows, where the L2 penalty wears it away far less.
        features = sparse.csr_array(self.features.numpy()[known], dtype=float)
        shared = np.linalg.solve((features.T @ features).toarray() + np.eye(len(self.shared)), features.T @ rows)
        self.shared[:, :-1] = torch.from_numpy(shared).float()
        self.own[torch.from_numpy(known), :-1] = torch.from_numpy(rows - features @ shared).float()


class TwoTowers(nn.Module):
    """click = u·v + biases, engagement = (u∘d)·v + biases, and g = click + `engagement_weight` × engagement."""

    mix: Tensor

    def __init__(self, users: Tower, items: Tower, engagement_weight: float, click_odds: float) -> None:
        super().__init__()
        self.users = users
        self.items = items
        self.factors = users.own.shape[1] - HEADS
        self.engagement_scale = nn.Parameter(torch.zeros(self.factors))
        self.intercepts = nn.Parameter(torch.tensor([math.log(click_odds), 0.0]))
        self.register_buffer("mix", torch.tensor([1.0, engagement_weight]))

    def heads(self, user_rows: Tensor, item_rows: Tensor) -> Tensor:
        """Both logits, as rows × heads."""
        users, user_biases = self.parts(user_rows)
        items, item_biases = self.parts(item_rows)
        return (users * items) @ self._scales() + user_biases + item_biases + self.intercepts

    def parts(self, rows: Tensor) -> list[Tensor]:
        """The factors and the biases."""
        return list(rows.split([self.factors, HEADS], dim=-1))

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """The ranking score g."""
        return self.heads(self.users.look_up(users).each, self.items.look_up(items).each) @ self.mix

    @torch.no_grad()
    def start_from(self, model: Model | None) -> None:
        """Take over the users and items that `model` knows, if it is made of vectors of this length."""
        if model and isinstance(old := model.scorer, VectorScorer) and old.user_vectors.shape[1] == self.factors:
            self.users.start_from(model.users.encode(self.users.ids.ids), old.user_vectors, old.user_offsets)
            self.items.start_from(model.items.encode(self.items.ids.ids), old.item_vectors, old.item_offsets)
            self.intercepts[0] = float(old.user_offsets[-1] + old.item_offsets[-1])

    @torch.no_grad()
    def to_model(self) -> Model:
        users, user_biases = self.parts(self.users.table())
        items, item_biases = self.parts(self.items.table())
        user_offsets = (user_biases + self.intercepts) @ self.mix
        parts = users, items * (self._scales() @ self.mix), user_offsets, item_biases @ self.mix
        arrays = (part.cpu().numpy() for part in parts)
        scorer = VectorScorer.of(*arrays, trained_users=self.users.trained, trained_items=self.items.trained)
        return Model(scorer, self.users.ids, self.items.ids)

    def _scales(self) -> Tensor:
        return torch.stack([torch.ones_like(self.engagement_scale), self.engagement_scale], dim=1)
