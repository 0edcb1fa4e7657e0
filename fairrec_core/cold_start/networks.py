"""The networks of Heater, DropoutNet and DeepMusic. Each can hand its path from content to vector over to NumPy."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fairrec_core.cold_start.layers import Dense, Experts, Layer

HIDDEN = 200
EXPERTS = 5
SIMILARITY_WEIGHT = 0.1  # on the squared distance of the guess from Q_i, averaged over items


def dense(layer: nn.Linear, activation: Literal["none", "tanh", "relu"] = "none") -> Dense:
    return Dense(layer.weight.numpy(force=True).T, layer.bias.numpy(force=True), activation)


class Tower(nn.Module):
    """Linear, BatchNorm, tanh, Linear."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, HIDDEN)
        self.norm = nn.BatchNorm1d(HIDDEN)
        self.last = nn.Linear(HIDDEN, outputs)
        with torch.no_grad():
            self.last.weight /= 3  # the first scores should be near the labels' range

    def forward(self, rows: Tensor) -> Tensor:
        return self.last(torch.tanh(self.norm(self.first(rows))))

    def layers(self, skipped_inputs: int = 0) -> tuple[Layer, ...]:
        """For a tower in evaluation mode whose first `skipped_inputs` are zero. It adds an offset of 0."""
        first = dense(nn.utils.fuse_linear_bn_eval(self.first, self.norm))
        last = dense(self.last)
        with_offset = Dense(np.pad(last.weight, ((0, 0), (0, 1))), np.pad(last.bias, (0, 1)))
        return Dense(first.weight[skipped_inputs:], first.bias, "tanh"), with_offset


class DropoutNetItems(nn.Module):
    """A tower on [Q_i; x_i], where Q_i is zero for an item that plays a new one (Volkovs et al. 2017)."""

    def __init__(self, collaborative: int, content: int, outputs: int) -> None:
        super().__init__()
        self.collaborative = collaborative
        self.tower = Tower(collaborative + content, outputs)

    def forward(self, known: Tensor, content: Tensor, plays_new: Tensor) -> tuple[Tensor, Tensor]:
        """The items' vectors, and a term for the loss."""
        return self.tower(torch.cat([known * ~plays_new[:, None], content], dim=1)), known.new_zeros(())

    def layers(self) -> tuple[Layer, ...]:
        return self.tower.layers(self.collaborative)


class HeaterItems(nn.Module):
    """A tower on Q_i, or on a mixture of experts' guess at Q_i for an item that plays a new one (Zhu et al. 2020)."""

    def __init__(self, collaborative: int, content: int, outputs: int) -> None:
        super().__init__()
        self.gate = nn.Linear(content, EXPERTS)
        self.experts = nn.Linear(content, EXPERTS * collaborative)
        self.tower = Tower(collaborative, outputs)
        nn.init.constant_(self.gate.bias, 1 / EXPERTS)

    def forward(self, known: Tensor, content: Tensor, plays_new: Tensor) -> tuple[Tensor, Tensor]:
        """The items' vectors, and a term for the loss."""
        new = content[plays_new]
        experts = torch.tanh(self.experts(new)).unflatten(1, (EXPERTS, known.shape[1]))
        guess = torch.tanh((torch.tanh(self.gate(new))[..., None] * experts).sum(dim=1))
        distance = (guess - known[plays_new]).square().sum() / max(len(new), 1)
        return self.tower(known.index_put((plays_new,), guess)), SIMILARITY_WEIGHT * distance

    def layers(self) -> tuple[Layer, ...]:
        return (Experts(dense(self.gate, "tanh"), dense(self.experts, "tanh")), *self.tower.layers())


class Regressor(nn.Module):
    """DeepMusic's network, from content to an item's row (van den Oord et al. 2013)."""

    def __init__(self, content: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(content, HIDDEN)
        self.last = nn.Linear(HIDDEN, outputs)

    def forward(self, content: Tensor) -> Tensor:
        return self.last(torch.relu(self.first(content)))

    def layers(self) -> tuple[Layer, ...]:
        return dense(self.first, "relu"), dense(self.last)
