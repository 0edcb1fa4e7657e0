"""Simulated nights for the rules on the growth of a gap, and on exposure against a reference."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from benchmarks.gate_scenarios import PAST, Draw, Night, Scenario, items_of, users_of
from fairrec_core.data import Users, incidence
from fairrec_core.evidence import CANDIDATE, CHAMPION, CONTROL
from fairrec_core.gate import Rule
from fairrec_core.metrics import Lists, Observations

MOST_CLICKS = 30


@cache
def grouped_users(size: int, groups: int, prefix: str) -> Users:
    labels = np.resize([f"g{n}" for n in range(groups)], size)
    return Users(pa.table({"user_id": [f"{prefix}{n}" for n in range(size)], "group": labels}))


def recall_nights(own: Sequence[float], theirs: Sequence[float], size: int, redrawn: float, role: str) -> Draw:
    """Each user has one positive. `own` and `theirs` are the two models' recalls in each group of users.

    The models have their luck with a user in common, but for the share `redrawn`. A control has other users.
    """
    items = items_of(2)
    truth = incidence(np.arange(size), np.zeros(size, int), (size, 2))
    users = {CANDIDATE: grouped_users(size, len(own), "u")}
    users[role] = grouped_users(size, len(own), "v" if role == CONTROL else "u")
    recalls = {CANDIDATE: np.resize(own, size), role: np.resize(theirs, size)}

    def draw(rng: np.random.Generator) -> Night:
        luck = {role: rng.random(size)}
        luck[CANDIDATE] = np.where(rng.random(size) < redrawn, rng.random(size), luck[role])
        lists = {model: Lists((luck[model] >= recalls[model]).astype(np.int32)[:, None]) for model in users}
        return {model: Observations(users[model], items, lists[model], truth) for model in users}

    return draw


def growth(
    name: str, own: Sequence[float], theirs: Sequence[float], redrawn: float, bound: float, role: str = CHAMPION
) -> Scenario:
    rule = Rule(metric="recall@1", by="user.group", against=role, max_gap_growth=bound)
    return Scenario(f"max_gap_growth, {name}, 5,000 users", rule, recall_nights(own, theirs, 5_000, redrawn, role))


def growth_scenarios() -> Iterator[Scenario]:
    def breaking(name: str, own: list[float], theirs: list[float], redrawn: float, role: str = CHAMPION) -> Scenario:
        return growth(name, own, theirs, redrawn, float(np.ptp(own) - np.ptp(theirs)) - PAST, role)

    yield breaking("a clear gap widens", [0.3, 0.18], [0.3, 0.2], 0.2)
    yield breaking("a clear gap turns round", [0.18, 0.3], [0.3, 0.2], 0.2)
    yield breaking("2 tied segments part", [0.26, 0.2], [0.23, 0.23], 1)
    yield breaking("5 near-tied segments", [0.2, 0.22, 0.22, 0.22, 0.24], [0.218, 0.22, 0.221, 0.219, 0.222], 0.05)
    yield breaking("one of 10 tied segments rises and one falls", [0.1, *[0.2] * 8, 0.3], [0.2] * 10, 1)
    yield breaking("two near-tied pairs", [0.1, 0.16, 0.3, 0.24], [0.15, 0.149, 0.25, 0.251], 0.5)
    yield breaking("against a control with 3 tied segments", [0.15, 0.2, 0.25], [0.2] * 3, 1, CONTROL)


def equal_scenarios() -> Iterator[tuple[Scenario, bool]]:
    """A candidate with its champion's true recalls, and whether it has to pass. No test passes an unrelated one."""
    clear = [0.3, 0.2]
    tied = [0.2, 0.201]
    five = (tied * 3)[:5]
    for lists, redrawn, segments, recalls, must_pass in (
        ("its lists", 0, "2 segments", clear, True),
        ("its lists", 0, "5 near-tied", five, True),
        ("its lists", 0, "10 near-tied", tied * 5, True),
        ("a tenth of its lists redrawn", 0.1, "2 segments", clear, True),
        ("a tenth of its lists redrawn", 0.1, "2 near-tied", tied, True),
        ("a tenth of its lists redrawn", 0.1, "5 near-tied", five, False),
        ("all of its lists redrawn", 1, "2 segments", clear, False),
    ):
        yield growth(f"the champion's equal, with {lists}, {segments}", recalls, recalls, redrawn, 0.02), must_pass


def exposure_nights(exposure: float, clicks: float, size: int) -> Draw:
    """The group b has half of the items, and these shares of the slots and of the clicks.

    Users differ in how far they lean to it, and their numbers of clicks follow Zipf's law.
    """
    items = items_of(2 * MOST_CLICKS, group=np.repeat(["a", "b"], MOST_CLICKS))

    def draw(rng: np.random.Generator) -> Night:
        leaning = 2 * rng.random(size)
        listed = np.arange(10) + MOST_CLICKS * (rng.random((size, 10)) < exposure * leaning[:, None])
        counts = np.minimum(rng.zipf(1.8, size), MOST_CLICKS)
        user, nth = np.nonzero(np.arange(MOST_CLICKS) < counts[:, None])
        clicked = nth + MOST_CLICKS * (rng.random(len(user)) < clicks * leaning[user])
        truth = incidence(user, clicked, (size, len(items)))
        return {CANDIDATE: Observations(users_of(size), items, Lists(listed.astype(np.int32)), truth)}

    return draw


def exposure_scenarios() -> Iterator[Scenario]:
    ratio = {"metric": "exposure_ratio@10", "by": "item.group"}
    for size in (300, 3_000):
        draw = exposure_nights(0.2 * (0.8 - PAST), 0.2, size)
        yield Scenario(f"min of exposure_ratio to clicks, {size:,} users", Rule(**ratio, min=0.8), draw)
    rare = "exposure_ratio, a group with 1% of the clicks, 1,000 users"
    yield Scenario(f"min of {rare}", Rule(**ratio, min=0.8), exposure_nights(0.01 * (0.8 - PAST), 0.01, 1_000))
    yield Scenario(f"max of {rare}", Rule(**ratio, max=3), exposure_nights(0.01 * (3 + PAST), 0.01, 1_000))
    rule = Rule(**ratio, relative_to="catalogue", min=0.5)
    yield Scenario("exposure_ratio to the catalogue, 1,000 users", rule, exposure_nights(0.25 - PAST, 0.2, 1_000))
    rule = Rule(**ratio, relative_to={"a": 0.7, "b": 0.3}, min={"a": 0.5, "b": 0.9})
    draw = exposure_nights(0.27 - PAST, 0.2, 1_000)
    yield Scenario("exposure_ratio to stated shares, a bound for each segment, 1,000 users", rule, draw)
