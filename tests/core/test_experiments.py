"""A/B tests: arms, looks, treatments, and the checks of the assignment."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fairrec_core.errors import InputError
from fairrec_core.evaluation import GroundTruth
from fairrec_core.evaluation.traffic import Traffic, complete_traffic, sum_traffic
from fairrec_core.evidence.differences import difference_of
from fairrec_core.gate import Gate
from fairrec_core.gate.experiment import Design, compare_arms, decide_experiment
from fairrec_core.gate.sizing import users_needed
from tests.core.test_traffic import ITEMS, SPEC, impressions, people

NO_DROP = {"metric": "click_rate", "against": "control", "max_drop": 0.05}


def comparisons(rates, sizes, rules=(NO_DROP,), *, days=1, design=None, user=None, item=None, **settings):
    """Each user has one impression, and each arm exactly its click rate."""
    gate = Gate(rules=rules, **settings)
    arm = np.repeat(np.arange(len(sizes)), sizes)
    rng = np.random.default_rng(0)
    clicked = np.concatenate([rng.permutation(size) < rate * size for rate, size in zip(rates, sizes, strict=True)])
    rows = np.arange(len(arm))
    shown = impressions(rows if user is None else user, rows % 12 if item is None else item, clicked)
    day = np.datetime64("2026-01-01") + rows % days if days else None
    truth = GroundTruth(people(len(arm)), ITEMS, None, None, None)
    sums = sum_traffic(SPEC, truth, Traffic(shown, day=day, arm=arm, arms="abcd"[: len(sizes)]), gate.measures)
    evidence = complete_traffic(sums, SPEC, ITEMS, truth.users, gate.measures, has_users=True)
    return [(gate, own, experiment) for experiment, own in compare_arms(gate, evidence, design or Design("a"))]


def verdict(*args, **kwargs):
    return decide_experiment(*comparisons(*args, **kwargs)[0])


def test_each_treatment_has_a_verdict_and_a_share_of_the_error_rate():
    found = comparisons([0.3, 0.3, 0.15, 0.25], [4000] * 4, error_budget="per_decision")
    assert [decide_experiment(*one).outcome for one in found] == ["pass", "fail", "inconclusive"]
    assert [one[2].treatment for one in found] == ["b", "c", "d"]
    assert found[0][2].confidence(0.95) == approx(1 - 0.05 / 3)


def test_a_difference_has_the_interval_of_independent_samples():
    ((_, evidence, _),) = comparisons([0.3, 0.33], [20_000] * 2)
    found = difference_of(evidence, "click_rate")
    reach = stats.norm.ppf(0.975) * np.sqrt((0.3 * 0.7 + 0.33 * 0.67) / 20_000)
    assert found.difference == approx(0.03)
    assert [found.high - 0.03, 0.03 - found.low] == approx([reach, reach], rel=0.25)


def test_the_days_of_the_log_count_the_looks():
    def outcome(**settings):
        return verdict([0.3, 0.3], [1500] * 2, **settings).outcome

    assert outcome(days=1) == outcome(days=200, error_budget="per_decision") == "pass"
    assert outcome(days=200) == "inconclusive"
    assert [comparisons([0.3, 0.3], [50] * 2, days=days)[0][2].look for days in (3, 0)] == [3, 28]


def test_arms_must_have_the_sizes_of_the_split():
    uneven = ([0.3, 0.3], [9000, 3000])
    found = verdict(*uneven)
    assert found.outcome == "inconclusive"
    assert "a 75.0%, b 25.0%" in found.reasons[0]
    assert verdict(*uneven, design=Design("a", {"a": 75, "b": 25})).outcome == "pass"


@pytest.mark.parametrize(("mixed", "outcome"), [(40, "pass"), (200, "inconclusive")])
def test_users_in_two_arms_are_left_out_up_to_a_share(mixed, outcome):
    user = np.arange(8000)
    user[-mixed:] = np.arange(4000 - mixed, 4000)
    ((gate, evidence, experiment),) = comparisons([0.3, 0.3], [4000] * 2, user=user)
    assert (experiment.in_two_arms, experiment.sizes) == (mixed, {"a": 4000 - mixed, "b": 4000 - mixed})
    assert decide_experiment(gate, evidence, experiment).outcome == outcome


def test_coverage_is_not_compared_between_arms_of_different_size():
    rules = [{"metric": "coverage", "against": "control", "max_drop": 0.05}]
    assert verdict([0.3, 0.3], [500, 500], rules).outcome == "pass"
    assert verdict([0.3, 0.3], [100, 900], rules, design=Design("a", {"a": 1, "b": 9})).outcome == "inconclusive"


def test_a_treatment_that_nearly_hides_a_group_fails_against_the_clicks_of_the_control():
    item = np.arange(4000) % 2
    item[2000:] = np.arange(2000) % 20 > 0
    rules = [{"metric": "exposure_ratio@3", "by": "item.size", "min": 0.6}]
    assert verdict([0.3, 0.3], [2000] * 2, rules, item=item).outcome == "fail"
    assert verdict([0.3, 0.3], [2000] * 2, rules).outcome == "pass"


def test_the_figures_of_a_tiny_arm_are_withheld():
    ((gate, evidence, experiment),) = comparisons([0.5, 0.5], [12, 4])
    assert evidence.models == ["control"]
    assert "the arm b has too few users" in decide_experiment(gate, evidence, experiment).reasons[0]


@pytest.mark.parametrize("bound", [0.02, "6.67%"])
def test_the_size_asked_for_is_that_of_the_textbook(bound):
    rules = [NO_DROP | {"max_drop": bound}]
    ((gate, evidence, experiment),) = comparisons([0.3, 0.3], [3000] * 2, rules, error_budget="per_decision")
    each_arm = 2 * 0.3 * 0.7 * (2 * stats.norm.ppf(0.95) / 0.02) ** 2
    assert users_needed(gate, decide_experiment(gate, evidence, experiment), experiment) == approx(
        2 * each_arm, rel=0.3
    )


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (Design("A"), "no arm is called 'A'"),
        (Design("a", {"a": 1}), "no share for the arm 'b'"),
        (Design("a", {"a": 1, "b": 0}), "one above 0"),
    ],
)
def test_a_design_must_fit_the_log(design, message):
    with pytest.raises(InputError, match=message):
        comparisons([0.5, 0.5], [20, 20], design=design)
