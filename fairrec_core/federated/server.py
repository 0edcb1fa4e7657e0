"""The server. It is given totals and public settings, and never the data."""

import numpy as np

from fairrec_core.federated.budget import Plan, lone_group_deviations
from fairrec_core.federated.fairness import scaling
from fairrec_core.federated.messages import Broadcast, Totals
from fairrec_core.federated.network import BIAS_PENALTY
from fairrec_core.federated.settings import Federated
from fairrec_core.federated.uploads import Rules

INITIAL_SPREAD = 0.1
MOMENTUM = 0.7
SQUARES_MOMENTUM = 0.99
TOLERATED_NOISE = 0.05  # the noise-to-signal ratio of an item over all rounds, beyond which the steps shrink
NOISY_STATISTICS_MEMORY = 0.8


class Server:
    """Runs Adam on the summed updates, with a rate that falls to 0, and tracks how well each group is served."""

    def __init__(self, settings: Federated, rules: Rules, plan: Plan, *, groups: int, seed: int) -> None:
        self.settings = settings
        self.rules = rules
        self.plan = plan
        network = rules.network
        penalty = settings.regularization
        self.penalties = network.by_part(vectors=penalty, biases=BIAS_PENALTY, mean=0, graph=penalty)
        self.turnout = settings.participation * (1 - settings.drop_out)
        self.memory = 0.0 if rules.mechanism is None else NOISY_STATISTICS_MEMORY
        spread = network.by_part(vectors=INITIAL_SPREAD, biases=0, mean=0, graph=0)
        self.state = {
            "done": np.zeros(1, np.int64),
            "uploads": np.zeros(1),  # of all rounds, as the totals count them
            "weights": spread * np.random.default_rng(seed).standard_normal(network.size, np.float32),
            "first_moment": np.zeros(network.size, np.float32),
            "second_moment": np.zeros(network.size, np.float32),
            "statistics": np.zeros((groups, 2)),
            "count_variance": np.zeros(1),  # of the noise in a group's count
            "losses": np.full(groups, np.nan),
            "sizes": np.zeros(groups),
        }

    @property
    def done(self) -> int:
        return int(self.state["done"][0])

    def broadcast(self) -> Broadcast:
        factors = np.ones(0)
        if (fairness := self.settings.fairness) is not None:
            beta = float(fairness.strength)
            exact = fairness.weights == "exact"
            factors = scaling(self.state["losses"], self.state["sizes"], beta, fairness.alpha, exact)
        return Broadcast(self.state["weights"], np.append(factors, 1))

    def receive(self, totals: Totals) -> None:
        self.state = self.state | {"uploads": self.state["uploads"] + totals.count}
        self.state = self.state | self._step(totals.update) | self._measure(totals)

    def _rate(self) -> float:
        if (mechanism := self.rules.mechanism) is None:
            return self.settings.learning_rate
        clients = max(float(self.state["uploads"][0]) / (self.done + 1), 1)
        noise = mechanism.noise_to_signal(clients) * (self.rules.network.items / self.plan.rounds) ** 0.5
        return self.settings.learning_rate / float(np.hypot(1, noise / TOLERATED_NOISE))

    def _step(self, update: np.ndarray) -> dict[str, np.ndarray]:
        step = self.done + 1
        gradient = update.astype(np.float32) / self.rules.emphasis / (self.turnout * self._mean_factor())
        gradient += self.penalties * self.state["weights"]
        first = MOMENTUM * self.state["first_moment"] + (1 - MOMENTUM) * gradient
        second = SQUARES_MOMENTUM * self.state["second_moment"] + (1 - SQUARES_MOMENTUM) * gradient**2
        direction = first / (1 - MOMENTUM**step) / (np.sqrt(second / (1 - SQUARES_MOMENTUM**step)) + 1e-3)
        weights = self.state["weights"] - self._rate() * (1 - self.done / self.plan.rounds) * direction
        return {"done": self.state["done"] + 1, "weights": weights, "first_moment": first, "second_moment": second}

    def _mean_factor(self) -> float:
        """Dividing by it lets scaling move weight between groups without changing how much the penalty counts."""
        factors = self.broadcast().scaling
        sizes = self.state["sizes"]
        mean = np.average(factors[:-1], weights=sizes) if sizes.any() else 1
        return float(mean if self.rules.mechanism is None else mean / factors.max())

    def _measure(self, totals: Totals) -> dict[str, np.ndarray]:
        """A group keeps its last loss if its count is too small to divide by, or could be one user's and noise."""
        statistics = self.memory * self.state["statistics"] + totals.statistics
        variance = self.state["count_variance"]
        least_count = 1.0
        if (mechanism := self.rules.mechanism) is not None:
            variance = self.memory**2 * variance + mechanism.count_deviation(totals.count) ** 2
            least_count = 1 / (1 - self.memory) + lone_group_deviations(self.plan) * variance[0] ** 0.5
        sums, counts = statistics.T
        enough = counts >= least_count
        losses = np.where(enough, sums / np.maximum(counts, 1), self.state["losses"])
        sizes = np.where(enough, counts, self.state["sizes"])
        return {"statistics": statistics, "count_variance": variance, "losses": losses, "sizes": sizes}
