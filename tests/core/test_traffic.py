"""Logged impressions give the same metrics as lists, and those of their own."""

from importlib.metadata import EntryPoint

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

from fairrec_core.data import Catalogue, Slicing, Users, incidence
from fairrec_core.data.profiles import with_profiles
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evaluation.traffic import Traffic, complete_traffic, reads_log, sum_traffic
from fairrec_core.evidence import CANDIDATE, Measure, census, collect, metric_rows, read, standard_measures
from fairrec_core.evidence.arrow import from_table, to_table
from fairrec_core.gate import Gate, decide
from fairrec_core.metrics import METRICS, Impressions, Lists, metric_named

SIZE = Slicing(("size",))
SLICINGS = [SIZE, Slicing(user=("age",)), Slicing(("size",), ("age",))]
MEASURES = standard_measures(SLICINGS, [3], of_log=True)
SPEC = EvalSpec(k=3)
ITEMS = Catalogue(
    pa.table(
        {
            "item_id": [f"i{n}" for n in range(12)],
            "size": ["small", "large"] * 6,
            "categories": [["x"], ["y"], ["x", "y"]] * 4,
            "creator_id": ["p", "q", "r", "r"] * 3,
            "role": ["cold_test"] * 3 + ["warm"] * 9,
        }
    )
)


def people(count):
    return Users(pa.table({"user_id": [f"u{n}" for n in range(count)], "age": np.resize(["old", "young"], count)}))


def impressions(user, item, clicked=False, position=0, engagement=np.nan):
    return Impressions(*np.broadcast_arrays(*map(np.asarray, (user, item, clicked, position, engagement))))


def evidence_of(shown, truth=None, measures=MEASURES, has_users=True):
    truth = truth or GroundTruth(people(shown.user.max() + 1), ITEMS, None, None, None)
    sums = sum_traffic(SPEC, truth, Traffic(shown, frozenset({"position", "engagement"})), measures)
    sums = from_table(to_table(sums))
    return complete_traffic(sums, SPEC, truth.items, truth.users, measures, has_users=has_users)


def figures(evidence, measures):
    rows = [tuple(vars(row).values()) for row in metric_rows(evidence, measures)]
    return {row[:5]: row[5:] for row in rows}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(*(np.array([one[key] for key in found], float) for one in (found, expected)), atol=1e-9)


def test_a_log_of_one_list_for_each_user_gives_the_figures_of_those_lists():
    rng = np.random.default_rng(0)
    history, clicks = (incidence(np.arange(60).repeat(3), rng.integers(12, size=180), (60, 12)) for _ in range(2))
    truth = GroundTruth(*with_profiles(people(60), ITEMS, history), history, clicks, None)
    lists = rng.permuted(np.tile(np.arange(12), (60, 1)), axis=1)[:, :5]
    user, rank = np.indices(lists.shape).reshape(2, -1)
    shown = impressions(user, lists.ravel(), position=rank + 1)[rng.permutation(300)]
    measures = [one for one in standard_measures(SLICINGS, [3]) if reads_log(one.metric)]
    offline = collect(observe(EvalSpec(k=3, repeats=True), truth, ModelOutput(Lists(lists))), measures, CANDIDATE)
    expected = figures(offline | census(truth.items, truth.users, None, measures), measures)
    assert {"exposure_share@3", "cold_share@3", "creator_gini", "popularity_lift", "miscalibration"} <= {
        k[1] for k in expected
    }
    assert_same(figures(evidence_of(shown, truth), measures), expected)


def test_batches_of_users_add_up(monkeypatch):
    rng = np.random.default_rng(1)
    columns = (rng.zipf(1.3, 900) % 50, rng.integers(12, size=900), rng.random(900) < 0.3, rng.integers(5, size=900))
    shown = impressions(*columns, rng.exponential(size=900))
    whole = figures(evidence_of(shown), MEASURES)
    monkeypatch.setattr("fairrec_core.evaluation.traffic.AT_ONCE", 200)
    assert_same(figures(evidence_of(shown), MEASURES), whole)


@pytest.mark.parametrize(
    ("metric", "small", "large"),
    [
        ("click_rate", 2 / 4, 1 / 4),
        ("equal_position_click_rate@3", (2 / 3 + 0) / 2, (1 + 0) / 2),
        ("mean_position", 5 / 4, 7 / 4),
        ("engagement", 12 / 4, 2 / 4),
        ("exposure_share@1", 3 / 4, 1 / 4),
    ],
)
def test_a_worked_log(metric, small, large):
    shown = impressions(
        user=[0, 0, 0, 1, 1, 1, 2, 2],
        item=[0, 0, 1, 2, 1, 3, 0, 1],
        clicked=[True, True, False, False, False, True, False, False],
        position=[1, 1, 2, 1, 2, 1, 2, 2],
        engagement=[5, 7, np.nan, np.nan, np.nan, 2, np.nan, 0],
    )
    evidence = evidence_of(shown, measures=[Measure(metric, SIZE)])
    found = [read(evidence, CANDIDATE, metric_named(metric), SIZE.name, size) for size in ("small", "large")]
    assert [one.estimate.value for one in found] == approx([small, large])
    assert not any(one.left_out for one in found)


def test_a_hidden_group_fails_its_floor_and_a_log_without_users_is_said_to_be_one():
    gate = Gate(rules=[{"metric": "exposure_share@3", "by": "item.size", "min": 0.2}])
    every, large = (impressions(np.arange(400), np.resize(items, 400)) for items in ([0, 1], [1, 3]))
    assert decide(gate, evidence_of(every)).outcome == "pass"
    assert not any("too short" in warning for warning in decide(gate, evidence_of(every)).warnings)
    verdict = decide(gate, evidence_of(large, has_users=False))
    assert (verdict.outcome, verdict.results[0].decisive.segment) == ("fail", "small")
    assert any("too short" in warning for warning in verdict.warnings)


def test_a_ratio_to_the_clicks_cannot_pass_on_those_of_the_log_itself():
    gate = Gate(rules=[{"metric": "exposure_ratio@3", "by": "item.size", "min": 0.6}])
    user = np.arange(4000)
    nearly_hidden = impressions(user, np.where(user % 20, 1, 0), clicked=True)
    (result,) = decide(gate, evidence_of(nearly_hidden, measures=gate.measures)).results
    assert (result.outcome, result.checks[0].value) == ("inconclusive", approx(1))
    assert "hidden gets no clicks" in result.reason
    before = GroundTruth(people(4000), ITEMS, None, incidence(user, user % 2, (4000, 12)), None)
    assert decide(gate, evidence_of(nearly_hidden, before, gate.measures)).outcome == "fail"
    assert decide(gate, evidence_of(impressions(user, user % 4), before, gate.measures)).outcome == "pass"


def test_a_packages_own_click_rate_keeps_its_name(monkeypatch):
    own = EntryPoint("click_rate", "fairrec_core.metrics.accuracy:Precision", METRICS.group)
    monkeypatch.setattr("fairrec_core.registry.entry_points", lambda group: [own])
    monkeypatch.setitem(vars(METRICS), "targets", type(METRICS).targets.func(METRICS))
    assert metric_named("click_rate@5").needs == ("lists", "truth")
