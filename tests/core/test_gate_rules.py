import math

import pytest
from pydantic import ValidationError

from fairrec_core.gate import Gate, Rule

NDCG = {"metric": "ndcg@10", "min": 0.1}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"metric": "ndgc@10", "min": 0.1}, "Did you mean 'ndcg@10'"),
        ({"metric": "ndcg", "min": 0.1}, "Did you mean 'ndcg@10'"),
        ({"metric": "ndcg@0", "min": 0.1}, "unknown metric"),
        ({"metric": "ndcg@5000", "min": 0.1}, "above the limit"),
        ({"metric": "mdg_min200", "min": 0.1}, "above 100"),
        ({"metric": "ndcg@10", "min": math.nan}, "finite"),
        ({"metric": "ndcg@10", "max": math.inf}, "finite"),
        ({"metric": "ndcg@10", "max_gaps": 0.1}, "Did you mean 'max_gap'"),
        ({"metric": "ndcg@10"}, "exactly one of"),
        (NDCG | {"by": "user.age", "max_gap": 0.1}, "exactly one of"),
        (NDCG | {"max": 0.05}, "min above max"),
        (NDCG | {"by": "age"}, "Write item.ATTRIBUTE or user.ATTRIBUTE"),
        (NDCG | {"by": "item.group"}, "cannot be sliced by item.group"),
        (NDCG | {"segments": ["a"]}, "needs `by`"),
        (NDCG | {"per_level": True}, "no engagement levels"),
        (NDCG | {"against": "champion"}, "together"),
        ({"metric": "ndcg@10", "max_drop": 0.1}, "together"),
        ({"metric": "ndcg@10", "max_gap": 0.1}, "needs `by`"),
        ({"metric": "ndcg@10", "by": "user.age", "min_ratio": 80}, "less than or equal to 1"),
        ({"metric": "exposure", "by": "user.age", "max_gap": 0.1}, "Add `by: item.ATTRIBUTE`"),
        ({"metric": "popularity_lift", "by": "user.taste", "min_ratio": 0.8}, "can be negative"),
        ({"metric": "mdg_zero_share", "max": 0.1}, "only describes the data"),
        ({"metric": "epsilon", "by": "user.age", "max": 8}, "cannot be sliced"),
    ],
)
def test_a_bad_rule_is_refused_at_load(rule, message):
    with pytest.raises(ValidationError, match=message):
        Gate(rules=[rule])


@pytest.mark.parametrize("rules", [[], [NDCG | {"severity": "warn"}]])
def test_only_observe_mode_may_lack_a_blocking_rule(rules):
    assert Gate(rules=rules, mode="observe").mode == "observe"
    with pytest.raises(ValidationError, match="no blocking rule"):
        Gate(rules=rules)


def test_the_digest_follows_the_rules_and_not_how_they_are_written():
    gate = Gate(rules=[NDCG | {"by": "user.age"}])
    assert gate.digest == Gate(rules=[NDCG | {"by": ["user.age"], "severity": "block"}], confidence=0.95).digest
    assert gate.digest == Gate.model_validate_json(gate.model_dump_json()).digest
    assert gate.digest != Gate(rules=[NDCG | {"by": "user.age", "min": 0.11}]).digest
    assert gate.digest != Gate(rules=gate.rules, confidence=0.9).digest


@pytest.mark.parametrize(
    ("rule", "guards"),
    [
        (NDCG, True),
        ({"metric": "rmse", "max": 1}, True),
        ({"metric": "recall@5", "against": "baseline", "max_drop": 0}, True),
        ({"metric": "ndcg@10", "max": 1}, False),
        ({"metric": "ndcg@10", "by": "user.age", "max_gap": 0.1}, False),
        ({"metric": "mdg_min10", "min": 0.01}, False),
    ],
)
def test_only_a_floor_under_accuracy_stops_a_coin_flip(rule, guards):
    assert Rule(**rule).guards_accuracy == guards
