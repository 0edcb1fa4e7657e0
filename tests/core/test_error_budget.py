"""The levels at which the attempts at one release are judged."""

import math

import numpy as np
import pytest
from scipy.stats import t

from benchmarks import nights
from fairrec_core.evidence.estimate import Basis, Spread
from fairrec_core.gate import Gate, Rule
from fairrec_core.gate.budget import pass_confidence
from fairrec_core.gate.checks import Levels, limits_of, outcome_of

BASIS = Basis(0.5, Spread(0.5, 0.01, 0.002), Spread(0.5, 0.01, 0.003), df=200)


def test_the_attempts_share_the_error_rate():
    spent = np.cumsum([1 - pass_confidence(0.95, attempt) for attempt in range(1, 10_001)])
    assert spent[0] == pytest.approx(0.05 / 8)
    assert 0.0499 < spent[-1] < 0.05


def test_the_pull_grows_with_the_level():
    pull = 0.003 * math.log(0.001) / math.log(0.05)
    assert BASIS.interval(0.999)[1] == pytest.approx(0.5 + pull + math.hypot(pull, 0.01 * t.ppf(0.999, 200)))


def test_only_the_limit_that_must_clear_the_bound_moves():
    low, high = BASIS.interval(0.95)
    strict_low, strict_high = BASIS.interval(1 - 0.05 / 8)
    assert limits_of("max", BASIS, Levels.of(0.95, 1, 1)) == pytest.approx((low, strict_high))
    assert limits_of("min", BASIS, Levels.of(0.95, 1, 1)) == pytest.approx((strict_low, high))


@pytest.mark.parametrize(
    ("bound", "outcomes"),
    [(0.535, ["pass", "pass", "inconclusive"]), (0.525, ["pass", *["inconclusive"] * 2]), (0.48, ["fail"] * 3)],
)
def test_a_pass_grows_harder_and_a_fail_does_not(bound, outcomes):
    rule = Rule(metric="rmse", max=bound)
    assert [outcome_of(rule, "max", BASIS, Levels.of(0.95, 1, attempt)) for attempt in (None, 1, 30)] == outcomes


def test_the_key_is_in_the_digest_only_where_it_is_stated():
    rules = [{"metric": "ndcg@10", "min": 0.1}]
    stored = Gate(rules=rules).model_dump(exclude={"error_budget"})
    assert Gate(**stored).digest == Gate(rules=rules).digest != Gate(rules=rules, error_budget="per_decision").digest


def test_a_model_just_past_its_bound_gets_through_only_without_the_budget():
    series = nights.rmse_series(30)
    rng = np.random.default_rng(0)
    runs = [series.draw(rng, 200) for _ in range(20)]
    promoted = [
        sum(nights.first_pass(series, drawn, per_release=budget) < math.inf for drawn in runs)
        for budget in (True, False)
    ]
    assert promoted[0] <= 1 and promoted[1] >= 15


@pytest.mark.parametrize("series", [nights.pair_series(0.025, 400, pairs=12), nights.rmse_series(30)])
def test_the_benchmarks_screen_skips_no_night_that_passes(series):
    rng = np.random.default_rng(0)
    for drawn in (series.draw(rng, 20) for _ in range(4)):
        for budget in (True, False):
            every_night = nights.first_pass(series, drawn, per_release=budget, screen=-math.inf)
            assert nights.first_pass(series, drawn, per_release=budget) == every_night
