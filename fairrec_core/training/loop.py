"""The one training loop."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fairrec_core.errors import InputError
from fairrec_core.training.context import Context, PairScorer

Batch = TypeVar("Batch")


class Optimizer(Protocol):
    def zero_grad(self) -> None: ...

    def step(self) -> object: ...


def seeded(context: Context) -> np.random.Generator:
    """Seed torch, before any weights are made, and return the generator for everything else."""
    torch.manual_seed(context.seed)
    return np.random.default_rng(context.seed)


def train(
    network: nn.Module,
    batches: Callable[[], Iterable[Batch]],
    loss_of: Callable[[Batch], Tensor],
    optimizer: Optimizer,
    *,
    epochs: int,
    context: Context,
    rng: np.random.Generator,
    score: "PairScorer | None" = None,
    after_epoch: Callable[[int], None] | None = None,
) -> None:
    """Minimize `loss_of`, plus the context's penalties on `score` if that is given. It ends in evaluation mode."""
    for epoch in range(epochs):
        network.train()
        total, steps = torch.zeros((), device=context.device), 0
        for batch in batches():
            loss = loss_of(batch)
            if score is not None:
                for penalty in context.penalties:
                    loss = loss + penalty(score, rng)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total, steps = total + loss.detach(), steps + 1
        if not steps:
            raise InputError("there is nothing to train on. Check that the training days hold clicks or ratings.")
        if not torch.isfinite(total):
            raise InputError(f"the loss became {total.item()} in epoch {epoch + 1}. Lower the model's learning_rate.")
        context.progress(f"epoch {epoch + 1} of {epochs}, loss {total.item() / steps:.4f}")
        if after_epoch is not None:
            after_epoch(epoch)
    network.eval()
