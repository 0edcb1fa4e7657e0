"""Exposure against a reference, bounds for each segment, and the segments that a rule leaves out."""

import math
from dataclasses import replace

import pytest
from pydantic import ValidationError

from fairrec_core.evidence import CANDIDATE, RELEASE
from fairrec_core.evidence.joins import stated
from fairrec_core.gate import Gate, Rule, decide
from fairrec_core.gate.recheck import recheck
from fairrec_core.gate.release import UNSHARED, decide_release
from tests.core.nights import Night, grouped_items

SECOND = 1 / math.log2(3)
OF_B = SECOND / (1 + SECOND)  # b's share of the exposure where it is always second of two
RATIO = {"metric": "exposure_ratio@2", "by": "item.group"}
SHARE = {"metric": "exposure_share@2", "by": "item.group"}


def night(listed=("a1", "b1"), users=400, **items):
    """The group b has a quarter of the catalogue and three quarters of the clicks."""
    names = [f"u{n}" for n in range(users)]
    truth = {user: ["b1" if n % 4 else "a1"] for n, user in enumerate(names)}
    return Night(grouped_items(["a1", "a2", "a3", "b1"]) | items, lists=dict.fromkeys(names, listed), truth=truth)


def values(result):
    return {check.segment: check.value for check in result.checks}


@pytest.mark.parametrize(
    ("reference", "of_b"), [(None, 0.75), ("clicks", 0.75), ("catalogue", 0.25), ({"a": 0.6, "b": 0.4}, 0.4)]
)
def test_the_ratio_is_the_discounted_share_over_that_of_the_reference(reference, of_b):
    result = night().result(**RATIO, relative_to=reference, min=0.8)
    assert values(result) == pytest.approx({"a": (1 - OF_B) / (1 - of_b), "b": OF_B / of_b})
    assert result.checks[1].shares == pytest.approx((OF_B, of_b))
    assert result.outcome == ("fail" if of_b == 0.75 else "pass")


def test_only_a_ratio_to_the_clicks_needs_them():
    unclicked = replace(night(), truth=None)
    assert "held-out clicks" in unclicked.result(**RATIO, min=0.8).reason
    assert unclicked.result(**RATIO, relative_to="catalogue", min=0.7).outcome == "pass"


def test_a_ratio_to_the_catalogue_can_be_crossed_with_users():
    crossed = night()
    crossed.users = {user: {"plan": "xy"[n % 2]} for n, user in enumerate(crossed.lists)}
    result = crossed.result(metric="exposure_ratio@2", by=["item.group", "user.plan"], relative_to="catalogue", min=0.7)
    assert values(result)["b × x"] == pytest.approx(OF_B / 0.25)


def test_a_few_items_with_many_clicks_are_owed_exposure():
    many = grouped_items([f"a{n}" for n in range(4, 300)])
    result = night(("a1", "a2"), **many).result(**RATIO, min=0.8)
    assert (result.outcome, result.decisive.segment, result.decisive.value) == ("fail", "b", 0)


@pytest.mark.parametrize(
    ("reference", "why"), [("clicks", "no share of the clicks"), ({"a": 0.6, "b": 0.4}, "states no share")]
)
def test_a_segment_without_a_reference_share_must_be_excluded(reference, why):
    with_c = night(c1={"group": "c"})
    result = with_c.result(**RATIO, relative_to=reference, min=0.3)
    assert result.outcome == "inconclusive" and why in result.reason
    assert with_c.result(**RATIO, relative_to=reference, min=0.3, exclude="c").outcome == "pass"


def test_a_release_is_held_to_the_clicks_that_the_judged_fit_saw():
    gate = Gate(rules=[RATIO | {"min": 0.4}])
    evidence = night().evidence(gate.measures, CANDIDATE) | stated(RELEASE, UNSHARED, 0, 1)
    evidence |= replace(night(("a1", "a2")), truth=None).evidence(gate.measures, RELEASE)
    assert decide(gate, evidence).outcome == "pass"
    (result,) = decide_release(gate, evidence).results
    assert (result.outcome, result.fit, result.decisive.value) == ("fail", "release", 0)


def test_each_segment_has_its_own_bound_and_the_others_none():
    assert values(night().result(**SHARE, min={"b": 0.4})) == {"b": 0.5}
    assert night().result(**SHARE, min={"b": 0.4}).outcome == "pass"
    gate = Gate(rules=[SHARE | {"min": {"a": 0.1, "b": 0.6}, "max": 0.9}])
    verdict = decide(gate, night().evidence(gate.measures))
    (result,) = verdict.results
    assert [(one.segment, one.bound) for one in result.checks] == [("a", 0.1), ("b", 0.6), ("a", 0.9), ("b", 0.9)]
    assert (result.outcome, result.decisive.segment) == ("fail", "b")
    assert recheck(gate, verdict) == verdict


@pytest.mark.parametrize(
    "rule",
    [
        SHARE | {"min": {"a": 0.1, "bb": 0.1}},
        SHARE | {"max": {"bb": 0.9}},
        SHARE | {"min": 0.1, "exclude": ["bb"]},
        RATIO | {"min": 0.1, "relative_to": {"a": 0.5, "bb": 0.5}},
    ],
    ids=["min", "max", "exclude", "relative_to"],
)
def test_a_label_that_is_no_segment_bars_a_pass(rule):
    result = night().result(**rule)
    assert result.outcome == "inconclusive"
    assert "names 'bb', which is no segment of item.group. Did you mean 'b'?" in result.reason


def test_excluding_unknown_bears_items_without_the_attribute_but_not_most():
    rule = {"metric": "exposure_share@4", "by": "item.group", "min": 0.1}
    some = night(("a1", "a2", "b1", "x1"), x1={})
    assert some.result(**rule).outcome == "inconclusive"
    assert some.result(**rule, exclude=["unknown"]).outcome == "pass"
    assert some.result(**rule, exclude=["unknown"], max_unknown=0.1).outcome == "inconclusive"
    most = night(("x1", "x2", "x3", "b1"), x1={}, x2={}, x3={})
    assert "missing for 75%" in most.result(**rule, exclude=["unknown"]).reason
    assert night().result(**rule, exclude=["unknown"]).outcome == "pass"


def test_labels_that_yaml_reads_as_numbers_or_truth_values_stay_labels():
    rule = Rule(**SHARE, min={1: 0.1, "x": 0.2, False: 0.3}, exclude=[2, True])
    assert (list(rule.min), rule.exclude) == (["1", "x", "false"], ("2", "true"))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (RATIO | {"min": 0.8, "relative_to": {"a": 0.5, "b": 0.3}}, "sum to 0.8"),
        (RATIO | {"min": 0.8, "relative_to": {"a": 1, "b": 0}}, "must be above 0"),
        (RATIO | {"min": 0.8, "relative_to": "catalog"}, "Did you mean 'catalogue'"),
        (SHARE | {"min": 0.1, "relative_to": "clicks"}, "takes no relative_to"),
        (SHARE | {"min": {}}, "names no segment"),
        (SHARE | {"min": {"a": "15%"}}, "Write 15% as 0.15"),
        (SHARE | {"min": {"a": None}}, "finite number"),
        (SHARE | {"max": {"a": 15}}, "cannot fail"),
        (SHARE | {"min": {"a": 0.5}, "max": 0.4}, "min above max"),
        (SHARE | {"min": {"a": 0.5}, "exclude": "a"}, "both names and excludes a"),
        (SHARE | {"max_gap": {"a": 0.5}}, "only min and max"),
        (SHARE | {"max_gap_growth": 0.1}, "needs max_gap_growth and `against`"),
        (SHARE | {"min": 0.1, "name": " "}, "at least 1 character"),
        ({"metric": "ndcg@10", "min": {"a": 0.1}}, "needs `by`"),
        ({"metric": "ndcg@10", "min": 0.1, "exclude": "a"}, "needs `by`"),
        ({"metric": "ndcg@10", "max_gap_growth": 0.1, "against": "champion"}, "needs `by`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_is_refused(rule, message):
    with pytest.raises(ValidationError, match=message):
        Rule(**rule)


def test_a_name_belongs_to_one_rule_and_reaches_its_result():
    named = SHARE | {"min": 0.1, "name": "Short videos", "owner": "ranking team"}
    result = night().result(**named)
    assert (result.name, result.owner) == ("Short videos", "ranking team")
    with pytest.raises(ValidationError, match="several rules have the name 'Short videos'"):
        Gate(rules=[named, named | {"name": "short videos"}])


def with_hidden_items(label):
    """Of 20 items, 6 are never shown and have 30% of the clicks. Each of these has the group `label(number)`."""
    items = grouped_items([f"{group}{n}" for group in "ab" for n in range(7)])
    items |= {f"h{n}": {"group": label(n)} for n in range(6)}
    users = [f"u{n}" for n in range(400)]
    lists = {user: ("a1", "b1") if n % 2 else ("b1", "a1") for n, user in enumerate(users)}
    return Night(items, lists=lists, truth={user: [list(items)[n % 20]] for n, user in enumerate(users)})


@pytest.mark.parametrize("rule", [RATIO, RATIO | {"relative_to": "catalogue"}, RATIO | {"metric": "awrf@2"}])
def test_items_that_get_nothing_cannot_hide_without_a_label_or_in_tiny_groups(rule):
    unlabelled = with_hidden_items(lambda n: None)
    scattered = with_hidden_items("h{}".format)
    for result in (unlabelled.result(**rule, min=0.8), scattered.result(**rule, min=0.8, min_share=0.1)):
        assert result.outcome == "inconclusive"
        assert "30% of the c" in result.reason
    assert unlabelled.result(**rule, min={"a": 0.8}).outcome == "inconclusive"
    assert unlabelled.result(**rule, min=0.8, exclude="unknown").outcome == "pass"
    assert scattered.result(**rule, min={"a": 0.8}).outcome == "pass"


def test_the_catalogues_mix_needs_the_labels_of_items_that_are_never_shown():
    rule = {"metric": "ndkl@2", "by": "item.group", "max": 2}
    assert with_hidden_items(lambda n: None).result(**rule).outcome == "inconclusive"
    assert with_hidden_items(lambda n: "h").result(**rule).outcome == "pass"


def test_a_label_that_holds_the_sign_of_a_crossing_is_not_excluded_by_a_part_of_it():
    sizes = night(listed=("a1", "a2"), b1={"group": "10 × 20"}, a3={"group": "10"})
    assert sizes.result(**SHARE, min=0.1, exclude="10").decisive.segment == "10 × 20"
    assert sizes.result(**SHARE, min=0.1, exclude=["10", "10 × 20"]).outcome == "pass"
