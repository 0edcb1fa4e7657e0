"""MAP, MRR, hit rate, graded ndcg, AWRF and NDKL against values worked out on paper."""

from math import log, log2

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from fairrec.audit import audit
from fairrec_core.data import Slicing
from fairrec_core.errors import InputError
from fairrec_core.evidence import BUCKETS, CANDIDATE, Measure, collect
from fairrec_core.evidence.sums import cell_sums
from fairrec_core.gate import Rule
from fairrec_core.metrics import metric_named
from tests.core.nights import Night, grouped_items, plain_items

LISTS = pd.DataFrame({"user_id": list("uuuvvv"), "item_id": list("abcabc"), "rank": [1, 2, 3] * 2})
GRADED = (1 + 3 / log2(4)) / (3 + 2 / log2(3) + 1 / log2(4))  # the gains 1, 0, 3 of 3, 2, 1


def many(ranking, users=200):
    return {f"u{n}": ranking for n in range(users)}


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("map@4", ((1 / 2 + 2 / 4) / 3 + 1) / 3),
        ("map@3", (1 / 2 / 3 + 1) / 3),
        ("mrr@4", (1 / 2 + 1) / 3),
        ("mrr@1", 1 / 3),
        ("hit_rate@4", 2 / 3),
        ("hit_rate@1", 1 / 3),
    ],
)
def test_a_user_with_two_hits_one_with_one_and_one_without_a_list(metric, expected):
    lists = {"u": "abcd", "v": "ab", "no positive": "ab"}
    night = Night(plain_items("abcde"), lists=lists, truth={"u": "bde", "v": "a", "no list": "a"})
    assert (night.read(metric).raw, night.read(metric).users) == (approx(expected), 3)


def graded(truth, **arguments):
    rows = audit(recommendations=LISTS, truth=truth, metrics=["graded_ndcg", "recall"], k=3, **arguments).metrics
    return {row.metric: (row.value, row.users) for row in rows}


def test_the_highest_gain_of_an_item_counts_and_a_gain_of_0_is_no_positive():
    truth = pd.DataFrame({"user_id": "u", "item_id": list("abccd"), "relevance": [1, 0, 3, 2, 2]})
    assert graded(truth, columns={"gain": "relevance"}) == {
        "graded_ndcg@3": (approx(GRADED), 1),
        "recall@3": (2 / 3, 1),
    }
    with pytest.raises(InputError, match="map `gain` to it"):
        graded(truth)


def test_a_user_without_gains_is_left_out_and_a_config_names_the_column(tmp_path):
    truth = pd.DataFrame({"user_id": list("uuuuv"), "item_id": list("abcda"), "engagement": [1, 9, 3, 2, None]})
    (tmp_path / "rules.yaml").write_text("evaluation: {gain: engagement}\ngate: {mode: observe}")
    found = graded(truth.assign(clicked=[1, 0, 1, 1, 1]), gate=tmp_path / "rules.yaml")
    assert (found["graded_ndcg@3"], found["recall@3"][1]) == ((approx(GRADED), 1), 2)


def test_a_repeated_click_gives_no_gain():
    truth = pd.DataFrame({"user_id": "u", "item_id": list("acde"), "gain": [1, 3, 2, 9]})
    history = pd.DataFrame({"user_id": ["u"], "item_id": ["e"]})
    assert graded(truth, history=history)["graded_ndcg@3"][0] == approx(GRADED)


def test_awrf_is_the_attention_for_each_item_beside_the_average_items():
    night = Night(grouped_items(["A1", "B1", "B2", "B3"]), lists=many(["A1", "B1", "B2"]))
    expected = {"A": 1 / 2.71 / 0.25, "B": 1.71 / 2.71 / 0.75}
    assert {group: night.read("awrf@3", "item.group", group).raw for group in "AB"} == approx(expected)
    result = night.result(metric="awrf@3", by="item.group", min_ratio=0.8)
    assert (result.outcome, result.decisive.value) == ("fail", approx(1.71 / 3))
    assert night.result(metric="awrf@3", by="item.group", min=0.7).outcome == "pass"


def test_ndkl_compares_each_depth_with_the_catalogue():
    night = Night(grouped_items(["A1", "B1", "B2", "B3"]), lists=many(["A1", "B1", "B2"]))
    divergences = [log(4), log(2) / 2 + log(2 / 3) / 2, log(4 / 3) / 3 + 2 * log(8 / 9) / 3]
    expected = (divergences[0] + divergences[1] / log2(3) + divergences[2] / 2) / (1.5 + 1 / log2(3))
    assert night.read("ndkl@3", "item.group", "all").raw == approx(expected)
    assert night.read("ndkl@1", "item.group", "all").raw == approx(log(4))
    assert [night.result(metric="ndkl@3", by="item.group", max=bound).outcome for bound in (0.5, 0.9)] == [
        "fail",
        "pass",
    ]


def test_ndkl_splits_an_item_over_its_segments_and_skips_one_without_any():
    items = {"a": {"tags": ["x"]}, "b": {"tags": ["x", "y"]}, "c": {"tags": []}}
    night = Night(items, lists=many("cba"))
    assert night.read("ndkl@3", "item.tags", "all").raw == approx(log(4 / 3) / 2 / (1 + 1 / log2(3)))
    assert "leave out 33%" in night.result(metric="ndkl@3", by="item.tags", max=1).reason


def test_ndkl_of_a_single_group_does_not_pass():
    night = Night(grouped_items(["A1", "A2"]), lists=many(["A1"]))
    assert night.result(metric="ndkl@3", by="item.group", max=1).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"by": "item.size", "max_gap": 0.1}, "one value"),
        ({"by": ["item.size", "user.age"], "max": 1}, "cannot be sliced"),
    ],
)
def test_ndkl_has_no_segments_to_compare(rule, message):
    with pytest.raises(ValueError, match=message):
        Rule(metric="ndkl@10", **rule)


@pytest.mark.parametrize("name", ["exposure_share@12", "exposure_ratio@12", "awrf@12"])
def test_the_sums_of_a_share_equal_those_of_its_rows(name):
    ids = [f"{'ABC'[n % 3]}{n}" for n in range(14)]
    lists = {f"u{n}": ids[n % 3 : n % 15] for n in range(60)}
    seen = Night(grouped_items(ids), lists=lists, truth={user: ids[: len(user) ** 2] for user in lists}).observations()
    metric = metric_named(name)
    evidence = collect(seen, [Measure(name, Slicing(("group",)))], CANDIDATE)
    for statistic, rows in zip(metric.statistics, metric.rows(seen, seen.items.segments("group")), strict=True):
        dense = cell_sums(rows.segment, rows.user, rows.value, rows.count, seen.users.ids.hashes % BUCKETS, (0, 1))
        found = [evidence.cells[CANDIDATE, statistic, "item.group", group][None] for group in "ABC"]
        np.testing.assert_allclose(found, list(dense.values()), atol=1e-12)
