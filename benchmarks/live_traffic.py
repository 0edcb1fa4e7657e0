"""Simulated A/B tests whose true effects are known, summed by the product's own code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from fairrec_core.data import Catalogue, Users
from fairrec_core.evaluation import EvalSpec, GroundTruth
from fairrec_core.evaluation.traffic import Traffic, complete_traffic, sum_traffic
from fairrec_core.evidence import Evidence, Measure
from fairrec_core.metrics import Impressions

ITEMS = Catalogue(pa.table({"item_id": ["a", "b"], "size": ["small", "large"]}))
SMALL = 0
LABELS = ("control", "b", "c", "d")
SPEC = EvalSpec()
MOST = 5_000  # impressions of one user


@dataclass(frozen=True)
class Effect:
    """What a treatment does to every user's chance of a click."""

    on_small: float = 0.0  # taken from it, on the small items: half of the impressions
    relative: float = 0.0  # the share of it that is lost


@lru_cache(maxsize=4)
def _users(count: int) -> Users:
    return Users(pa.table({"user_id": pa.array(np.arange(count)).cast(pa.string())}))


def simulate(rng: np.random.Generator, users: int, effects: Sequence[Effect], days: int = 1) -> Traffic:
    """Activity is log-normal, so a tenth of the users has about 60% of the impressions. Heavy users click less.

    A user's first day is drawn evenly, and their impressions fall on that day and the later ones.
    """
    activity = np.minimum(np.ceil(rng.lognormal(1, 1.6, users)), MOST).astype(int)
    taste = 0.08 + rng.beta(0.7, 5, users) * np.where(activity > 20, 0.4, 0.8)
    arm = rng.integers(len(effects) + 1, size=users)
    user = np.repeat(np.arange(users), activity)
    item = rng.integers(2, size=len(user))
    lost = np.array([(one.on_small, one.relative) for one in (Effect(), *effects)])[arm[user]]
    chance = (taste[user] - (item == SMALL) * (0.03 + lost[:, 0])) * (1 - lost[:, 1])
    clicked = rng.random(len(user)) < chance
    engagement = np.where(clicked, rng.lognormal(3, 1, len(user)), np.nan)
    day = np.datetime64("2026-01-01") + rng.integers(rng.integers(days, size=users)[user], days)
    shown = Impressions(user, item, clicked, np.zeros(len(user), np.int32), engagement)
    return Traffic(shown, frozenset({"engagement"}), day, arm[user], LABELS[: len(effects) + 1])


def first_days(traffic: Traffic, days: int) -> Traffic:
    assert traffic.day is not None and traffic.arm is not None
    rows = np.flatnonzero(traffic.day < traffic.day.min() + days)
    return replace(traffic, shown=traffic.shown[rows], day=traffic.day[rows], arm=traffic.arm[rows])


def evidence_of(traffic: Traffic, measures: Sequence[Measure]) -> Evidence:
    users = _users(int(traffic.shown.user.max()) + 1)
    sums = sum_traffic(SPEC, GroundTruth(users, ITEMS, None, None, None), traffic, measures)
    return complete_traffic(sums, SPEC, ITEMS, users, measures, has_users=True)
