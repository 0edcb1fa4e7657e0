"""What one fit is told beside its data. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from fairrec_core.scoring import Model

if TYPE_CHECKING:
    from torch import Tensor

PairScorer: TypeAlias = "Callable[[Tensor, Tensor], Tensor]"  # (users, items) -> their ranking scores
Penalty: TypeAlias = "Callable[[PairScorer, np.random.Generator], Tensor]"  # added to the loss of every step


class Checkpoints(Protocol):
    """Somewhere that outlives the process, for a long fit to resume from."""

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None: ...

    def load(self, name: str) -> dict[str, np.ndarray] | None: ...


@dataclass(frozen=True)
class Context:
    seed: int = 0
    penalties: tuple[Penalty, ...] = ()  # from the remedies that change the loss
    device: str = "cpu"
    start_from: Model | None = None  # the champion, where training may start from it
    mdg_k: int = 100  # the cut-off that MDG will be measured at
    checkpoints: Checkpoints | None = None
    progress: Callable[[str], None] = lambda message: None
    repeats: bool = False  # lists keep the items that the user has clicked

    def penalized(self, loss: "Tensor", score: PairScorer, rng: np.random.Generator) -> "Tensor":
        """One step's `loss` plus each of `penalties` on `score`, which scores tensors of user and item codes."""
        return sum((penalty(score, rng) for penalty in self.penalties), loss)
