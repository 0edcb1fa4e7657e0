"""Simulated nights whose true value is known, each with a rule that the truth only just breaks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
from scipy import sparse

from fairrec_core.data import Catalogue, Users, incidence
from fairrec_core.evidence import CANDIDATE, CHAMPION, Evidence, Measure, census, collect, read
from fairrec_core.gate import Rule
from fairrec_core.metrics import Lists, Observations, Predictions, ScoredPairs, metric_named

PAST = 1e-4  # how far the truth lies beyond the bound
POPULATION = 50_000
Night = dict[str, Observations]  # by model
Draw = Callable[[np.random.Generator], Night]


@dataclass(frozen=True)
class Scenario:
    name: str
    rule: Rule
    draw: Draw


@cache
def users_of(size: int) -> Users:
    return Users(pa.table({"user_id": [f"u{n}" for n in range(size)], "group": np.resize(["a", "b"], size)}))


def items_of(size: int, **columns: np.ndarray) -> Catalogue:
    return Catalogue(pa.table({"item_id": [f"i{n}" for n in range(size)], **columns}))


def pair_nights(accuracy: list[float], pairs: np.ndarray, *, alike: float = 8, levels: int = 1) -> Draw:
    """`pairs` is users × item groups. Each user has an accuracy of their own in each group, drawn from a beta
    distribution around `accuracy`. The lower `alike`, the more the users differ."""
    users, groups = pairs.shape
    items = items_of(groups, group=np.array([f"g{n}" for n in range(groups)]))
    cell = np.repeat(np.arange(pairs.size), pairs.ravel())
    user, clicked = np.divmod(cell, groups)
    other, level, half = (clicked + 1) % groups, np.arange(len(cell)) % levels + 1, np.full(len(cell), 0.5, np.float32)
    means = np.array(accuracy)

    def draw(rng: np.random.Generator) -> Night:
        # With one pair a cell, drawing the user's own accuracy first would change nothing.
        own = np.tile(means, users) if pairs.max() == 1 else rng.beta(alike * means, alike * (1 - means), pairs.shape)
        won = (rng.random(len(cell)) < own.ravel()[cell]).astype(np.float32)
        scored = ScoredPairs(user, clicked, other, level, won, half)
        return {CANDIDATE: Observations(users_of(users), items, pairs=scored)}

    return draw


def pair_scenarios() -> Iterator[Scenario]:
    by_group = {"metric": "inter_group_accuracy", "by": "item.group"}
    gap, apart = Rule(**by_group, max_gap=0.05), [0.75, 0.70 - PAST]
    for users, each in ((30, 12), (1_000, 12), (100_000, 1)):
        yield Scenario(f"even activity, {users:,} users", gap, pair_nights(apart, np.full((users, 2), each)))
    yield Scenario("four engagement levels, 1,000 users", gap, pair_nights(apart, np.full((1_000, 2), 12), levels=4))
    with_bot = np.full((1_000, 2), 12)
    with_bot[0] = 12 * 999 * 3 // 7
    yield Scenario("one user in 1,000 owns 30% of the rows", gap, pair_nights(apart, with_bot, alike=2))
    for users in (10, 20, 50):
        pairs = np.full((1_000, 2), 12)
        pairs[users:, 1] = 0
        yield Scenario(f"a subgroup of {users} users", gap, pair_nights(apart, pairs))
    for users in (30, 100):
        draw = pair_nights([0.999, 0.949 - PAST], np.full((users, 2), 12), alike=2)
        yield Scenario(f"accuracy near 1, {users} users", gap, draw)
    draw = pair_nights([*apart, *[0.725] * 8], np.full((1_000, 10), 4), alike=50)
    yield Scenario("max_gap over 10 segments of 1,000 users", gap, draw)
    draw = pair_nights([0.75, 0.75 * (0.8 - PAST)], np.full((300, 2), 12))
    yield Scenario("min_ratio, 300 users", Rule(**by_group, min_ratio=0.8), draw)


def no_gap() -> Scenario:
    rule = Rule(metric="inter_group_accuracy", by="item.group", max_gap=0.05)
    return Scenario("no gap, 1,000 users of 24 pairs", rule, pair_nights([0.75, 0.75], np.full((1_000, 2), 12)))


def sampled(
    name: str, night_of: Callable[[np.ndarray], Night], size: int, metric: str, bound: str, *, relative: bool = False
) -> Scenario:
    """Nights that draw their users from a population, whose own value is therefore the exact truth.

    `night_of` takes rows of the population. Even rows are user group a and odd rows b, in every night.
    """
    options = {"max_gap": {"by": "user.group"}, "max_drop": {"against": CHAMPION}}.get(bound, {})
    rule = Rule(metric=metric, **options, **{bound: 0.5})
    measures, values = [Measure(metric, rule.slicing)], []
    for model, seen in night_of(np.arange(POPULATION)).items():
        evidence = collect(seen, measures, model) | everyone(seen, rule)
        for segment in ("a", "b") if rule.by else (None,):
            values.append(read(evidence, model, metric_named(metric), rule.slicing.name, segment).estimate.value)
    truth = values[0] if len(values) == 1 else abs(values[1] - values[0])
    rule = rule.model_copy(update={bound: truth * (1 + PAST if bound == "min" else 1 - PAST)})
    if relative:
        rule = rule.model_copy(update={bound: f"{100 * rule.bounds[bound] / values[1]:.6f}%"})

    def draw(rng: np.random.Generator) -> Night:
        return night_of(2 * rng.integers(POPULATION // 2, size=size) + np.arange(size) % 2)

    return Scenario(f"{name}, {size:,} users", rule, draw)


def everyone(seen: Observations, rule: Rule) -> Evidence:
    return census(seen.items, seen.users, np.ones(len(seen.items), bool), rule.measures)


def best_ten(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, axis=1)[:, :10].astype(np.int32)


def ndcg_scenarios(rng: np.random.Generator) -> Iterator[Scenario]:
    """One list in ten holds the user's only positive, and the candidate loses it from a fifth of those."""
    items, rank = items_of(12), rng.integers(100, size=POPULATION)
    champion = np.where(rank[:, None] == np.arange(10), 10, np.arange(10))
    candidate = np.where((rng.random(POPULATION) < 0.22)[:, None] & (champion == 10), 11, champion)
    truth = sparse.csr_array(np.tile(np.arange(12) == 10, (POPULATION, 1)))

    def night_of(rows: np.ndarray) -> Night:
        users, liked = users_of(len(rows)), truth[rows]
        ranked = {CANDIDATE: candidate, CHAMPION: champion}
        return {model: Observations(users, items, Lists(lists[rows]), liked) for model, lists in ranked.items()}

    for size in (300, 1_000):
        yield sampled("max_drop of a near copy on sparse ndcg", night_of, size, "ndcg@10", "max_drop")
    for size in (1_000, 10_000):
        yield sampled("relative max_drop on sparse ndcg", night_of, size, "ndcg@10", "max_drop", relative=True)


def mdg_scenarios(rng: np.random.Generator) -> Iterator[Scenario]:
    """50 new items. A `flat` model serves them all alike, so noise alone makes its tails, and they read too extreme.
    A `split` model serves five worse and five better, which leaves its tails without that safety margin."""
    items = items_of(50)

    def nights(liking: np.ndarray, **qualities: np.ndarray) -> Callable[[np.ndarray], Night]:
        liked = rng.random((POPULATION, 50)) < liking
        scores, truth = rng.standard_normal(liked.shape) + liked, sparse.csr_array(liked)
        ranked = {model: best_ten(scores + quality) for model, quality in qualities.items()}

        def night_of(rows: np.ndarray) -> Night:
            users, own = users_of(len(rows)), truth[rows]
            return {
                model: Observations(users, items, cold_lists=Lists(lists[rows]), cold_truth=own, mdg_k=10)
                for model, lists in ranked.items()
            }

        return night_of

    even, skewed = np.full(50, 0.1), np.geomspace(0.3, 0.002, 50)
    flat, split = np.zeros(50), np.repeat([-0.8, 0, 0.8], [5, 40, 5])
    clear, sparse_items = nights(even, candidate=split), nights(skewed, candidate=split[::-1])
    yield sampled("min of mdg_min10", clear, 300, "mdg_min10", "min")
    yield sampled("min of mdg_min10", clear, 3_000, "mdg_min10", "min")
    yield sampled("min of mdg_min10, the tail seldom liked", sparse_items, 1_000, "mdg_min10", "min")
    yield sampled("max of mdg_max10", clear, 1_000, "mdg_max10", "max")
    yield sampled("min of mdg_max10, a flat model", nights(even, candidate=flat), 1_000, "mdg_max10", "min")
    compared = nights(even, candidate=split, champion=flat)
    yield sampled("max_drop of mdg_min10", compared, 1_000, "mdg_min10", "max_drop")
    yield sampled("relative max_drop of mdg_min10", compared, 1_000, "mdg_min10", "max_drop", relative=True)
    yield sampled("min of mdg_all, many items seldom liked", sparse_items, 300, "mdg_all", "min")


def rmse_scenarios(rng: np.random.Generator) -> Iterator[Scenario]:
    """Five ratings a user. Users differ in how large their errors are, by a log-normal factor."""
    items, in_b = items_of(1), np.arange(POPULATION)[:, None] % 2

    def nights(spread: float) -> Callable[[np.ndarray], Night]:
        errors = rng.standard_normal((POPULATION, 5)) * rng.lognormal(0, spread, (POPULATION, 1)) * (1 + 0.3 * in_b)

        def night_of(rows: np.ndarray) -> Night:
            user = np.arange(len(rows)).repeat(5)
            rated = Predictions(user, np.zeros_like(user), errors[rows].ravel(), np.zeros(len(user)))
            return {CANDIDATE: Observations(users_of(len(rows)), items, predictions=rated)}

        return night_of

    usual, heavy = nights(0.3), nights(0.8)
    for size in (30, 1_000):
        yield sampled("max of rmse", usual, size, "rmse", "max")
        yield sampled("max of rmse, heavy-tailed errors", heavy, size, "rmse", "max")
    yield sampled("max_gap of rmse", usual, 1_000, "rmse", "max_gap")

    def beside_a_champion(rows: np.ndarray) -> Night:
        return heavy(rows) | {CHAMPION: usual(rows)[CANDIDATE]}

    name = "relative max_drop of rmse, heavy-tailed errors"
    yield sampled(name, beside_a_champion, 1_000, "rmse", "max_drop", relative=True)


def lift_scenarios(rng: np.random.Generator) -> Iterator[Scenario]:
    """Popularity follows Zipf's law, users differ in how far they follow it, and group b has the more niche tastes."""
    popularity = 0.6 / np.arange(1, 61)
    items, taste = items_of(60, popularity=popularity), rng.normal(0.6 - 0.6 * (np.arange(POPULATION) % 2), 0.7)
    history, lists = (
        best_ten(rng.gumbel(size=(POPULATION, 60)) + leaning[:, None] * np.log(popularity))
        for leaning in (taste, 1 + taste / 2)
    )
    history = incidence(np.arange(POPULATION).repeat(10), history.ravel(), (POPULATION, 60))

    def night_of(rows: np.ndarray) -> Night:
        return {CANDIDATE: Observations(users_of(len(rows)), items, Lists(lists[rows]), history=history[rows])}

    for size in (30, 1_000):
        yield sampled("max of popularity_lift", night_of, size, "popularity_lift", "max")
    yield sampled("max_gap of popularity_lift", night_of, 1_000, "popularity_lift", "max_gap")


def breaking_scenarios(seed: int) -> Iterator[Scenario]:
    yield from pair_scenarios()
    for family in (ndcg_scenarios, mdg_scenarios, rmse_scenarios, lift_scenarios):
        yield from family(np.random.default_rng(seed))
