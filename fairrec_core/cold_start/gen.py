"""Gen (Zhu et al. 2021): ψ moves the scores of an under-estimated item's clicks towards one shared distribution."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from fairrec_core.cold_start.autoencoder import Autoencoder
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData
from fairrec_core.training.loop import seeded, train

USERS_TOGETHER = 16_384  # more users are split into groups, each with a ψ of its own
STEPS, ITEMS, SAMPLES = 320, 128, 32  # of training; items a step; clicks an item
LEARNING_RATE = 0.006
BANDWIDTH = 3.0  # of the kernel, in units of z
BASE_ERROR = 0.3  # stands in for the error of the paper's reconstruction, which keeps the unsquared norm smooth


def mmd(x: Tensor, y: Tensor) -> Tensor:
    """mean f(X,X) - 2·mean f(X,Y) + mean f(Y,Y), with f(a,b) = exp(-(a-b)²), of the samples in the last axis.

    >>> round(mmd(torch.tensor([0.0]), torch.tensor([1.0])).item(), 6)
    1.264241
    """

    def closeness(a: Tensor, b: Tensor) -> Tensor:
        return torch.exp(-(a[..., :, None] - b[..., None, :]).square()).mean(dim=(-2, -1))

    return closeness(x, x) - 2 * closeness(x, y) + closeness(y, y)


class Generator(nn.Module):
    """φ. It starts near a normal distribution with the given moments."""

    def __init__(self, mean: float, spread: float) -> None:
        super().__init__()
        self.mean, self.spread = mean, spread
        self.layers = nn.Sequential(nn.Linear(1, 50), nn.Tanh(), nn.Linear(50, 50), nn.Tanh(), nn.Linear(50, 1))

    def forward(self, draws: Tensor) -> Tensor:
        return self.mean + self.spread * (draws + self.layers(draws[:, None])[:, 0] / 10)


def with_gen(model: Model, data: TrainingData, alpha: float, context: Context) -> Model:
    psi, rng = Autoencoder.of(model, data), seeded(context)
    matched, codes = psi.matched(), psi.codes * psi.shrinkage
    changes = np.zeros((matched.shape[0], codes.shape[1]), np.float32)
    active = rng.permutation(np.flatnonzero(np.diff(matched.indptr)))
    for users in np.array_split(active, -(-len(active) // USERS_TOGETHER)):
        changes[users] = _fit(matched[users].tocsc(), codes, alpha, context, rng)
    return psi.applied(model, data.items, changes * psi.shrinkage)


def _fit(
    matched: sparse.csc_array, codes: np.ndarray, alpha: float, context: Context, rng: np.random.Generator
) -> np.ndarray:
    counts = np.diff(matched.indptr)
    clicked = np.flatnonzero(counts)
    generator = Generator(float(np.mean(matched.sum(axis=0)[clicked] / counts[clicked])), float(matched.data.std()))
    changes = nn.Parameter(torch.zeros(matched.shape[0], codes.shape[1], device=context.device))
    generator.to(context.device)
    optimizer = torch.optim.Adam([changes, *generator.parameters()], LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, STEPS)

    def batches() -> Iterator[list[Tensor]]:
        for _ in range(STEPS):
            items = rng.choice(clicked, ITEMS)
            cells = matched.indptr[items, None] + rng.integers(counts[items, None], size=(ITEMS, SAMPLES))
            parts = codes[items], matched.indices[cells].astype(np.int64), matched.data[cells]
            yield [torch.as_tensor(part, device=context.device) for part in parts]
            schedule.step()

    def loss_of(batch: list[Tensor]) -> Tensor:
        code, users, before = batch
        moved = code @ changes.T
        after = (before + moved.gather(1, users)) / BANDWIDTH
        shared = generator(torch.randn(2 * SAMPLES, device=context.device)) / BANDWIDTH
        under = after.mean(dim=1) < after.mean()
        error = (moved.square().mean(dim=1) + BASE_ERROR**2).sqrt().mean()
        unfairness = mmd(shared.detach(), after[under]).sum() / under.sum().clamp(min=1)
        # One click of each item is a sample of their mixture, whose MMD has the gradient of the items' mean MMD.
        return error + alpha * unfairness + mmd(shared, after[:, 0].detach())

    train(generator, batches, loss_of, optimizer, epochs=1, context=context, rng=rng)
    return changes.detach().cpu().numpy()
