"""The server. It is given totals and public settings, and never the data."""

import numpy as np

from fairrec_core.federated.fairness import scaling
from fairrec_core.federated.messages import Broadcast, Totals
from fairrec_core.federated.network import BIAS_PENALTY
from fairrec_core.federated.settings import Federated
from fairrec_core.federated.uploads import Rules

INITIAL_SPREAD = 0.1
MOMENTUM, SQUARES_MOMENTUM = 0.7, 0.99
TOLERATED_NOISE = 0.05  # the noise-to-signal ratio of an item over all rounds, beyond which the steps shrink
NOISY_STATISTICS_MEMORY = 0.8
LEAST_COUNT_IN_DEVIATIONS = 3


class Server:
    """Runs Adam on the summed updates, with a rate that falls to 0, and tracks how well each group is served."""

    def __init__(self, settings: Federated, rules: Rules, *, clients: int, groups: int, rounds: int, seed: int) -> None:
        self.fairness, self.rules, self.rounds = settings.fairness, rules, rounds
        self.turnout = settings.participation * (1 - settings.drop_out)
        network, mechanism, penalty = rules.network, rules.mechanism, settings.regularization
        self.penalties = network.by_part(vectors=penalty, biases=BIAS_PENALTY, mean=0, graph=penalty)
        self.rate, self.memory, self.least_count = settings.learning_rate, 0.0, 1.0
        if mechanism is not None:
            expected = clients * self.turnout
            noise = mechanism.noise_to_signal(expected) * (network.items / rounds) ** 0.5
            self.rate /= float(np.hypot(1, noise / TOLERATED_NOISE))
            self.memory = NOISY_STATISTICS_MEMORY
            deviation = mechanism.count_deviation(expected) / (1 - self.memory**2) ** 0.5
            self.least_count = max(1.0, LEAST_COUNT_IN_DEVIATIONS * deviation)
        spread = network.by_part(vectors=INITIAL_SPREAD, biases=0, mean=0, graph=0)
        self.state = {
            "done": np.zeros(1, np.int64),
            "weights": spread * np.random.default_rng(seed).standard_normal(network.size, np.float32),
            "first_moment": np.zeros(network.size, np.float32),
            "second_moment": np.zeros(network.size, np.float32),
            "statistics": np.zeros((groups, 2)),
            "losses": np.full(groups, np.nan),
            "sizes": np.zeros(groups),
        }

    @property
    def done(self) -> int:
        return int(self.state["done"][0])

    def broadcast(self) -> Broadcast:
        factors, fairness = np.ones(0), self.fairness
        if fairness is not None:
            beta, exact = float(fairness.strength), fairness.weights == "exact"
            factors = scaling(self.state["losses"], self.state["sizes"], beta, fairness.alpha, exact)
        return Broadcast(self.state["weights"], np.append(factors, 1))

    def receive(self, totals: Totals) -> None:
        self.state = self.state | self._step(totals.update) | self._measure(totals.statistics)

    def _step(self, update: np.ndarray) -> dict[str, np.ndarray]:
        state, step = self.state, self.done + 1
        gradient = update.astype(np.float32) / self.rules.emphasis / (self.turnout * self._mean_factor())
        gradient += self.penalties * state["weights"]
        first = MOMENTUM * state["first_moment"] + (1 - MOMENTUM) * gradient
        second = SQUARES_MOMENTUM * state["second_moment"] + (1 - SQUARES_MOMENTUM) * gradient**2
        direction = first / (1 - MOMENTUM**step) / (np.sqrt(second / (1 - SQUARES_MOMENTUM**step)) + 1e-3)
        weights = state["weights"] - self.rate * (1 - self.done / self.rounds) * direction
        return {"done": state["done"] + 1, "weights": weights, "first_moment": first, "second_moment": second}

    def _mean_factor(self) -> float:
        """Dividing by it lets scaling move weight between groups without changing how much the penalty counts."""
        factors, sizes = self.broadcast().scaling, self.state["sizes"]
        mean = np.average(factors[:-1], weights=sizes) if sizes.any() else 1
        return float(mean if self.rules.mechanism is None else mean / factors.max())

    def _measure(self, statistics: np.ndarray) -> dict[str, np.ndarray]:
        """A group whose count is too small to divide by keeps its last loss."""
        statistics = self.memory * self.state["statistics"] + statistics
        sums, counts = statistics.T
        enough = counts >= self.least_count
        losses = np.where(enough, sums / np.maximum(counts, 1), self.state["losses"])
        return {"statistics": statistics, "losses": losses, "sizes": np.where(enough, counts, self.state["sizes"])}
