"""On random nights, every metric equals its naive definition and ignores what it should ignore."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pytest import approx

from fairrec_core.data import Slicing
from fairrec_core.evidence import BUCKETS, CANDIDATE, Measure, census, collect, metric_rows, standard_measures
from fairrec_core.evidence.arrow import KEYS, SUMS, from_table, to_table
from fairrec_core.metrics import tables
from tests import reference
from tests.core.nights import Night, pair, rows_of

K = 3
GROUP, AGE, CATEGORIES = Slicing(("group",)), Slicing(user=("age",)), Slicing(("categories",))
MEASURES = [*standard_measures([GROUP, AGE], [K]), Measure("exposure", CATEGORIES)]
MEASURES += [Measure("inter_group_accuracy", by) for by in (CATEGORIES, Slicing(("group",), ("age",)))]
examples = settings(max_examples=6, deadline=None, derandomize=True, phases=[Phase.generate], database=None)


@st.composite
def nights(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    item_ids = [f"i{n}" for n in range(draw(st.integers(4, 25)))]
    user_ids = [f"u{n}" for n in range(draw(st.integers(12, 40)))]
    levels, distinct_scores = draw(st.integers(1, 2)), draw(st.sampled_from([2, 1000]))

    def some(of, most):
        return rng.permutation(of)[: rng.integers(most + 1)].tolist()

    items = {i: {"group": ["A", "B", None][n % 3], "categories": some(list("xyz"), 2)} for n, i in enumerate(item_ids)}
    items["i0"]["categories"] = ["x", "y"]
    users = {user: {"age": ["old", "young"][n % 2]} for n, user in enumerate(user_ids)}
    lists, truth, history = ({user: some(item_ids, 6) for user in user_ids} for _ in range(3))
    active = rng.choice([*user_ids, *user_ids[:1] * 20], 150).tolist()  # the first user is above the cap
    pairs = [
        pair(user, *rng.permutation(item_ids)[:2].tolist(), *rng.integers(distinct_scores, size=2), n % levels + 1)
        for n, user in enumerate(active)
    ]
    rated = [
        {"user_id": p["user_id"], "item_id": p["other_item"], "rating": 3, "prediction": rng.normal(3)} for p in pairs
    ]
    return Night(items, users, lists, truth, history, pairs, rated, options={"k": K, "mdg_k": 4})


def table_of(evidence, columns=slice(5, None)):
    rows = [tuple(vars(row).values()) for row in metric_rows(evidence, MEASURES)]
    return {row[:5]: row[columns] for row in rows}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(*(np.array([t[key] for key in found], float) for t in (found, expected)), atol=1e-9)


def naive(night, attribute, segment):
    """Each metric's value in one segment."""
    users, items = set(night.users), set(night.items)
    for name, label in zip(attribute.split(" × "), segment.split(" × "), strict=True) if attribute else ():
        if name == "user.age":
            users = {user for user in users if night.users[user]["age"] == label}
        elif name == "item.group":
            items = {item for item in items if (night.items[item]["group"] or "unknown") == label}
        else:
            items = {item for item in items if label in (night.items[item]["categories"] or ["unknown"])}
    lists, truth, history = ({user: part[user] for user in users} for part in (night.lists, night.truth, night.history))
    pairs = [p for p in night.pairs if p["user_id"] in users]
    categories = {item: own["categories"] for item, own in night.items.items()}
    popularity, own_truth = reference.popularity_of(night.history), {u: items.intersection(t) for u, t in truth.items()}
    return {
        "pairwise_accuracy": reference.pairwise_accuracy(pairs, items),
        "intra_group_accuracy": reference.intra_group_accuracy(pairs, items),
        "inter_group_accuracy": reference.inter_group_accuracy(pairs, items),
        "exposure": reference.exposure(pairs, items),
        f"ndcg@{K}": reference.ndcg(lists, truth, K),
        f"cold_ndcg@{K}": reference.ndcg(lists, truth, K),
        f"precision@{K}": reference.precision(lists, truth, K),
        f"recall@{K}": reference.recall(lists, truth, K, items),
        "mdg_all": reference.mdg_all(lists, own_truth, 4),
        "mdg_min10": reference.mdg_tail(lists, own_truth, 10, k=4),
        "mdg_min20": reference.mdg_tail(lists, own_truth, 20, k=4),
        "mdg_max10": reference.mdg_tail(lists, own_truth, 10, highest=True, k=4),
        "miscalibration": reference.miscalibration(lists, history, categories, K),
        "popularity_lift": reference.popularity_lift(lists, history, popularity, K),
        "popularity_gap": reference.popularity_gap(lists, history, popularity, K),
        f"exposure_share@{K}": reference.exposure_share(lists, items, K),
        "coverage": reference.coverage(lists, items, K),
        "gini": reference.gini(lists, items, K),
        "rmse": reference.rmse([r for r in night.predictions if r["user_id"] in users and r["item_id"] in items]),
    }


@examples
@given(nights())
def test_every_metric_equals_its_naive_definition(night):
    rows = [row for row in metric_rows(night.evidence(MEASURES), MEASURES) if row.level is None]
    expected = {
        where: naive(night, *where) for where in {(row.attribute, row.segment) for row in rows if row.segment != "all"}
    }
    assert {row.metric for row in rows} >= set(expected[None, None])
    for row in rows:
        if row.metric in expected[None, None]:
            assert row.raw == approx(expected[row.attribute, row.segment][row.metric], abs=1e-12), row
        if row.low is not None and row.high is not None:
            assert row.low - 1e-12 <= row.value <= row.high + 1e-12, row


@examples
@given(nights(), st.randoms(use_true_random=True))
def test_the_order_of_rows_changes_nothing(night, random):
    def shuffled(part):
        if isinstance(part, dict):
            return dict(shuffled(list(part.items())))
        return random.sample(part, len(part))

    parts = ("items", "users", "lists", "truth", "history", "pairs", "predictions")
    other = replace(night, **{name: shuffled(getattr(night, name)) for name in parts})
    assert_same(table_of(other.evidence(MEASURES)), table_of(night.evidence(MEASURES)))


@examples
@given(nights(), st.integers(2, 4))
def test_shards_of_whole_buckets_merge_to_the_same_evidence(night, shards):
    whole = night.observations()
    ids, shard_of = np.array(whole.users.ids.ids.to_pylist()), whole.users.ids.hashes % BUCKETS % shards
    popularity = dict(zip(night.items, whole.items.popularity, strict=True))
    items, parts = {item: own | {"popularity": popularity[item]} for item, own in night.items.items()}, []
    for shard in np.unique(shard_of):
        own = ids[shard_of == shard].tolist()
        by_user = {n: {u: getattr(night, n)[u] for u in own} for n in ("users", "lists", "truth", "history")}
        rows = {n: [row for row in getattr(night, n) if row["user_id"] in own] for n in ("pairs", "predictions")}
        seen = replace(night, items=items, **by_user, **rows).observations()
        seen = replace(seen, users=whole.users.take(whole.users.ids.encode(seen.users.ids.ids)))
        parts.append(to_table(collect(seen, MEASURES, CANDIDATE)))
    parts.append(to_table(census(whole.items, whole.users, np.ones(len(items), bool), MEASURES)))

    how = [(name, "sum") for name in SUMS] + [("lowest", "min"), ("highest", "max")]
    merged = pa.concat_tables(parts).group_by(list(KEYS)).aggregate(how)
    merged = merged.rename_columns({f"{name}_{function}": name for name, function in how})
    assert_same(table_of(from_table(merged)), table_of(night.evidence(MEASURES)))


@examples
@given(nights(), st.text(min_size=1, max_size=3))
def test_renamed_ids_change_no_value(night, prefix):
    """Intervals may move, as the users fall into other buckets."""

    def renamed(name):
        return prefix + name[::-1]

    def renamed_row(row):
        return {column: renamed(value) if isinstance(value, str) else value for column, value in row.items()}

    other = Night(
        *({renamed(name): own for name, own in part.items()} for part in (night.items, night.users)),
        *(
            {renamed(user): list(map(renamed, items)) for user, items in part.items()}
            for part in (night.lists, night.truth, night.history)
        ),
        *(list(map(renamed_row, rows)) for rows in (night.pairs, night.predictions)),
        options=night.options,
    )
    values = slice(5, 7)
    assert_same(table_of(other.evidence(MEASURES), values), table_of(night.evidence(MEASURES), values))


@examples
@given(nights(), st.sampled_from([math.log1p, lambda score: 3 * score - 7, lambda score: -1 / (1 + score)]))
def test_a_rising_function_of_the_scores_changes_nothing(night, rising):
    pairs = [p | {name: rising(p[name]) for name in ("clicked_score", "other_score")} for p in night.pairs]
    assert table_of(replace(night, pairs=pairs).evidence(MEASURES)) == table_of(night.evidence(MEASURES))

    seen, ranked = night.observations(), rows_of(night.lists)
    scores = [rising(10.0 - rank) for rank in ranked["rank"].to_pylist()]
    scored = ranked.drop_columns("rank").append_column("score", pa.array(scores))
    for table in (scored, scored[::-1], ranked[::-1]):
        assert (tables.lists(table, seen.users, seen.items, "lists", 101).items == seen.lists.items).all()
        assert (tables.lists(table, seen.users, seen.items, "lists", 2).items == seen.lists.items[:, :2]).all()


@examples
@given(nights())
def test_accuracy_is_a_blend_of_intra_and_inter(night):
    overall, intra, inter = (
        night.read(f"{kind}_accuracy", "item.group", "A", level=1)
        for kind in ("pairwise", "intra_group", "inter_group")
    )
    assert overall.n == intra.n + inter.n
    assert overall.raw * overall.n == approx(np.nansum([intra.raw * intra.n, inter.raw * inter.n]))
