"""The graph model and its gradient, for one client or for many at once.

    x_ui = [e_i, n_ui]                       an item of u, and with expansion the mean embedding of its other raters
    w_ui = softmax_i(2·tanh(a · x_ui))       attention; the GCN has 1 / |items of u|
    h_u  = e_u + (Σ_i w_ui x_ui) W
    rating ≈ h_u · e_i + b_u + b_i + mean

A client solves for e_u and b_u by ridge regression, so it keeps no state, and at that minimum the gradient of its
loss needs no term for them. The gradient is written out because clipping needs each client's norm, which autograd
gives only by running the clients one by one.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from fairrec_core.data.records import owners
from fairrec_core.federated.settings import Federated

ATTENTION_RANGE = 2.0
BIAS_PENALTY = 5.0


class Weights(NamedTuple):
    """Views into the flat shared weights."""

    items: np.ndarray  # a row is e_i, then b_i
    mean: np.ndarray
    mixing: np.ndarray  # W
    attention: np.ndarray  # a; empty in the GCN


@dataclass(frozen=True)
class Network:
    items: int
    factors: int
    attends: bool
    expands: bool
    regularization: float

    @classmethod
    def of(cls, settings: Federated, items: int) -> Self:
        return cls(items, settings.factors, settings.graph == "attention", settings.expands, settings.regularization)

    @property
    def inputs(self) -> int:
        return self.factors * (2 if self.expands else 1)

    @property
    def size(self) -> int:
        return self.items * (self.factors + 1) + 1 + self.inputs * (self.factors + self.attends)

    def view(self, flat: np.ndarray) -> Weights:
        ends = np.cumsum([self.items * (self.factors + 1), 1, self.inputs * self.factors])
        items, mean, mixing, attention = np.split(flat, ends)
        return Weights(items.reshape(self.items, -1), mean, mixing.reshape(self.inputs, -1), attention)

    def by_part(self, vectors: float, biases: float, mean: float, graph: float) -> np.ndarray:
        """A flat array with one value for each kind of weight."""
        flat = np.full(self.size, graph, np.float32)
        parts = self.view(flat)
        parts.items[:, :-1] = vectors
        parts.items[:, -1] = biases
        parts.mean[:] = mean
        return flat


class LocalFit:
    """Each client's own vector, given the shared weights. Arrays have a row a client, or a row a rating (an edge)."""

    def __init__(
        self, network: Network, weights: np.ndarray, ratings: sparse.csr_array, neighbours: np.ndarray | None
    ) -> None:
        self.network = network
        self.weights = network.view(weights)
        self.ratings = ratings
        self.owner = owners(ratings)
        self.clients = ratings.shape[0]
        self.vectors = np.ascontiguousarray(self.weights.items[:, :-1]).take(ratings.indices, axis=0)
        self.inputs = self.vectors if neighbours is None else np.hstack([self.vectors, neighbours])

        scores = self.inputs @ self.weights.attention if network.attends else np.zeros_like(ratings.data)
        self.squashed = np.tanh(scores)
        self.shares = np.exp(ATTENTION_RANGE * self.squashed)
        self.shares /= self._per_edge(self._sum(self.shares))
        self.pooled = self._pool(self.shares, self.inputs)
        from_graph = self.pooled @ self.weights.mixing

        # Ridge regression towards what the graph suggests, which is one more right-hand side.
        gram, moments = self._normal_equations(ratings)
        pull = np.pad(network.regularization * from_graph, ((0, 0), (0, 1)))
        solved = np.linalg.solve(gram, np.stack([moments + pull, moments], axis=-1))
        self.user_vectors = solved[:, :-1, 0].copy()
        self.user_biases = solved[:, -1, 0]
        # What neighbours are shown comes from the ratings alone. Showing h_u would close a loop that can oscillate.
        self.embeddings = solved[:, :-1, 1]

    def errors(self, ratings: sparse.csr_array) -> np.ndarray:
        """Prediction minus rating, for any ratings of the same clients."""
        user = owners(ratings)
        items = self.weights.items.take(ratings.indices, axis=0)
        products = _dot(self.user_vectors.take(user, axis=0), items[:, :-1])
        return products + items[:, -1] + self.user_biases.take(user) + self.weights.mean - ratings.data

    def gradients(self) -> "Gradients":
        """Of half of each client's squared errors plus half of its ridge penalty."""
        errors = self.errors(self.ratings)
        factors = self.network.factors
        to_user = self._pool(errors, self.vectors)
        to_pooled = to_user @ self.weights.mixing.T
        to_inputs = self._per_edge(to_pooled)
        to_vectors = errors[:, None] * self._per_edge(self.user_vectors) + self.shares[:, None] * to_inputs[:, :factors]
        to_mixing = self.pooled[:, :, None] * to_user[:, None, :]
        shared = [self._sum(errors)[:, None], to_mixing.reshape(len(to_user), -1)]
        if self.network.attends:
            to_scores = self.shares * (_dot(to_inputs, self.inputs) - self._per_edge(_dot(to_pooled, self.pooled)))
            to_scores *= ATTENTION_RANGE * (1 - self.squashed**2)
            to_vectors += to_scores[:, None] * self.weights.attention[:factors]
            shared.append(self._pool(to_scores, self.inputs))
        edges = np.concatenate([to_vectors, errors[:, None]], axis=1, dtype=errors.dtype)
        return Gradients(self.ratings, edges, np.hstack(shared))

    def _normal_equations(self, ratings: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """For [h_u, b_u]. One sparse product with the items' outer products gives every client's Gram matrix."""
        size = self.network.factors + 1
        used = np.bincount(ratings.indices, minlength=ratings.shape[1]) > 0
        design = self.weights.items[used]
        columns = (np.cumsum(used, dtype=np.int32) - 1).take(ratings.indices)
        targets = ratings.data - design[:, -1].take(columns) - self.weights.mean
        design[:, -1] = 1
        rated = sparse.csr_array((np.ones_like(targets), columns, ratings.indptr), (self.clients, len(design)))
        first, second = np.triu_indices(size)
        gram = np.empty((self.clients, size, size), design.dtype)
        gram[:, first, second] = gram[:, second, first] = rated @ (design[:, first] * design[:, second])
        gram += np.diag([self.network.regularization] * (size - 1) + [BIAS_PENALTY])
        rated.data = targets
        return gram, rated @ design

    def _per_edge(self, per_client: np.ndarray) -> np.ndarray:
        return per_client.take(self.owner, axis=0)

    def _sum(self, per_edge: np.ndarray) -> np.ndarray:
        return np.bincount(self.owner, per_edge, self.clients).astype(per_edge.dtype)

    def _pool(self, shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each client's weighted sum over its edges."""
        edges = np.arange(len(rows), dtype=np.int32)
        return sparse.csr_array((shares, edges, self.ratings.indptr), (self.clients, len(rows))) @ rows


@dataclass(frozen=True)
class Gradients:
    """Each client's gradient, without the zeros of the items that it did not rate."""

    ratings: sparse.csr_array
    edges: np.ndarray  # for each rating, the row of its item
    rest: np.ndarray  # for each client, the weights that follow the items

    def norms(self, order: int, emphasis: Weights) -> np.ndarray:
        """Each client's L1 or L2 norm, after multiplying by `emphasis`, which is alike for all items."""
        rest = np.concatenate([part.ravel() for part in emphasis[1:]])
        by_edge = np.abs(self.edges) ** order @ emphasis.items[0] ** order
        by_client = np.bincount(owners(self.ratings), by_edge, len(self.rest))
        return (by_client + np.abs(self.rest * rest) ** order @ np.ones(len(rest))) ** (1 / order)

    def weighted_sum(self, factors: np.ndarray) -> np.ndarray:
        """A flat array like the weights."""
        factors = factors.astype(self.edges.dtype)
        by_edge = np.repeat(factors, np.diff(self.ratings.indptr))
        starts = np.arange(len(by_edge) + 1, dtype=np.int32)
        to_items = sparse.csc_array((by_edge, self.ratings.indices, starts), (self.ratings.shape[1], len(by_edge)))
        return np.concatenate([(to_items @ self.edges).ravel(), factors @ self.rest])


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("nd,nd->n", left, right)
