"""How often the gate passes a model that breaks its rule, and its speed beside Fairlearn."""

import argparse
import math
import time
from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from benchmarks.gate_comparisons import equal_scenarios, exposure_scenarios, growth_scenarios
from benchmarks.gate_scenarios import Scenario, breaking_scenarios, everyone, items_of, no_gap, users_of
from benchmarks.harness import Results, peer_python
from benchmarks.timing import best_time, run_peer
from fairrec_core.data import Users
from fairrec_core.evidence import CANDIDATE, Evidence, collect, read
from fairrec_core.evidence.joins import tally
from fairrec_core.gate import Gate, Outcome, Rule, decide
from fairrec_core.gate.doubts import is_doubted
from fairrec_core.metrics import Observations, ScoredPairs, metric_named

PROMISE = 0.05


class Rates(NamedTuple):
    """Shares of the nights."""

    gate: float  # that pass
    point: float  # whose value alone is within the bound
    doubted: float  # on which a check of the evidence bars a pass


def pass_rates(scenario: Scenario, decisions: int, rng: np.random.Generator, confidence: float = 1 - PROMISE) -> Rates:
    gate = Gate(rules=(scenario.rule,), confidence=confidence)
    passes = Counter[str]()
    segments = everyone(scenario.draw(rng)[CANDIDATE], scenario.rule)
    for _ in range(decisions):
        night = scenario.draw(rng)
        evidence = segments | tally(night, gate.measures)
        for model, seen in night.items():
            evidence |= collect(seen, gate.measures, model)
        (result,) = decide(gate, evidence).results
        passes["gate"] += result.outcome == Outcome.PASS
        passes["point"] += result.decisive is not None and all(check.slack >= 0 for check in result.checks)
        passes["doubted"] += is_doubted(result)
    return Rates(*(passes[name] / decisions for name in Rates._fields))


def error_rates(results: Results, decisions: int, only: str, seed: int) -> None:
    allowed = round(PROMISE + 2 * math.sqrt(PROMISE * (1 - PROMISE) / decisions), 4)  # two standard errors
    results.report("decisions a scenario", decisions)
    doubted = 0.0
    for scenario in chain(breaking_scenarios(seed), growth_scenarios(), exposure_scenarios()):
        if only in scenario.name:
            rates = pass_rates(scenario, decisions, np.random.default_rng([seed, *scenario.name.encode()]))
            results.check(f"wrong passes: {scenario.name}", rates.gate, "<=", allowed)
            results.report("  of a point-estimate gate", rates.point)
            doubted += rates.doubted
    for scenario, must_pass in equal_scenarios():
        if only in scenario.name:
            rates = pass_rates(scenario, max(decisions // 4, 1), np.random.default_rng([seed, *scenario.name.encode()]))
            if must_pass:
                results.check(f"right passes: {scenario.name}", rates.gate, ">=", 0.9)
            else:
                results.report(f"right passes: {scenario.name}", rates.gate)
            doubted += rates.doubted
    fair = no_gap()
    if only in fair.name:
        rates = pass_rates(fair, decisions, np.random.default_rng(seed))
        results.check(f"right passes: {fair.name}", rates.gate, ">=", 0.95)
        doubted += rates.doubted
    results.check("decisions that a check of the evidence bars", round(doubted * decisions), "==", 0)


def beside_fairlearn(results: Results, seed: int, rows: int = 1_000_000) -> None:
    """Both sides start from integer arrays in memory. Ours also hashes the users' ids into buckets."""
    rng, users, items = np.random.default_rng(seed), users_of(50_000), items_of(2, group=np.array(["a", "b"]))
    user, group = rng.integers(len(users), size=rows), rng.integers(2, size=rows)
    won = (rng.random(rows) < 0.75 - 0.05 * group).astype(np.int64)
    pairs = ScoredPairs(user, group, 1 - group, np.ones(rows, np.int32), won.astype(float), np.full(rows, 0.5))
    gate = Gate(rules=(Rule(metric="pairwise_accuracy", by="item.group", max_gap=0.05),))

    def gap_and_interval() -> Evidence:
        seen = Observations(Users(users.table), items, pairs=pairs)
        evidence = collect(seen, gate.measures, CANDIDATE) | everyone(seen, gate.rules[0])
        decide(gate, evidence)
        return evidence

    seconds, evidence = best_time(gap_and_interval, time.process_time, repeats=5)
    a, b = (read(evidence, CANDIDATE, metric_named("pairwise_accuracy"), "item.group", s).raw for s in "ab")
    peer = run_peer(peer_python("fairlearn", "fairlearn"), "fairlearn_gap", {"won": won, "group": group})
    results.report("gap and interval of a million rows, CPU seconds", seconds)
    results.report("Fairlearn's gap without its bootstrap, CPU seconds", peer["seconds"])
    results.check("difference of the two gaps", abs(a - b - peer["gap"]), "<=", 1e-9)
    results.check("times faster than Fairlearn", peer["seconds"] / seconds, ">=", 100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["errors", "speed"], default=["errors", "speed"])
    parser.add_argument("--decisions", type=int, default=2_000)
    parser.add_argument("--only", default="", help="run only the scenarios whose name holds this text")
    parser.add_argument("--seed", type=int, default=0)
    options, results = parser.parse_args(), Results("gate")
    if "errors" in options.parts:
        error_rates(results, options.decisions, options.only, options.seed)
    if "speed" in options.parts:
        beside_fairlearn(results, options.seed)
    results.finish()


if __name__ == "__main__":
    main()
