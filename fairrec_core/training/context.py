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
    """What one fit or one remedy is told beside its data.

    Args:
        seed: For every random draw, so that a run can be repeated.
        penalties: The terms that remedies add to the loss. A model that `takes_penalties` calls `penalized`.
        device: Where torch should train, such as "cpu" or "cuda".
        start_from: The champion, under `training.from_champion`.
        mdg_k: The cut-off that MDG will be measured at.
        checkpoints: Where a long fit can save arrays, and find them again after it was killed.
        progress: Shows a line to whoever watches the run.
        repeats: Whether served lists may hold items that the user has already clicked.
        fits: How many times the night trains on this data. A private model's ε covers them all.

    Example:
        >>> Context(seed=7, progress=print).progress("epoch 1 of 4")
        epoch 1 of 4
    """

    seed: int = 0
    penalties: tuple[Penalty, ...] = ()
    device: str = "cpu"
    start_from: Model | None = None
    mdg_k: int = 100
    checkpoints: Checkpoints | None = None
    progress: Callable[[str], None] = lambda message: None
    repeats: bool = False
    fits: int = 1

    def penalized(self, loss: "Tensor", score: PairScorer, rng: np.random.Generator) -> "Tensor":
        """Add each of `penalties` to the loss of one step.

        Args:
            loss: The model's own loss, as a mean over the batch.
            score: Takes tensors of user codes and of item codes, and returns their ranking scores.
            rng: For the penalties' samples.
        """
        return sum((penalty(score, rng) for penalty in self.penalties), loss)
