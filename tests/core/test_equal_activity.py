"""Gaps between groups of users at equal activity."""

import numpy as np
import pyarrow as pa
from pytest import approx

from fairrec_core.data import Catalogue, Slicing, Users, incidence
from fairrec_core.data.profiles import with_habits
from fairrec_core.evidence import CANDIDATE, Measure, collect, read
from fairrec_core.metrics import Lists, Observations, metric_named
from tests.core.nights import Night, plain_items

METRIC = "equal_activity_recall@1"


def night_of(*cells):
    """Each cell is a group, a length of history, its users, and how many of them have a hit."""
    users = {f"{group}{size}-{n}": (group, size, n < hits) for group, size, count, hits in cells for n in range(count)}
    return Night(
        plain_items("abcdefg"),
        {user: {"group": group} for user, (group, _, _) in users.items()},
        lists={user: "a" if hit else "b" for user, (_, _, hit) in users.items()},
        truth=dict.fromkeys(users, "a"),
        history={user: "cdefg"[:size] for user, (_, size, _) in users.items()},
    )


def values(night, groups="AB", metric=METRIC):
    return [night.read(metric, "user.group", group).raw for group in groups]


def test_a_gap_that_only_activity_makes_is_gone():
    night = night_of(("A", 1, 900, 180), ("A", 5, 300, 180), ("B", 1, 300, 60), ("B", 5, 900, 540))
    assert values(night, metric="recall@1") == approx([0.3, 0.5])
    assert values(night) == approx([0.4, 0.4])
    outcomes = [night.result(metric=name, by="user.group", max_gap=0.1).outcome for name in ("recall@1", METRIC)]
    assert outcomes == ["fail", "pass"]


def test_the_gaps_within_the_bins_are_weighed_by_both_groups_users():
    """The gaps 0.1 and 0.4 weigh 30·10/40 and 10·10/20. The bin that only A is in says nothing."""
    night = night_of(("A", 1, 30, 9), ("B", 1, 10, 2), ("A", 3, 10, 9), ("B", 3, 10, 5), ("A", 5, 20, 20))
    first, second = values(night)
    assert first - second == approx((7.5 * 0.1 + 5 * 0.4) / 12.5)
    assert (60 * first + 20 * second) / 80 == approx(45 / 80) == night.read(METRIC).raw


def test_a_group_that_shares_no_bin_has_no_value():
    apart = night_of(("A", 1, 50, 10), ("B", 5, 50, 40))
    assert np.isnan(values(apart)).all()
    assert apart.result(metric=METRIC, by="user.group", max_gap=0.9).outcome == "inconclusive"
    assert values(night_of(("A", 1, 50, 10), ("B", 1, 50, 40), ("C", 0, 5, 5)), "ABC") == approx(
        [0.2, 0.8, np.nan], nan_ok=True
    )


def test_the_interval_covers_a_planted_gap():
    rng = np.random.default_rng(0)
    size = 1000
    everyone = Users(pa.table({"user_id": [f"u{n}" for n in range(size)]}))
    items = Catalogue(pa.table({"item_id": ["a", "b"]}))
    truth = incidence(np.arange(size), np.zeros(size), (size, 2))
    limits = []
    for _ in range(100):
        is_minority = rng.random(size) < 0.2
        history = np.ceil(rng.lognormal(3 - is_minority)).astype(int)
        hit = rng.random(size) < 0.1 + 0.1 * np.log(history) - 0.05 * is_minority
        users = with_habits(everyone.with_columns(group=np.where(is_minority, "B", "A")), history, np.zeros(size))
        seen = Observations(users, items, Lists(1 - hit[:, None].astype(int)), truth)
        evidence = collect(seen, [Measure(METRIC, Slicing(user=("group",)))], CANDIDATE)
        first, second = (read(evidence, CANDIDATE, metric_named(METRIC), "user.group", one).estimate for one in "AB")
        limits.append((first - second).interval(0.95))
    low, high = np.transpose(limits)
    assert max((low > 0.05).mean(), (high < 0.05).mean()) <= 0.08
    assert (high - low).mean() < 0.15
