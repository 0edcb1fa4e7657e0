"""Metrics against values worked out on paper."""

import pytest
from pytest import approx
from scipy import sparse

from fairrec_core.data import Slicing
from fairrec_core.evidence import Measure, metric_rows
from fairrec_core.metrics import METRICS, wording_of
from fairrec_core.metrics.accuracy import Ndcg
from fairrec_core.metrics.calibration import hellinger
from tests.core.nights import Night, grouped_items, pair, plain_items

ACCURACIES = ("pairwise_accuracy", "intra_group_accuracy", "inter_group_accuracy")


def accuracies(scores, clicked, group):
    pairs = [
        pair("u", won, lost, scores[won], scores[lost]) for won in clicked for lost in scores if lost not in clicked
    ]
    night = Night(grouped_items(scores), pairs=pairs, options={"tie_credit": 0})
    return [night.read(metric, "item.group", group).raw for metric in ACCURACIES]


@pytest.mark.parametrize(
    ("ranking", "click", "expected"),
    [("A2 A3 B1 A1 B2 B3", "A1", [2 / 5, 0, 2 / 3]), ("A1 A2 A3 B1 B2 B3", "B1", [2 / 5, 1, 0])],
)
def test_equal_pairwise_accuracy_can_hide_opposite_intra_and_inter(ranking, click, expected):
    scores = {item: -rank for rank, item in enumerate(ranking.split())}
    assert accuracies(scores, [click], click[0]) == approx(expected)
    assert ranking.split().index(click) + 1 == approx(1 + 5 * (1 - expected[0]))  # the paper's theorem 1


@pytest.mark.parametrize(("positives", "expected"), [(2, [6 / 10, 0, 1]), (3, [9 / 12, 0, 1])])
def test_a_calibrated_model_can_be_unfair(positives, expected):
    """The paper's two lemmas: each group is scored by its own click rate."""
    scores = {f"A{n}": positives / 4 for n in range(4)} | {f"B{n}": 0.25 for n in range(4)}
    clicked = [*list(scores)[:positives], "B0"]
    assert accuracies(scores, clicked, "A") == approx(expected)
    assert accuracies(scores, clicked, "B") == [0, 0, 0]


def test_a_tie_counts_half_and_is_reported():
    night = Night(plain_items("ab"), pairs=[pair("u", "a", "b", 0.5), pair("u", "a", "b", 1)])
    assert (night.read("pairwise_accuracy").raw, night.read("pair_tie_rate").raw) == (0.75, 0.5)


def test_levels_weigh_alike_and_an_empty_cell_is_null():
    pairs = [pair("u", "A", "B", 1)] * 3 + [pair("u", "A", "B", 0, level=2), pair("u", "B", "A", 1)]
    measures = [Measure("inter_group_accuracy", Slicing(("group",)))]
    rows = metric_rows(Night(grouped_items("AB"), pairs=pairs).evidence(measures), measures)
    expected = {("A", None): 0.5, ("A", 1): 1, ("A", 2): 0, ("B", None): None, ("B", 1): 1, ("B", 2): None}
    assert {(row.segment, row.level): row.raw for row in rows} == expected


def test_exposure_ignores_which_item_was_clicked():
    night = Night(grouped_items("AB"), pairs=[pair("u", "A", "B", 1), *[pair("u", "B", "A", 0)] * 3])
    assert [night.read(metric, "item.group", "A").raw for metric in ("exposure", "mixed_click_share")] == [1, 0.25]


@pytest.mark.parametrize(("ranks", "expected"), [([1, 3, 101], 0.5), ([2, 100], 0.390560)])
def test_mdg_of_one_item(ranks, expected):
    others = [f"other{n}" for n in range(100)]
    lists = {f"u{rank}": [*others[: rank - 1], "new"] for rank in ranks}
    night = Night(plain_items([*others, "new"]), lists=lists, truth={user: {"new"} for user in lists})
    assert night.read("mdg_all").raw == approx(expected, abs=1e-6)


def test_an_item_never_listed_stays_in_the_tail_and_one_never_liked_has_no_mdg():
    night = Night(plain_items("abcz"), lists={"u": ["a", "z", "b"]}, truth={"u": set("abc")})
    values = [night.read(name).raw for name in ("mdg_min10", "mdg_min70", "mdg_all", "mdg_max10", "mdg_zero_share")]
    assert values == approx([0, 0.25, 0.5, 1, 1 / 3])


@pytest.mark.parametrize(
    ("p", "q", "expected"), [([0.7, 0.3], [1, 0], 0.404153), ([0.7, 0.3], [0.5, 0.5], 0.145237), ([1, 0], [0, 1], 1)]
)
def test_hellinger(p, q, expected):
    assert hellinger(sparse.csr_array([p], dtype=float), sparse.csr_array([q], dtype=float)) == approx(
        expected, abs=1e-6
    )


def test_miscalibration_skips_items_without_a_category_and_counts_users_without_a_history():
    categories = {"h1": ["A"], "h2": ["A", "R"], "h3": ["C"], "l1": ["A"], "l2": ["A", "C", None], "bare": None}
    items = {item: {"categories": own} for item, own in categories.items()}
    night = Night(items, history={"u": {"h1", "h2", "h3"}}, lists={"u": ["l1", "bare", "l2"], "new": ["l1"]})
    reading = night.read("miscalibration")
    assert (reading.raw, reading.n, reading.left_out) == (approx(0.314567, abs=1e-6), 1, 1)


def test_popularity_lift_is_a_ratio_of_means():
    items = {item: {"popularity": share} for item, share in {"a": 0.5, "b": 0.3, "c": 0.1}.items()}
    night = Night(items, history={"u": {"b", "c"}, "v": {"c"}}, lists={"u": ["a"], "v": ["a", "b"]})
    assert (night.read("popularity_lift").raw, night.read("popularity_gap").raw) == approx((2, 0.3))


def test_rmse_is_pooled_over_ratings():
    errors = [("u", 1), ("u", 1), ("u", -1), ("v", 3)]
    rated = [{"user_id": user, "item_id": "a", "rating": 4, "prediction": 4 - error} for user, error in errors]
    night = Night(plain_items("a"), {"u": {"side": "S0"}, "v": {"side": "S1"}}, predictions=rated)
    assert night.read("rmse").raw == approx(1.732051)
    assert night.read("rmse", "user.side", "S1").raw - night.read("rmse", "user.side", "S0").raw == 2


def test_cold_share_counts_the_items_that_were_not_trained_on():
    items = {"old": {"role": "warm"}, "held": {"role": "cold_test"}, "unlogged": {}}
    assert Night(items, lists={"u": ["old", "held", "unlogged"], "v": ["old"]}).read("cold_share@3").raw == 0.5


def test_a_user_without_a_list_scores_zero_and_is_counted():
    night = Night(grouped_items("ab"), lists={"u": ["a"]}, truth={"u": {"a"}, "v": {"b"}})
    assert (night.read("recall@10").raw, night.read("no_list_share").raw) == (0.5, 0.5)
    assert night.read("exposure_share@10", "item.group", "a").left_out == 10


def test_one_block_of_users_leaves_no_hits_for_the_next(monkeypatch):
    monkeypatch.setattr("fairrec_core.metrics.observations.MARKS_AT_ONCE", 6)
    lists = {"u": ["b"], "v": [], "w": ["b", "a"], "x": ["a"], "y": ["a"]}
    night = Night(plain_items("ab"), lists=lists, truth=dict(zip(lists, "baaba", strict=True)))
    assert [part.tolist() for part in night.observations().hits] == [[0, 2, 4], [0, 1, 0]]


class Unworded(Ndcg):
    pass


def test_a_metric_has_only_the_wording_of_its_own_class(monkeypatch):
    monkeypatch.setitem(METRICS.targets, "unworded", f"{__name__}:Unworded")
    assert wording_of("ndcg@5") == ("the quality of the lists", "how high the lists put what users went on to click")
    assert wording_of("unworded@5") == ("unworded@5", None)
