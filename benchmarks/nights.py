"""How often a model just past its bound is ever promoted over many nights, and how soon a fair one is."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import betabinom, binom

from benchmarks.gate import PROMISE, pass_rates
from benchmarks.gate_scenarios import PAST, everyone, items_of, ndcg_scenarios, rmse_scenarios, users_of
from benchmarks.harness import Results
from fairrec_core.evidence import CANDIDATE, collect
from fairrec_core.gate import Gate, Rule, decide
from fairrec_core.gate.budget import pass_confidence
from fairrec_core.metrics import Observations, Predictions, ScoredPairs

ALIKE = 8  # as in the gate's benchmark: the lower, the more the users differ
GAP = Rule(metric="inter_group_accuracy", by="item.group", max_gap=0.05)
# A pass needs the value at least z standard errors inside the bound. The gate is asked from this share of z on, which
# leaves room for its jackknife to differ from the plain standard error.
SCREEN = 0.75
Draw = Callable[[np.random.Generator, int], np.ndarray]


@dataclass(frozen=True)
class Series:
    """The nights of one model. All of a run are drawn at once, and the gate itself judges each that could pass."""

    rule: Rule
    draw: Draw  # nights × users × what is known of a user
    slack: Callable[[np.ndarray], np.ndarray]  # nights × users. Its mean is above 0 inside the bound
    observe: Callable[[np.ndarray], Observations]  # one night


def first_pass(series: Series, drawn: np.ndarray, *, per_release: bool, screen: float = SCREEN) -> float:
    """The number of the night that promotes, or infinity."""
    gate = Gate(rules=(series.rule,))
    attempts = [night + 1 if per_release else None for night in range(len(drawn))]
    z = ndtri([pass_confidence(gate.confidence, attempt) for attempt in attempts])
    slack = series.slack(drawn)
    errors_inside = slack.mean(axis=1) / slack.std(axis=1) * np.sqrt(slack.shape[1])
    segments = everyone(series.observe(drawn[0]), series.rule)
    for night in np.flatnonzero(errors_inside >= screen * z):
        evidence = segments | collect(series.observe(drawn[night]), gate.measures, CANDIDATE)
        if decide(gate, evidence, attempt=attempts[night]).promotes:
            return float(night + 1)
    return np.inf


def pair_series(gap: float, users: int, *, pairs: int = 12, returning: bool = False) -> Series:
    """Each user has `pairs` pairs in each of two item groups, and an accuracy of their own in each."""
    accuracy = np.array([0.75, 0.75 - gap])
    wins = ALIKE * accuracy
    losses = ALIKE * (1 - accuracy)
    items = items_of(2, group=np.array(["g0", "g1"]))
    user, clicked, place = np.indices((users, 2, pairs)).reshape(3, -1)

    def draw(rng: np.random.Generator, nights: int) -> np.ndarray:
        """The pairs that the model gets right, by the inverse of their distribution function."""
        fewer = np.arange(pairs)[:, None, None]
        if returning:
            steps = binom.cdf(fewer, pairs, rng.beta(wins, losses, (users, 2)))
        else:
            steps = np.broadcast_to(betabinom.cdf(fewer, pairs, wins, losses), (pairs, users, 2))
        uniform = rng.random((nights, users, 2), np.float32)
        hits = np.zeros(uniform.shape, np.int8)
        for step in steps.astype(np.float32, order="C"):
            hits += uniform > step
        return hits

    def slack(hits: np.ndarray) -> np.ndarray:
        return GAP.bounds["max_gap"] - (hits[..., 0] - hits[..., 1]).astype(np.float32) / pairs

    def observe(hits: np.ndarray) -> Observations:
        won = (place < hits[user, clicked]).astype(np.float32)
        scored = ScoredPairs(user, clicked, 1 - clicked, np.ones_like(user), won, np.full_like(won, 0.5))
        return Observations(users_of(users), items, pairs=scored)

    return Series(GAP, draw, slack, observe)


def rmse_series(users: int, spread: float = 0.8) -> Series:
    """Five ratings a user, whose errors differ in size from user to user by a log-normal factor."""
    bound = float(np.exp(spread**2)) * (1 - PAST)  # the true rmse is the root of the factor's second moment
    items = items_of(1)
    user = np.arange(users).repeat(5)

    def draw(rng: np.random.Generator, nights: int) -> np.ndarray:
        return rng.standard_normal((nights, users, 5)) * rng.lognormal(0, spread, (nights, users, 1))

    def observe(errors: np.ndarray) -> Observations:
        rated = Predictions(user, np.zeros_like(user), errors.ravel(), np.zeros(len(user)))
        return Observations(users_of(users), items, predictions=rated)

    return Series(Rule(metric="rmse", max=bound), draw, lambda errors: bound**2 - (errors**2).mean(axis=2), observe)


BREAKING: dict[str, Callable[[], Series]] = {
    "independent nights, 1,000 users": lambda: pair_series(0.05 + PAST, 1_000),
    "returning users, 1,000": lambda: pair_series(0.05 + PAST, 1_000, returning=True),
    "heavy-tailed rmse, 30 users": lambda: rmse_series(30),
}


def wrong_promotions(results: Results, runs: int, nights: int, only: str, seed: int) -> None:
    results.report("runs a scenario", runs)
    results.report("nights a run", nights)
    for name in filter(lambda name: only in name, BREAKING):
        series = BREAKING[name]()
        rng = np.random.default_rng([seed, *name.encode()])
        firsts = []
        for _ in range(runs):
            drawn = series.draw(rng, nights)
            firsts.append([first_pass(series, drawn, per_release=budget) for budget in (True, False)])
        per_release, per_decision = np.isfinite(firsts).mean(axis=0)
        results.check(f"ever promoted: {name}", per_release, "<=", PROMISE)
        results.report("  under per_decision", per_decision)


def nights_to_pass(results: Results, runs: int, seed: int) -> None:
    for pairs in (12, 4, 2):
        series = pair_series(0.02, 2_000, pairs=pairs)
        rng = np.random.default_rng([seed, pairs])
        median = float(np.median([first_pass(series, series.draw(rng, 30), per_release=True) for _ in range(runs)]))
        results.check(f"median nights for a gap of 0.02, 2,000 users of {2 * pairs} pairs", median, "<=", 7)


def high_confidence(results: Results, decisions: int, seed: int) -> None:
    results.report("decisions a scenario at a confidence of 0.999", decisions)
    allowed = round(0.001 + 2 * np.sqrt(0.001 / decisions), 4)  # two standard errors
    for family in (ndcg_scenarios, rmse_scenarios):
        for scenario in family(np.random.default_rng(seed)):
            if not scenario.rule.is_relative and ("ndcg" in scenario.name or "heavy" in scenario.name):
                rng = np.random.default_rng([seed, *scenario.name.encode()])
                rate = pass_rates(scenario, decisions, rng, confidence=0.999).gate
                results.check(f"wrong passes: {scenario.name}", rate, "<=", allowed)


def main() -> None:
    parts = ["wrong", "power", "confidence"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--nights", type=int, default=1_000)
    parser.add_argument("--decisions", type=int, default=5_000)
    parser.add_argument("--only", default="", help="of the part `wrong`, the scenarios whose name holds this text")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = Results("nights")
    if "wrong" in options.parts:
        wrong_promotions(results, options.runs, options.nights, options.only, options.seed)
    if "power" in options.parts:
        nights_to_pass(results, options.runs, options.seed)
    if "confidence" in options.parts:
        high_confidence(results, options.decisions, options.seed)
    results.finish()


if __name__ == "__main__":
    main()
