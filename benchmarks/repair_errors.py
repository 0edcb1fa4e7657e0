"""How often a repair passes wrongly, and how often one that can be met passes.

Each run draws its users from a large simulated population and goes through `fairrec.repair`. A policy's true value is
its value on the whole population.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.special import expit

import fairrec
from benchmarks.harness import Results
from fairrec_core.data import Catalogue, Users
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evidence import CANDIDATE, CHAMPION, census, collect
from fairrec_core.gate import Gate, Verdict, decide
from fairrec_core.metrics import Lists, ScoredPairs
from fairrec_core.policy import Offsets, Policy
from fairrec_core.remedies.policies import with_groups
from fairrec_core.repair import output_under, search

RUNS = 1000
POPULATION = 30_000
USERS = 2000
ITEMS = 90
DEPTH = 25
PAIRS = 12  # of each user
SPEC = EvalSpec()
Rules = list[dict[str, Any]]


@dataclass(frozen=True)
class World:
    """Users of very unequal activity, and a model that underrates some groups."""

    handicaps: tuple[float, ...]  # of each group
    shown_as: str = "logits"
    left_out: float = 0.0  # how far retrieval underrates the first group
    has_pairs: bool = False

    @cached_property
    def items(self) -> pa.Table:
        ids = np.arange(ITEMS)
        return pa.table({"item_id": ids, "group": (ids % len(self.handicaps)).astype(str), "cold": ids % 7 == 3})

    @cached_property
    def population(self) -> tuple[GroundTruth, ModelOutput]:
        rng = np.random.default_rng(0)
        group = np.arange(ITEMS) % len(self.handicaps)
        cold = self.items["cold"].to_numpy()
        activity = rng.normal(-3.6, 0.8, (POPULATION, 1))
        liking = rng.normal(size=(POPULATION, ITEMS)) + rng.normal(0, 0.4, ITEMS)
        clicks = sparse.csr_array(rng.random(liking.shape) < expit(liking + activity))
        logits = liking + activity + rng.normal(0, 0.7, liking.shape) - np.array(self.handicaps)[group] - 0.5 * cold
        best = np.argsort(self.left_out * (group == 0) - liking, axis=1)[:, :DEPTH]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(logits, best, axis=1)), axis=1)
        scores = np.take_along_axis(logits, best, axis=1)
        shown = {
            "logits": scores,
            "probabilities": expit(scores),
            "unequal scales": scores * rng.lognormal(0, 1.5, activity.shape),
            "ranks": np.broadcast_to(-1.0 - np.arange(DEPTH), scores.shape),
        }
        given = ModelOutput(Lists(best, shown[self.shown_as]))
        if self.has_pairs:
            user = np.arange(POPULATION).repeat(PAIRS)
            one = rng.integers(ITEMS, size=len(user))
            two = (one + rng.integers(1, ITEMS, size=len(user))) % ITEMS
            clicked = np.where(rng.random(len(user)) < expit(liking[user, one] - liking[user, two]), one, two)
            other = one + two - clicked
            level = np.ones(len(user), int)
            given.pairs = ScoredPairs(user, clicked, other, level, logits[user, clicked], logits[user, other])
        role = np.where(cold, "cold_test", "warm")
        items = Catalogue(self.items.set_column(0, "item_id", self.items["item_id"].cast(pa.string())))
        users = Users(pa.table({"user_id": np.arange(POPULATION).astype(str)}))
        return GroundTruth(users, items.with_columns(role=role), None, clicks, None), given

    def sample(self, run: int) -> dict[str, pa.Table]:
        truth, given = self.population
        drawn = np.random.default_rng(run).integers(POPULATION, size=USERS)
        ids = np.arange(USERS) + run * USERS
        order = {"score": given.lists.scores[drawn].ravel()}
        if self.shown_as == "ranks":
            order = {"rank": -order["score"]}
        user, item = truth.clicks[drawn].nonzero()
        rows = {"user_id": ids.repeat(DEPTH), "item_id": given.lists.items[drawn].ravel(), **order}
        tables = {"recommendations": rows, "truth": {"user_id": ids[user], "item_id": item}}
        if given.pairs is not None:
            own = given.pairs[(drawn[:, None] * PAIRS + np.arange(PAIRS)).ravel()]
            tables["pairs"] = {"user_id": ids.repeat(PAIRS), "clicked_item": own.clicked, "other_item": own.other}
            tables["pairs"] |= {"clicked_score": own.clicked_score, "other_score": own.other_score}
        return {kind: pa.table(columns) for kind, columns in tables.items()} | {"items": self.items}

    def true_verdict(self, policy: Policy, rules: Rules) -> Verdict:
        truth, given = self.population
        gate = Gate(rules=[rule | {"evidence": "point"} for rule in rules])
        evidence = census(truth.items, truth.users, None, gate.measures)
        for role, own in {CANDIDATE: policy, **({CHAMPION: Policy()} if _compares(rules) else {})}.items():
            output = output_under(own, given, truth, SPEC, gate.measures)
            evidence |= collect(observe(SPEC, truth, output), gate.measures, role)
        return decide(gate, evidence)

    def true_value(self, rule: dict[str, Any], policy: Policy) -> float:
        """Of the rule's worst check."""
        return min(self.true_verdict(policy, [rule]).results[0].checks, key=lambda check: check.slack).value

    def best_policy(self, rules: Rules) -> Policy:
        """From a search of the whole population. The rules can be met if it meets them."""
        truth, given = self.population
        gate = Gate(rules=[rule | {"evidence": "point"} for rule in rules])
        return search(gate, SPEC, truth, given, references={CHAMPION: given}, trade_off=()).policy


def _compares(rules: Rules) -> bool:
    return any("against" in rule for rule in rules)


def _ratio(bound: float) -> dict[str, Any]:
    return {"metric": "exposure_ratio@10", "by": "item.group", "min": bound}


def scenarios() -> Iterator[tuple[str, World, Callable[[World], Rules]]]:
    """The last three are the hard ones for the gate: a true value lies a hair outside its bound."""
    guard = {"metric": "ndcg@10", "against": "champion", "max_drop": "8%"}
    recall = {"metric": "recall@10", "by": "item.group", "min_ratio": 0.7}
    pairwise = {"metric": "inter_group_accuracy", "by": "item.group", "max_gap": 0.06}
    share = {"metric": "exposure_share@10", "by": "item.group", "min": {"0": 0.6}}
    yield "probabilities", World((1, 0), "probabilities"), lambda world: [_ratio(0.8)]
    yield "three groups, unequal scales", World((1, 0.6, 0), "unequal scales"), lambda world: [_ratio(0.8)]
    yield "ranks", World((1, 0, 0), "ranks"), lambda world: [_ratio(0.8)]
    yield "recall by group", World((1, 0)), lambda world: [recall]
    yield "a pairwise gap", World((1, 0), has_pairs=True), lambda world: [pairwise]
    yield "a share, with a guard on ndcg", World((0, 0)), lambda world: [share, guard]
    several = [_ratio(0.8), {"metric": "cold_share@10", "min": 0.15}, {"metric": "ndcg@10", "min": 0.2}]
    yield "exposure, new items and accuracy", World((1, 0)), lambda world: several

    def just_outside(world: World) -> Rules:
        return [_ratio(world.true_value(_ratio(0.8), Policy()) + 0.001)]

    def out_of_reach(world: World) -> Rules:
        first = with_groups(Policy(offsets=(Offsets(("group",), {"0": 100}),)), world.population[0].items)
        return [share | {"min": {"0": world.true_value(share, first) + 0.001}}]

    def conflict(world: World) -> Rules:
        best = world.best_policy([share | {"min": {"0": 0.8}}])
        floor = share | {"min": {"0": world.true_value(share, best)}}
        return [floor, guard | {"max_drop": f"{90 * world.true_value(guard, best):.2f}%"}]

    yield "a model just outside", World((0.5, 0)), just_outside
    yield "just out of reach", World((1, 0), left_out=1.3), out_of_reach
    yield "rules that just conflict", World((0, 0)), conflict


def error_rates(results: Results, runs: int = RUNS) -> None:
    listed = list(scenarios())
    each = runs // len(listed)
    wrong = []
    passed = []
    for number, (name, world, rules_for) in enumerate(listed):
        rules = rules_for(world)
        passes = []
        for run in range(number * each, (number + 1) * each):
            tables = world.sample(run)
            champion = {"recommendations": tables["recommendations"]} if _compares(rules) else None
            decision = fairrec.repair(**tables, champion=champion, gate={"rules": rules}, metrics=[])
            passes.append(decision.verdict.promotes)
            wrong.append(passes[-1] and not world.true_verdict(decision.policy, rules).promotes)
        can_be_met = world.true_verdict(world.best_policy(rules), rules).promotes
        passed += passes if can_be_met else []
        results.report(f"{name}{'' if can_be_met else ' (cannot be met)'}: passes", np.mean(passes))
        results.report(f"{name}: wrong passes", np.mean(wrong[-each:]))
    results.check(f"{len(wrong):,} repairs: wrong passes", np.mean(wrong), "<=", 0.05)
    results.check(f"{len(passed):,} repairs that can be met: passes", np.mean(passed), ">=", 0.85)
