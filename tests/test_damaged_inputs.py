"""A worse candidate that fails on clean files does not pass when any one of them is damaged."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from fairrec.audit import audit
from fairrec_core.errors import InputError

USERS = 200
ITEMS = 80
DEPTH = 5
RUNS_A_SEED = 130
SPELLINGS = [
    "{}.0".format,
    "00{}".format,
    "u{}".format,
    "{}_old".format,
    lambda text: f"{int(text):.6e}",
]


def clean_tables(rng):
    """Each user has three past clicks and two positives. The candidate finds one of them less often."""
    orders = rng.permuted(np.tile(np.arange(1, ITEMS + 1), (USERS, 1)), axis=1)

    def rows(items):
        users = np.repeat(np.arange(1, USERS + 1), items.shape[1])
        return pd.DataFrame({"user_id": users, "item_id": items.ravel()}).astype(str)

    def lists(found, first):
        items = orders[:, first : first + DEPTH].copy()
        items[:, :2] = np.where(found, orders[:, 3:5], items[:, :2])
        return rows(rng.permuted(items, axis=1)).assign(rank=np.tile(np.arange(1, DEPTH + 1), USERS))

    luck = rng.random((USERS, 2))
    return {
        "recommendations": lists(luck < 0.5, 10),
        "reference": lists(luck < 0.65, 20),
        "truth": rows(orders[:, 3:5]),
        "history": rows(orders[:, :3]),
        "items": pd.DataFrame({"item_id": np.arange(1, ITEMS + 1)}).astype(str),
    }


def some(values, rng):
    distinct = values.unique()
    return values.isin(rng.choice(distinct, int(np.ceil(len(distinct) * rng.choice([0.05, 0.2, 0.5, 1]))), False))


def respell(table, rng, _):
    column = rng.choice([name for name in table if name.endswith("_id")])
    spelled = table[column].map(SPELLINGS[rng.integers(len(SPELLINGS))])
    return table.assign(**{column: table[column].mask(some(table[column], rng), spelled)})


def truncate(table, rng, _):
    return table[: int(len(table) * rng.choice([0, 0.05, 0.3, 0.6, 0.85, 0.93]))]


def drop_rows(table, rng, _):
    return table[rng.random(len(table)) > rng.choice([0.02, 0.1, 0.3, 0.7])]


def drop_ids(table, rng, _):
    return table[~some(table.iloc[:, 0], rng)]


def add_fillers(table, rng, _):
    padded = rng.random(len(table)) < rng.choice([0.05, 0.3, 0.8])
    fillers = "-" + table["rank"].astype(str) if "rank" in table else "-1"
    return table.assign(item_id=table["item_id"].mask(padded, fillers))


def spoil_ranks(table, rng, _):
    if "rank" not in table:
        return pd.concat([table, table])
    other_day = table.assign(item_id=table["item_id"] + "000")
    spoiled = [
        table.assign(rank=np.arange(1, len(table) + 1)),
        table[table["rank"] < rng.integers(2, DEPTH + 1)],
        table[table["rank"] > 1],
        pd.concat([table, other_day]),
    ]
    return spoiled[rng.integers(len(spoiled))]


def give_another(table, rng, tables):
    others = [one for one in tables.values() if one is not table]
    return others[rng.integers(len(others))]


DAMAGES = [respell, respell, respell, truncate, drop_rows, drop_ids, add_fillers, spoil_ranks, give_another]


def outcome(tables, role, metric, bound):
    given = dict(tables)
    given[role] = {"recommendations": given.pop("reference")}
    gate = {"rules": [{"metric": metric, "against": role, "max_drop": bound}]}
    try:
        return str(audit(**given, gate=gate, metrics=[]).verdict.outcome)
    except InputError:
        return "refused"


@pytest.mark.parametrize(
    ("seed", "role", "metric", "bound", "absent"),
    [
        (0, "champion", "ndcg@5", 0.01, ()),
        (1, "champion", "recall@5", 0.01, ("items",)),
        (2, "baseline", "precision@5", 0.01, ("items", "history")),
        (3, "champion", "ndcg@5", 0.01, ("history",)),
        (4, "champion", "ndcg@5", "2%", ()),
    ],
)
def test_no_damaged_input_lets_a_worse_candidate_pass(seed, role, metric, bound, absent):
    rng = np.random.default_rng(seed)
    tables = {name: table for name, table in clean_tables(rng).items() if name not in absent}
    assert outcome(tables, role, metric, bound) == "fail"
    outcomes = Counter()
    for run in range(RUNS_A_SEED):
        name = rng.choice([*tables, "reference"])
        damage = DAMAGES[run % len(DAMAGES)]
        found = outcome(tables | {name: damage(tables[name], rng, tables)}, role, metric, bound)
        assert found != "pass", f"run {run}: {damage.__name__} on the {name}"
        outcomes[found] += 1
    assert outcomes.keys() == {"fail", "inconclusive", "refused"}
