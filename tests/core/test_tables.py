"""From tables with string ids to observations, with the inputs that trip other tools."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fairrec_core.data import Catalogue, Users
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE, Measure, collect, read
from fairrec_core.metrics import Observations, metric_named, tables
from tests.core.nights import Night, pair, plain_items, rows_of

USERS = Users(pa.table({"user_id": ["u", "v"]}))
ITEMS = Catalogue(pa.table({"item_id": [f"i{n}" for n in range(20)]}))


def listed(numbers, among=None, **columns):
    table = pa.table({"user_id": ["u"] * len(numbers), "item_id": [f"i{n}" for n in numbers], **columns})
    return tables.lists(table, USERS, ITEMS, "lists.csv", 20, among)


def test_ties_break_blind_to_labels_and_row_order_and_their_share_is_reported():
    def value(numbers, metric):
        truth = tables.item_sets(rows_of({"u": ["i0"]}), USERS, ITEMS)
        seen = Observations(USERS, ITEMS, listed(numbers, score=[0.5] * 20), truth)
        return read(collect(seen, [Measure(metric)], CANDIDATE), CANDIDATE, metric_named(metric)).raw

    assert value(range(20), "ndcg@20") == value(range(19, -1, -1), "ndcg@20") < 1
    assert value(range(20), "list_tie_rate") == 1


def test_ranks_decide_and_a_skipped_rank_stays_empty():
    assert listed([0, 1, 2], rank=[4, 1, 2], score=[9, 0, 1]).items[0, :5].tolist() == [1, 2, -1, 0, -1]
    assert listed([0, 1], rank=[500, 2]).items[0].tolist() == [-1, 1] + [-1] * 18


def test_equal_ranks_take_the_next_places():
    ranked = listed([0, 1, 2], rank=[1, 1, 2]).items[0]
    assert (set(ranked[:2]), ranked[2]) == ({0, 1}, 2)


def test_the_cold_items_move_up_when_the_others_are_taken_out():
    assert listed([0, 5, 1, 6], np.arange(20) >= 5, rank=[1, 2, 3, 4]).items[0, :3].tolist() == [5, 6, -1]


def test_unsigned_scores_rank_like_any_others():
    assert listed([0, 1, 2], score=np.arange(3, dtype=np.uint8)).items[0, :3].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"score": [1, math.nan]}, "lists.csv: 1 of 2 values of score"),
        ({"score": [math.inf, None]}, "lists.csv: 2 of 2 values of score"),
        ({"rank": [0, 1]}, "a rank is 0, .* add 1"),
        ({"rank": [1, 1.5]}, "a rank is 1.5"),
        ({"rank": [1, 2], "item_id": ["i0", "nope"]}, "lists.csv: item_id 'nope' is not among the items"),
    ],
)
def test_bad_lists_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        listed([0, 1], **columns)


def test_bad_pairs_are_refused():
    night = Night(plain_items("ab"), pairs=[pair("u", "a", "b", math.nan)])
    with pytest.raises(InputError, match="pairs: 1 of 1 values of clicked_score"):
        night.observations()
    with pytest.raises(InputError, match="other_item 'c' is not among the items"):
        replace(night, pairs=[pair("u", "a", "c", 1)]).observations()


def test_a_repeat_in_a_list_is_refused_and_the_truth_is_a_set():
    assert Night(plain_items("a"), lists={"u": ["a"]}, truth={"u": ["a", "a"]}).read("recall@1").raw == 1
    with pytest.raises(InputError, match="user 'u' holds item 'a' more than once"):
        Night(plain_items("a"), lists={"u": ["a", "a"]}).observations()


def test_ids_that_look_like_one_number_stay_apart():
    night = Night(plain_items(["007", "7", "7.0"]), lists={"7": ["007", "7.0"]}, truth={"7": {"7"}, "007": {"007"}})
    assert (night.read("recall@10").raw, night.read("recall@10").users) == (0, 2)
