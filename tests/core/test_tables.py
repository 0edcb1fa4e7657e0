"""From tables with string ids to observations."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from fairrec_core.data import Catalogue, Users
from fairrec_core.errors import InputError
from fairrec_core.metrics import tables
from tests.core.nights import Night, pair, plain_items

USERS = Users(pa.table({"user_id": ["u", "v"]}))
ITEMS = Catalogue(pa.table({"item_id": [f"i{n}" for n in range(20)]}))


def listed(numbers, among=None, **columns):
    table = pa.table({"user_id": ["u"] * len(numbers), "item_id": [f"i{n}" for n in numbers], **columns})
    return tables.lists(table, USERS, ITEMS, "lists.csv", 20, among)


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
