"""Turns the privacy settings into noise, a number of rounds and their ε. It never looks at the data."""

import warnings
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np

from fairrec_core.errors import InputError
from fairrec_core.federated.privacy import Central, Local, Mechanism
from fairrec_core.federated.settings import Federated

ORDERS = np.array([1.01, 1.05, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, *range(4, 17), 20, 24, 32, 48, 64, 128, 256, 512])
MULTIPLIERS = np.geomspace(1e-4, 1e5, 20_000)  # steps of 0.1%


@dataclass(frozen=True)
class Plan:
    rounds: int
    mechanism: Mechanism | None = None
    epsilon: float | None = None


def plan_of(settings: Federated) -> Plan:
    privacy, rounds = settings.privacy, settings.rounds
    if not privacy.is_on:
        return Plan(rounds)
    kind = Central if privacy.mode == "central" else Local

    def mechanism(multiplier: float) -> Mechanism:
        clip = privacy.clip or kind.default_clip
        return kind(float(multiplier), clip, settings.participation, settings.fairness is not None)

    def spent(rdp: np.ndarray, rounds: int) -> float:
        return epsilon_of(rdp * rounds, privacy.delta)

    budget, noise = privacy.epsilon or np.inf, privacy.noise
    if noise is None:
        least = bisect_left(MULTIPLIERS, True, key=lambda one: spent(mechanism(one).rdp(ORDERS), rounds) <= budget)
        noise = MULTIPLIERS[min(least, len(MULTIPLIERS) - 1)]
    rdp = mechanism(noise).rdp(ORDERS)
    affordable = bisect_right(range(1, rounds + 1), budget, key=lambda done: spent(rdp, done))
    if not affordable:
        raise InputError(
            f"one round with noise {noise:g} costs ε = {spent(rdp, 1):.3g}, over the budget of {budget:g}. "
            "Raise privacy.epsilon, or leave privacy.noise out."
        )
    return Plan(affordable, mechanism(noise), spent(rdp, affordable))


def epsilon_of(rdp: np.ndarray, delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # the bound is then loose, but it holds
        return max(0.0, float(get_privacy_spent(orders=ORDERS, rdp=rdp, delta=delta)[0]))
