"""`max_gap_growth`: no less fair than the reference model."""

import numpy as np
import pytest
from pydantic import TypeAdapter

from fairrec_core.evidence import BASELINE, CHAMPION, CONTROL, Estimate
from fairrec_core.evidence.estimate import Side
from fairrec_core.evidence.store import BUCKETS
from fairrec_core.gate import Check, Gate, decide
from fairrec_core.gate.growth import growths
from fairrec_core.gate.recheck import recheck
from fairrec_core.gate.stand_in import IS_CHAMPION
from tests.core.nights import Night, plain_items

RULE = {"metric": "recall@1", "by": "user.group", "against": CHAMPION, "max_gap_growth": 0.02}


def night(prefix="u", each=1000, **recalls):
    """Of each group's users, the first `recalls[group]` get the item that they click."""
    hits = {(f"{prefix}{group}{n}", group): n < recall * each for group, recall in recalls.items() for n in range(each)}
    return Night(
        plain_items("xy"),
        users={user: {"group": group} for user, group in hits},
        lists={user: ["x" if hit else "y"] for (user, _), hit in hits.items()},
        truth={user: ["x"] for user, _ in hits},
    )


@pytest.mark.parametrize(
    ("recalls", "outcome", "growth"),
    [
        ({"a": 0.5, "b": 0.3, "c": 0.4}, "pass", 0),
        ({"a": 0.5, "b": 0.2, "c": 0.4}, "fail", 0.1),
        ({"a": 0.35, "b": 0.4, "c": 0.4}, "pass", -0.15),
        ({"a": 0.2, "b": 0.5, "c": 0.4}, "fail", 0.1),
        ({"a": 0.5, "b": 0.285, "c": 0.4}, "inconclusive", 0.015),
    ],
    ids=["equal", "wider", "reversed and narrower", "reversed and wider", "near the bound"],
)
def test_it_bounds_the_difference_of_the_largest_gaps(recalls, outcome, growth):
    result = night(**recalls).result({CHAMPION: night(a=0.5, b=0.3, c=0.4)}, **RULE)
    assert (result.outcome, result.decisive.value) == (outcome, pytest.approx(growth))
    assert result.decisive.compared == pytest.approx((0.2 + growth, 0.2))
    assert result.decisive.largest_gap == ("a", "b")
    assert result.decisive.low < growth < result.decisive.high


def test_an_excluded_segment_is_in_neither_gap():
    result = night(a=0.5, b=0.4, c=0.1).result({CHAMPION: night(a=0.5, b=0.4, c=0.4)}, **RULE, exclude="c")
    assert (result.outcome, len(result.checks)) == ("pass", 2)


def test_a_control_has_other_users_and_a_champion_must_not():
    others = night("v", 1200, a=0.5, b=0.2)
    assert "same held-out data" in night(a=0.5, b=0.4).result({CHAMPION: others}, **RULE).reason
    assert night(a=0.5, b=0.4).result({CONTROL: others}, **RULE | {"against": CONTROL}).outcome == "pass"


def test_stored_checks_give_the_verdict_again():
    gate = Gate(rules=[RULE])
    evidence = night(a=0.4, b=0.41, c=0.4).evidence(gate.measures)
    verdict = decide(gate, evidence | night(a=0.4, b=0.4, c=0.41).evidence(gate.measures, CHAMPION), attempt=3)
    assert recheck(gate, verdict, 3) == verdict
    stored = TypeAdapter(Check)
    for check in verdict.results[0].checks:
        assert stored.validate_json(stored.dump_json(check)).basis == check.basis


def test_noise_among_tied_segments_does_not_flatter_the_candidate():
    """The reference model has no gap, and reads as if it had one of three standard errors."""
    rng = np.random.default_rng(0)

    def measured(truth, noise):
        buckets = rng.normal(truth, noise * BUCKETS**0.5, BUCKETS)
        side = Side(buckets.mean(), (buckets.sum() - buckets) / (BUCKETS - 1), buckets.mean())
        return Estimate(buckets.mean(), side, side, BUCKETS - 1)

    passes = 0
    for _ in range(200):
        own = {name: measured(0.1 * (name == "a") + 0.05 * (name > "b"), 1e-4) for name in "abcdefgh"}
        found = growths(own, {name: measured(0, 0.01) for name in own}, 0.95, 0.999)
        passes += all(one.growth.basis.interval(0.95)[1] <= 0.1 for one in found)
    assert passes <= 16


def test_a_candidate_that_is_the_champion_keeps_its_own_gaps():
    gate = Gate(rules=[RULE, {"metric": "recall@1", "against": CHAMPION, "max_drop": 0}])
    evidence = night(a=0.5, b=0.3).evidence(gate.measures) | night(a=0.1, b=0.1).evidence(gate.measures, BASELINE)
    first = decide(gate, evidence).results[0]
    assert (first.against, first.outcome) == (BASELINE, "fail")
    evidence.facts[IS_CHAMPION] = 1
    results = decide(gate, evidence).results
    assert [(one.against, one.outcome) for one in results] == [(CHAMPION, "pass"), (BASELINE, "pass")]
