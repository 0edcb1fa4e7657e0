"""A `max_drop` that is a percentage of the reference model's value."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.gate import pass_rates
from benchmarks.gate_scenarios import ndcg_scenarios
from fairrec_core.evidence import CHAMPION
from fairrec_core.evidence.relative import RelativeDrop
from fairrec_core.evidence.store import Flaw
from fairrec_core.gate import Gate, Rule, decide
from tests.core.nights import Night, plain_items

USERS = [f"u{n}" for n in range(1000)]
DROP = {"metric": "recall@1", "against": "champion"}


def finding(hits):
    lists = {user: "a" if n < hits else "b" for n, user in enumerate(USERS)}
    return Night(plain_items("ab"), lists=lists, truth=dict.fromkeys(USERS, "a"))


def result(own, theirs, bound, **rule):
    return finding(own).result({CHAMPION: finding(theirs)}, **DROP | rule, max_drop=bound)


@pytest.mark.parametrize(("bound", "outcome"), [("20%", "pass"), ("10%", "inconclusive"), ("5%", "fail")])
def test_the_drop_is_a_share_of_the_champions_value(bound, outcome):
    found = result(360, 400, bound)
    assert (found.outcome, found.decisive.value) == (outcome, pytest.approx(0.1))
    assert "(recall@1) is 0.360, which is 10% worse than the champion's 0.400 (likely 7." in found.reason
    assert f"% worse); it may be at most {bound} worse" in found.reason
    assert found.rule == f"recall@1: max_drop {bound} against champion"


@pytest.mark.parametrize(("own", "theirs"), [(360, 400), (400, 30), (30, 400)])
@pytest.mark.parametrize("confidence", [0.95, 0.999])
def test_each_limit_is_where_the_absolute_interval_reaches_zero(own, theirs, confidence):
    candidate = finding(own).read("recall@1").estimate
    champion = finding(theirs).read("recall@1").estimate
    low, high = RelativeDrop(candidate, champion, higher_is_better=True).basis.interval(confidence)
    assert (candidate - champion.times(1 - high)).interval(confidence)[0] == pytest.approx(0, abs=1e-12)
    assert (candidate - champion.times(1 - low)).interval(confidence)[1] == pytest.approx(0, abs=1e-12)
    rise = RelativeDrop(candidate, champion, higher_is_better=False).basis.interval(confidence)
    assert rise == pytest.approx((-high, -low))


def test_a_gain_can_be_demanded_and_an_open_rule_counts_the_users_that_it_lacks():
    assert "must be at least 5% better" in result(440, 400, "-5%").reason
    assert [result(440, 400, bound).outcome for bound in ("-5%", "-20%")] == ["pass", "fail"]
    assert 1000 < result(360, 400, "12%").decisive.more_users < 5000


@pytest.mark.parametrize("theirs", [0, 2])
def test_a_champion_that_finds_next_to_nothing_is_beaten_unless_its_evidence_is_flawed(theirs):
    found = result(400, theirs, "2%")
    assert found.outcome == "pass" and "% better at the worst" in found.reason
    gate = Gate(rules=[DROP | {"max_drop": "2%"}])
    evidence = finding(400).evidence(gate.measures) | finding(theirs).evidence(gate.measures, CHAMPION)
    flawed = replace(evidence, flaws=(Flaw(((CHAMPION, "recommendations"),), "it joins nothing"),))
    assert decide(gate, flawed).outcome == "inconclusive"


@pytest.mark.parametrize("evidence", ["interval", "point"])
def test_nothing_is_no_share_of_nothing(evidence):
    assert result(0, 0, "2%", evidence=evidence).outcome == "inconclusive"
    assert result(0, 400, "2%", evidence=evidence).outcome == "fail"


def test_an_exact_metric_needs_no_interval():
    found = result(1000, 400, "50%", metric="coverage")
    assert (found.outcome, found.decisive.low, found.decisive.high) == ("pass", 0.5, 0.5)


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        (DROP | {"max_drop": "100%"}, "Keep it below 100%"),
        (DROP | {"metric": "rmse", "max_drop": "-100%"}, "Keep it above -100%"),
        (DROP | {"metric": "popularity_lift", "max_drop": "2%"}, "can be negative"),
        (DROP | {"max_drop": "two%"}, "found 'two%'"),
        (DROP | {"max_drop": "inf"}, "finite"),
        ({"metric": "recall@1", "min": "5%"}, "Write 5% as 0.05"),
    ],
)
def test_a_percentage_that_means_nothing_is_refused(rule, why):
    with pytest.raises(ValidationError, match=why):
        Rule(**rule)


def test_the_digest_tells_a_percentage_from_a_number_and_ignores_its_spelling():
    digests = [Gate(rules=[DROP | {"max_drop": bound}]).digest for bound in ("2%", "2.0 %", 0.02, "0.02")]
    assert digests[0] == digests[1] != digests[2] == digests[3]


def test_a_drop_just_past_its_bound_seldom_passes():
    rng = np.random.default_rng(0)
    scenario = next(one for one in ndcg_scenarios(rng) if one.rule.is_relative)
    rates = pass_rates(scenario, 200, rng)
    assert rates.gate <= 0.05 and rates.point > 0.4
