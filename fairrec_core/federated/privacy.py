"""The noise of the two private modes, and what a round of it costs in Rényi differential privacy (RDP)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

LOSS_CAP = 4.0  # on the mean squared error that a client reports, where ratings span ±2
STATISTICS_NOISE = 2.0  # the statistics' noise multiplier over the update's: they get the smaller part of the budget
COUNT_NOISE = 10.0  # the same for the count of clients, of which the server needs only a rough idea


@dataclass(frozen=True)
class Mechanism(ABC):
    multiplier: float
    clip: float
    participation: float
    has_statistics: bool

    order: ClassVar[int]  # of the norm that is clipped
    default_clip: ClassVar[float]
    on_client: ClassVar[bool]  # who adds the noise: each client, or the aggregator
    statistics_sensitivity: ClassVar[float]  # in L2, with the loss in units of its cap

    @abstractmethod
    def update_noise(self, rng: np.random.Generator, size: int, draws: int) -> np.ndarray:
        """The sum of `draws` independent draws."""

    @abstractmethod
    def count_noise(self, rng: np.random.Generator) -> float:
        """On the count of clients."""

    @abstractmethod
    def noise_to_signal(self, clients: float) -> float:
        """The deviation of a coordinate of the summed noise, over the L2 norm that the clients can bring."""

    @abstractmethod
    def rdp(self, orders: np.ndarray) -> np.ndarray:
        """Of one round, statistics included."""

    def count_deviation(self, clients: float) -> float:
        """Of the noise on a group's summed count."""
        draws = clients if self.on_client else 1
        return STATISTICS_NOISE * self.multiplier * self.statistics_sensitivity * draws**0.5

    def statistics_noise(self, rng: np.random.Generator, groups: int, draws: int) -> np.ndarray:
        return rng.normal(0, self.count_deviation(draws), (groups, 2)) * [LOSS_CAP, 1]


class Central(Mechanism):
    """Gaussian noise on the sum. It hides whether a user's ratings and group were there at all."""

    order = 2
    default_clip = 5.0
    on_client = False
    statistics_sensitivity = 2**0.5

    def update_noise(self, rng: np.random.Generator, size: int, draws: int) -> np.ndarray:
        return rng.normal(0, self.multiplier * self.clip * draws**0.5, size)

    def count_noise(self, rng: np.random.Generator) -> float:
        return rng.normal(0, COUNT_NOISE * self.multiplier)

    def noise_to_signal(self, clients: float) -> float:
        return self.multiplier / clients

    def rdp(self, orders: np.ndarray) -> np.ndarray:
        # The update, the statistics and the count come from one sample of clients, so they are one Gaussian release.
        joint = self.multiplier / (1 + self.has_statistics / STATISTICS_NOISE**2 + 1 / COUNT_NOISE**2) ** 0.5
        return _gaussian_rdp(joint, self.participation, orders)


class Local(Mechanism):
    """Laplace noise on each upload. It hides which of any two sets of ratings and groups a client holds."""

    order = 1
    default_clip = 100.0
    on_client = True
    statistics_sensitivity = 2.0
    l1_over_l2 = 20.0  # of a typical update

    def update_noise(self, rng: np.random.Generator, size: int, draws: int) -> np.ndarray:
        # A sum of n Laplace draws is the difference of two Gamma(n) draws.
        return np.subtract(*rng.gamma(draws, self.multiplier * self.clip, (2, size)))

    def count_noise(self, rng: np.random.Generator) -> float:
        """Whoever receives the uploads can count them. A client sends one whatever it holds."""
        return 0.0

    def noise_to_signal(self, clients: float) -> float:
        return self.multiplier * (2 / clients) ** 0.5 * self.l1_over_l2

    def rdp(self, orders: np.ndarray) -> np.ndarray:
        """Opacus has no Laplace mechanism, so this is its closed form, at a distance of two clips.

        The curve is convex and 0 at 0, so no spread of that distance over several coordinates costs more. Whoever
        receives an upload knows who sent it, so sampling earns no discount.
        """
        shift = 2 / self.multiplier
        terms = np.log(orders) + (orders - 1) * shift, np.log(orders - 1) - orders * shift
        laplace = (np.logaddexp(*terms) - np.log(2 * orders - 1)) / (orders - 1)
        return laplace + self.has_statistics * _gaussian_rdp(STATISTICS_NOISE * self.multiplier, 1.0, orders)


def _gaussian_rdp(multiplier: float, sample_rate: float, orders: np.ndarray) -> np.ndarray:
    from opacus.accountants.analysis.rdp import compute_rdp

    return np.asarray(compute_rdp(q=sample_rate, noise_multiplier=multiplier, steps=1, orders=orders.tolist()))
