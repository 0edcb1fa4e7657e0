"""Gini over the creators, and the share of them who get nothing."""

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

from fairrec.config import Config
from fairrec_core.data import Catalogue, Users
from fairrec_core.evidence import CANDIDATE, Measure, census, collect, read
from fairrec_core.metrics import Lists, Observations, metric_named
from tests.core.nights import Night

METRICS = ("creator_gini", "creator_zero_share")
MAKERS = {"a": "ann", "b": "ann", "c": "bo", "d": "cy", "e": "di", "f": None, "g": "N/A"}
ITEMS = {item: {"creator_id": maker, "kind": "song" if item in "acd" else "talk"} for item, maker in MAKERS.items()}


def config(rule, attributes):
    sources = {"impressions": {"path": "log.csv"}, "items": {"path": "items.csv", "attributes": attributes}}
    return Config.model_validate({"name": "feed", "sources": sources, "gate": {"rules": [rule]}})


def test_the_slots_of_a_creators_items_add_up():
    night = Night(ITEMS, lists={"u": "abf", "v": "ac"})  # ann has 3, bo 1, and cy and di none
    assert [night.read(metric).raw for metric in METRICS] == [approx(0.625), 0.5]
    assert night.read("creator_gini").left_out == 1
    assert [night.read(metric, "item.kind", "song").raw for metric in METRICS] == approx([4 / 9, 1 / 3])


def test_the_evidence_names_no_creator():
    (sums,) = Night(ITEMS, lists={"u": "bc"}).evidence([Measure("creator_gini")]).items.values()
    assert sums.item.to_pylist() == ["a", "c"]


def test_a_rule_is_judged_and_does_not_pass_on_items_without_creators():
    users = [f"u{n}" for n in range(300)]
    catalogue = ITEMS | {f"more{n}": {"creator_id": "ann"} for n in range(20)}
    even, narrow, bare = (Night(catalogue, lists=dict.fromkeys(users, items)) for items in ("acde", "ab", "acdef"))
    outcomes = [night.result(metric="creator_gini", max=0.1).outcome for night in (even, narrow, bare)]
    assert outcomes == ["pass", "fail", "inconclusive"]
    assert narrow.result({"champion": even}, metric="creator_gini", against="champion", max_drop=0.1).outcome == "fail"


def test_creators_who_get_nothing_cannot_hide_behind_items_that_name_none():
    night = Night(ITEMS, lists={f"u{n}": "acde" for n in range(300)})
    rule = {"metric": "creator_zero_share", "max": 0.1, "evidence": "point"}
    assert "29% of the items have no creator_id" in night.result(**rule).reason
    assert [night.result(**rule, max_unknown=most).outcome for most in (0.1, 0.3)] == ["inconclusive", "pass"]


def test_the_intervals_cover_the_mean_over_samples_of_as_many_users():
    rng = np.random.default_rng(0)
    items = Catalogue(pa.table({"item_id": list(map(str, range(2000))), "creator_id": rng.integers(800, size=2000)}))
    users = Users(pa.table({"user_id": [f"u{n}" for n in range(500)]}))
    measures = list(map(Measure, METRICS))
    counted = census(items, users, None, measures)
    found = []
    for _ in range(100):
        lists = ((rng.pareto(0.7, (500, 1)) * 20).astype(int) + np.arange(5)) % 2000  # a user's items are neighbours
        evidence = counted | collect(Observations(users, items, Lists(lists)), measures, CANDIDATE)
        estimates = [read(evidence, CANDIDATE, metric_named(name)).estimate for name in METRICS]
        found.append([(one.value, *one.interval(0.95)) for one in estimates])
    value, low, high = np.moveaxis(found, 2, 0)
    assert max(*(low > value.mean(axis=0)).mean(axis=0), *(high < value.mean(axis=0)).mean(axis=0)) <= 0.05
    assert ((high - low).mean(axis=0) < 7 * value.std(axis=0)).all()


def test_a_night_does_not_slice_by_many_creators_and_a_rule_needs_them():
    ids = list(map(str, range(501)))
    items = Catalogue(pa.table({"item_id": ids, "creator_id": ids}))
    measures = config({"metric": "creator_gini", "max": 0.9}, ["creator_id"]).measures_of(items)
    assert Measure("creator_zero_share") in measures and not any(one.by.item for one in measures)
    with pytest.raises(ValueError, match="List creator_id under `attributes`"):
        config({"metric": "creator_gini", "max": 0.9}, [])
    with pytest.raises(ValueError, match=r"Set evaluation\.gain"):
        config({"metric": "graded_ndcg@10", "min": 0.1}, [])
