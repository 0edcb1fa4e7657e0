"""A model's lists and clicks, simulated so that it is known which groups are worse off."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

K = 10
ITEMS = 1000
RECALL = 0.2
VALUES = (7, 7, 2, 3, 4, 5, 6, 8, 10, 12)  # of the attributes, in turn. The first two cross in 2% of the users
PLANTED = {"user.a0": "v0", "user.a1": "v0"}


class Rows(NamedTuple):
    tables: dict[str, pa.Table]  # as `fairrec.scan` takes them
    codes: np.ndarray  # users × the attributes of users
    recall: np.ndarray  # each user's


def simulate(
    seed: int,
    users: int,
    attributes: int,
    *,
    item_attributes: int = 0,
    planted: float = 1.0,
    parents: float = 1.0,
    recall: float = RECALL,
) -> Rows:
    """Every user has the same expected recall@10, unless a factor below says otherwise.

    A user's clicks follow a power law, from 1 to as many as a list can give that recall, and
    the last attribute of the users follows them. So its
    groups differ in variance and skew, but not in their mean.

    Args:
        seed: Of the generator.
        users: How many.
        attributes: How many the users have.
        item_attributes: How many the items have.
        planted: The factor on the recall of the crossing `PLANTED`.
        parents: The factor on the recall of each of its two groups.
        recall: That of all other users.
    """
    rng = np.random.default_rng(seed)
    clicks = np.minimum(rng.pareto(1.0, users) + 1, K / recall).astype(int)
    codes = np.stack([rng.integers(VALUES[n % len(VALUES)], size=users, dtype=np.int8) for n in range(attributes)], 1)
    codes[:, -1] = np.log2(clicks)
    inside = codes[:, :2] == 0
    chance = recall * parents ** inside.sum(axis=1) * np.where(inside.all(axis=1), planted, 1)
    # Up to K of a user's clicks can be hits, each with the chance that keeps the mean.
    tries = np.minimum(clicks, K)
    hits = rng.binomial(tries, np.minimum(chance * clicks / tries, 1))

    # Each user walks the catalogue from a random start with a random step. The list comes first on that walk.
    start = rng.integers(ITEMS, size=users, dtype=np.int32)
    step = rng.choice(np.flatnonzero(np.gcd(np.arange(ITEMS), ITEMS) == 1).astype(np.int32), users)
    listed = np.arange(users, dtype=np.int32).repeat(K)
    rank = np.tile(np.arange(K, dtype=np.int32), users)
    clicker = np.arange(users, dtype=np.int32).repeat(clicks)
    place = np.arange(len(clicker)) - (np.cumsum(clicks) - clicks)[clicker] + K - hits[clicker]
    lists = {"user_id": listed, "item_id": (start[listed] + rank * step[listed]) % ITEMS, "rank": rank + 1}
    truth = {"user_id": clicker, "item_id": (start[clicker] + place * step[clicker]) % ITEMS}
    of_items = [rng.integers(VALUES[n % len(VALUES)], size=ITEMS) for n in range(item_attributes)]
    tables = {
        "recommendations": pa.table(lists),
        "truth": pa.table(truth),
        "users": pa.table({"user_id": np.arange(users)} | _labels("a", list(codes.T))),
        "items": pa.table({"item_id": np.arange(ITEMS)} | _labels("b", of_items)),
    }
    return Rows(tables, codes, hits / clicks)


def _labels(prefix: str, columns: list[np.ndarray]) -> dict[str, pa.Array]:
    labels = pa.array([f"v{code}" for code in range(max(VALUES))])
    return {f"{prefix}{number}": labels.take(codes) for number, codes in enumerate(columns)}
