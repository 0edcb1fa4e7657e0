"""What clients compute in a round. One client and a whole batch run the same code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairrec_core.data.records import owners
from fairrec_core.federated.clients import ClientData
from fairrec_core.federated.messages import Broadcast, Totals, Upload
from fairrec_core.federated.network import LocalFit, Network
from fairrec_core.federated.privacy import LOSS_CAP, Mechanism

DAMPING = 0.1  # of the few weights that all clients touch, which would otherwise use up the clip


@dataclass(frozen=True)
class Rules:
    """The public rules of a training, which every party knows."""

    network: Network
    mechanism: Mechanism | None

    @cached_property
    def emphasis(self) -> np.ndarray:
        """An upload is the gradient times this, and the server divides it out again."""
        return self.network.by_part(vectors=1, biases=1, mean=DAMPING, graph=DAMPING)

    def upload(self, clients: ClientData, fit: LocalFit, broadcast: Broadcast) -> Upload:
        """The sum of the clients' uploads, before any noise."""
        gradients = fit.gradients()
        factors = broadcast.scaling[clients.group]
        if self.mechanism is not None:
            norms = gradients.norms(self.mechanism.order, self.network.view(self.emphasis))
            # Scaling comes after the clip, which would undo it, and never above 1, which would break the bound.
            factors = factors / broadcast.scaling.max() / np.maximum(norms / self.mechanism.clip, 1)
        return Upload(gradients.weighted_sum(factors) * self.emphasis, self._statistics(clients, fit), len(clients))

    def with_noise(self, upload: Upload, rng: np.random.Generator, *, on_client: bool, draws: int = 1) -> Upload:
        """Add the noise that this mode asks of `draws` clients, or of the aggregator."""
        if self.mechanism is None or self.mechanism.on_client != on_client:
            return upload
        return Upload(
            upload.update + self.mechanism.update_noise(rng, len(upload.update), draws),
            upload.statistics + self.mechanism.statistics_noise(rng, len(upload.statistics), draws),
            upload.count + self.mechanism.count_noise(rng),
        )

    def totals(self, summed: Upload, rng: np.random.Generator) -> Totals:
        """What the aggregator tells the server. It stands for secure aggregation, or for a party that all trust."""
        noisy = self.with_noise(summed, rng, on_client=False)
        return Totals(noisy.update, noisy.statistics, noisy.count)

    def nothing(self, groups: int) -> Upload:
        return Upload(np.zeros(self.network.size, np.float32), np.zeros((groups, 2)), 0)

    def _statistics(self, clients: ClientData, fit: LocalFit) -> np.ndarray:
        """Squared errors and their count, pooled as in `rmse`. Privacy allows each client one capped mean instead."""
        if not clients.groups:
            return np.zeros((0, 2))
        counts = np.diff(clients.held_out.indptr)
        losses = np.bincount(owners(clients.held_out), fit.errors(clients.held_out) ** 2, len(clients))
        if self.mechanism is not None:
            losses = np.minimum(losses / np.maximum(counts, 1), LOSS_CAP)
            counts = np.minimum(counts, 1)
        by_group = [np.bincount(clients.group + 1, values, clients.groups + 1)[1:] for values in (losses, counts)]
        return np.column_stack(by_group)
