"""Ratings with a planted gap that a model could close.

Two groups rate by the same process, equally often and with the same noise, so the true model serves them equally
well. They only disagree about the items. A model with one set of item weights leans to the larger group.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fairrec_core.data import Catalogue, Events, Users
from fairrec_core.training import HeldOut, TrainingData

SCALE = (1.0, 5.0)
FACTORS = 4
QUALITY_SPREAD = 0.6
TASTE_SPREAD = 0.3
GENEROSITY_SPREAD = 0.3
NOISE = 0.6
HELD_OUT_PER_USER = 4  # for tuning, and as many again for testing


@dataclass(frozen=True)
class RatingWorld:
    data: TrainingData  # users have the attribute `group`: majority or minority
    tuning: HeldOut
    test: HeldOut
    expected_test_ratings: np.ndarray  # what the true model predicts for `test`


def simulate_ratings(
    seed: int,
    *,
    users: int = 3000,
    items: int = 200,
    ratings_per_user: int = 10,
    minority: float = 0.2,
    agreement: float = 0.0,
) -> RatingWorld:
    """Ratings from 1 to 5 by two groups of users.

    Args:
        seed: For all draws.
        users: How many there are.
        items: How many there are.
        ratings_per_user: In training. Four more are for tuning, and four for testing.
        minority: The share of users in the smaller group.
        agreement: The correlation of the groups' views of an item's quality. At 1 there is no gap.
    """
    rng = np.random.default_rng(seed)
    group = (rng.random(users) < minority).astype(int)
    common, own = rng.normal(0, QUALITY_SPREAD, (2, items))
    quality = np.array([common, agreement * common + (1 - agreement**2) ** 0.5 * own])
    tastes = rng.normal(0, TASTE_SPREAD / FACTORS**0.5, (users, FACTORS))
    traits = rng.normal(size=(items, FACTORS))
    generosity = rng.normal(0, GENEROSITY_SPREAD, users)

    each = ratings_per_user + 2 * HELD_OUT_PER_USER
    item = rng.random((users, items)).argsort(axis=1)[:, :each].ravel().astype(np.int32)
    user, place = np.divmod(np.arange(users * each, dtype=np.int32), each)
    expected = np.mean(SCALE) + quality[group[user], item] + generosity[user] + (tastes[user] * traits[item]).sum(1)
    ratings = np.clip(np.round(expected + rng.normal(0, NOISE, len(user))), *SCALE)
    events = Events.of_clicks(user, item, ratings.astype(np.float32))

    names = np.array(["majority", "minority"])[group]
    people = Users(pa.table({"user_id": [f"u{n}" for n in range(users)], "group": names}))
    catalogue = Catalogue(pa.table({"item_id": [f"i{n}" for n in range(items)]}))
    trains = place < ratings_per_user
    tests = place >= ratings_per_user + HELD_OUT_PER_USER
    data = TrainingData.in_memory(people, catalogue, events[trains])
    tuning = HeldOut(events[~trains & ~tests])
    return RatingWorld(data, tuning, HeldOut(events[tests]), np.clip(expected[tests], *SCALE))
