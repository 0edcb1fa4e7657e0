"""The layers of a trained item encoder, in NumPy, so that serving needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from fairrec_core.cold_start.features import unit_rows
from fairrec_core.scoring.parts import Part

ACTIVATIONS: dict[str, Callable] = {"none": lambda x: x, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}


class Layer(Part, ABC):
    @abstractmethod
    def __call__(self, rows: np.ndarray | sparse.csr_array) -> np.ndarray | sparse.csr_array: ...


@dataclass(frozen=True)
class Dense(Layer):
    kind = "dense_layer"
    weight: np.ndarray  # inputs × outputs
    bias: np.ndarray
    activation: Literal["none", "tanh", "relu"] = "none"

    def __call__(self, rows: np.ndarray | sparse.csr_array) -> np.ndarray:
        return ACTIVATIONS[self.activation](rows @ self.weight + self.bias)


@dataclass(frozen=True)
class Experts(Layer):
    """tanh(Σ_t gate_t · expert_t). `experts` gives the outputs of all of them, one after the other."""

    kind = "expert_layer"
    gate: Dense
    experts: Dense

    def __call__(self, rows: np.ndarray | sparse.csr_array) -> np.ndarray:
        gate = self.gate(rows)
        return np.tanh(np.einsum("nt,ntd->nd", gate, self.experts(rows).reshape(*gate.shape, -1)))


@dataclass(frozen=True)
class UnitLength(Layer):
    kind = "unit_layer"

    def __call__(self, rows: np.ndarray | sparse.csr_array) -> sparse.csr_array:
        return unit_rows(sparse.csr_array(rows))
