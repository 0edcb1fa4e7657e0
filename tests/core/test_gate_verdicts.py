from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from fairrec_core.evidence import CANDIDATE, CHAMPION, Evidence
from fairrec_core.gate import Check, Gate, Outcome, Rule, decide
from fairrec_core.gate.explain import explain
from tests.core.nights import Night, grouped_items, pair, pairs_of, plain_items

GAP = {"metric": "inter_group_accuracy", "by": "item.group", "max_gap": 0.1}
ACCURACY = {"metric": "pairwise_accuracy", "min": 0.6}


def hits(rate, users=600):
    """One pair a user, won by a share `rate` of them, in an order that differs with the rate."""
    return np.random.default_rng(round(rate * 100)).permutation(users) < round(rate * users)


def pair_night(users=600, **accuracy):
    pairs = [p for g, rate in accuracy.items() for p in pairs_of(hits(rate, users), 1, g, "B" if g == "A" else "A")]
    return Night(grouped_items(accuracy), pairs=pairs)


def list_night(rate, users=600):
    lists = {f"u{n}": ["a" if hit else "b"] for n, hit in enumerate(hits(rate, users))}
    return Night(plain_items("ab"), lists=lists, truth={user: ["a"] for user in lists})


FAIR, UNFAIR = pair_night(A=0.8, B=0.8), pair_night(A=0.8, B=0.5)


@pytest.mark.parametrize(
    ("kind", "passing", "open_", "failing"),
    [("min", 0.4, 0.49, 0.6), ("max", 0.9, 0.81, 0.7), ("max_gap", 0.4, 0.31, 0.2), ("min_ratio", 0.5, 0.62, 0.8)],
)
def test_each_bound_passes_straddles_and_fails(kind, passing, open_, failing):
    rule = {"metric": "inter_group_accuracy", "by": "item.group"}
    verdicts = [UNFAIR.verdict(rule | {kind: bound}) for bound in (passing, open_, failing)]
    assert [(v.outcome, v.exit_code, v.promotes) for v in verdicts] == [
        ("pass", 0, True),
        ("inconclusive", 4, False),
        ("fail", 3, False),
    ]


def test_min_and_max_together_make_a_band():
    outcomes = [FAIR.result(metric="pairwise_accuracy", min=a, max=a + 0.2).outcome for a in (0.5, 0.7, 0.9)]
    assert outcomes == ["fail", "pass", "fail"]


def test_the_sentence_gives_segments_values_interval_and_bound():
    result = UNFAIR.result(**GAP)
    assert result.reason == (
        "Ranking accuracy against other groups (inter_group_accuracy) is 0.800 for items whose group is A and 0.500 "
        f"for B, a gap of 0.300 (likely {result.decisive.low:.3f} to {result.decisive.high:.3f}); "
        "the gap may be at most 0.1."
    )


@pytest.mark.parametrize(
    ("figures", "bound", "said"),
    [
        (
            (-0.078, -0.1, -0.05),
            0.005,
            "0.078 better than the champion's 0.200 (likely 0.050 to 0.100 better); it may be at most 0.005 worse.",
        ),
        (
            (0.03, -0.02, 0.08),
            0.1,
            "0.030 worse than the champion's 0.200 (likely 0.080 worse to 0.020 better); it may be at most 0.1 worse.",
        ),
        ((-0.05, -0.05, -0.05), -0.01, "0.050 better than the champion's 0.200; it must be at least 0.01 better."),
        ((0, 0, 0), 0, "the same as the champion's 0.200; it must be no worse."),
    ],
)
def test_a_drop_is_said_as_better_or_worse(figures, bound, said):
    rule = Rule(metric="ndcg@10", against="champion", max_drop=bound)
    check = Check(Outcome.PASS, "max_drop", "at most", bound, *figures, compared=(0.3, 0.2))
    assert explain(rule, check, CHAMPION) == f"The quality of the lists (ndcg@10) is 0.300, which is {said}"


def test_an_undefined_ratio_is_said_so():
    rule = Rule(metric="recall@10", by="user.plan", min_ratio=0.8)
    check = Check(Outcome.INCONCLUSIVE, "min_ratio", "at least", 0.8, None, None, None, "a", "b", compared=(0, 0))
    assert explain(rule, check, None) == (
        "The recall of the lists (recall@10) is 0.000 for users whose plan is a and 0.000 for b, an undefined ratio; "
        "it must be at least 80%, which cannot be judged, as the value or its interval is undefined."
    )


def test_a_fail_is_shared_among_the_pairs_of_segments_and_a_pass_is_not():
    check = UNFAIR.result(**GAP).decisive
    assert UNFAIR.result(**GAP | {"max_gap": check.high}).outcome == "pass"
    assert UNFAIR.result(**GAP | {"max_gap": check.low - 1e-4}).outcome == "inconclusive"
    assert len(pair_night(A=0.8, B=0.8, C=0.8).result(**GAP).checks) == 6


@pytest.mark.parametrize(("kind", "limit", "step"), [("max_gap", "low", -1e-4), ("min", "high", 1e-4)])
def test_the_sentence_says_why_an_interval_outside_its_bound_is_no_fail(kind, limit, step):
    rule = {"metric": "inter_group_accuracy", "by": "item.group"}
    edge = getattr(UNFAIR.result(**rule, **{kind: 0.1 if kind == "max_gap" else 0.9}).decisive, limit)
    outside, straddling = (UNFAIR.result(**rule, **{kind: edge + shift}) for shift in (step, -step))
    assert outside.outcome == straddling.outcome == "inconclusive"
    assert "one of 2 comparisons can miss by that much by chance, and about" in outside.reason
    assert "by chance" not in straddling.reason


def test_a_higher_confidence_widens_the_interval():
    rule = GAP | {"max_gap": UNFAIR.result(**GAP).decisive.high}
    assert UNFAIR.verdict(rule, confidence=0.99).outcome == "inconclusive"


def test_an_interval_too_wide_for_any_model_is_blamed_on_the_users():
    reason = pair_night(60, A=0.8, B=0.7).result(**GAP | {"max_gap": 0.101}).reason
    assert "today's 60 users are too few" in reason


def test_the_users_that_it_asks_for_do_settle_it():
    rule = {"metric": "ndcg@10", "min": 0.45}
    result = list_night(0.5, 100).result(**rule)
    assert result.outcome == "inconclusive" and "more users beside today's 100 would settle it" in result.reason
    assert 400 < result.decisive.more_users < 900
    assert list_night(0.5, 100 + result.decisive.more_users).result(**rule).outcome == "pass"
    assert "too close to call" in list_night(0.5, 100).result(**rule | {"min": 0.499}).reason


@pytest.mark.parametrize(
    ("rate", "margin", "outcome"),
    [(0.5, 0.01, "pass"), (0.5, 0, "inconclusive"), (0.3, 0.01, "fail"), (0.7, -0.1, "pass"), (0.5, -0.1, "fail")],
)
def test_max_drop(rate, margin, outcome):
    references = {"champion": list_night(0.5), "baseline": list_night(0.1)}
    result = list_night(rate).result(references, metric="ndcg@10", against="champion", max_drop=margin)
    assert (result.outcome, result.against, result.decisive.value) == (outcome, "champion", approx(0.5 - rate))


def test_a_drop_is_a_rise_where_lower_is_better():
    def rated(error):
        rows = [{"user_id": f"u{n}", "item_id": "a", "rating": 0, "prediction": error + n % 2 / 10} for n in range(50)]
        return Night(plain_items("a"), predictions=rows)

    rule = {"metric": "rmse", "against": "champion", "max_drop": 0.1}
    assert [rated(error).result({"champion": rated(1)}, **rule).outcome for error in (0.5, 2)] == ["pass", "fail"]


DROP = {"metric": "ndcg@10", "against": "champion", "max_drop": 0.01}


def test_the_baseline_stands_in_only_while_there_is_no_champion():
    gate = Gate(rules=[DROP])
    own = list_night(0.5).evidence(gate.measures)
    evidence = own | list_night(0.1).evidence(gate.measures, "baseline")
    assert (decide(gate, evidence).outcome, decide(gate, evidence).results[0].against) == ("pass", "baseline")
    refused = decide(gate, evidence, refused={CHAMPION: "the champion trained on the gate's days"})
    assert refused.outcome == "inconclusive" and "trained on the gate's days" in refused.reasons[0]
    assert decide(gate, own).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("own", "champion", "rule"),
    [
        (list_night(0.9), list_night(0.1, users=500), {}),
        (list_night(0.9), list_night(0.1, users=500), {"metric": "mdg_all"}),
        (FAIR, pair_night(500, A=0.8, B=0.8), {"metric": "exposure", "by": "item.group", "max_drop": 0.5}),
    ],
)
def test_models_measured_on_different_data_are_not_compared(own, champion, rule):
    result = own.result({"champion": champion}, **DROP | rule)
    assert result.outcome == "inconclusive" and "same held-out data" in result.reason


def test_the_verdict_is_the_worst_blocking_outcome():
    open_ = GAP | {"max_gap": 0.3}
    assert UNFAIR.verdict(ACCURACY, open_).outcome == "inconclusive"
    assert UNFAIR.verdict(ACCURACY, GAP, open_).outcome == "fail"
    warned = UNFAIR.verdict(ACCURACY, GAP | {"severity": "warn"})
    assert warned.promotes and not warned.reasons and warned.results[1].outcome == "fail"


def test_observe_mode_neither_blocks_nor_promotes():
    verdicts = [night.verdict(GAP, mode="observe") for night in (FAIR, UNFAIR)]
    assert [(v.outcome, v.exit_code, v.promotes) for v in verdicts] == [("pass", 0, False), ("fail", 0, False)]
    assert FAIR.verdict(mode="observe").outcome is None


def test_random_scores_are_fair_so_only_an_accuracy_rule_blocks_them():
    rng = np.random.default_rng(0)
    coin = replace(FAIR, pairs=[p | {"clicked_score": rng.random()} for p in FAIR.pairs * 3])
    assert coin.verdict(GAP).promotes and "coin flip" in coin.verdict(GAP).warnings[0]
    assert coin.verdict(GAP, ACCURACY).outcome == "fail" and not coin.verdict(GAP, ACCURACY).warnings


def test_point_evidence_is_inclusive_and_says_that_it_promises_nothing():
    verdict = pair_night(20, A=0.8, B=0.75).verdict(GAP | {"max_gap": 0.05, "evidence": "point"}, ACCURACY)
    assert verdict.results[0].outcome == "pass" and "no promise" in verdict.results[0].reason
    assert "no promise" in verdict.warnings[0]


def test_opposite_gaps_at_two_levels_do_not_cancel():
    mirrored = [p | {"level": 2} for p in pair_night(A=0.5, B=0.8).pairs]
    night = replace(UNFAIR, pairs=UNFAIR.pairs + mirrored)
    averaged = night.result(**GAP)
    assert averaged.outcome == "inconclusive" and "clearly breaks the bound for item.group = A at" in averaged.reason
    result = night.result(**GAP, per_level=True)
    assert result.outcome == "fail" and "at engagement level" in result.reason


def test_a_segment_without_one_level_is_inconclusive():
    night = replace(FAIR, pairs=FAIR.pairs + pairs_of(hits(0.8), 1, "A", "B", level=2))
    assert "undefined for item.group = B, as an engagement level has no pairs" in night.verdict(GAP).reasons[0]


def test_crossed_segments_show_what_each_attribute_hides():
    pairs, users = [], {f"{age}{n}": {"age": age} for age in ("old", "young") for n in range(600)}
    for age, a, b in (("old", 0.8, 0.5), ("young", 0.5, 0.8)):
        pairs += pairs_of(hits(a), 1, "A", "B", prefix=age) + pairs_of(hits(b), 1, "B", "A", prefix=age)
    night, rule = Night(grouped_items("AB"), users, pairs=pairs), GAP | {"metric": "pairwise_accuracy"}
    assert night.verdict(rule, rule | {"by": "user.age"}).promotes
    result = night.result(**rule | {"by": ["user.age", "item.group"]})
    assert (result.outcome, result.attribute) == ("fail", "item.group × user.age")
    assert result.decisive.segment in ("A × old", "B × young")


def test_a_group_that_vanishes_from_the_data_is_named():
    result = replace(FAIR, items=grouped_items("ABC")).result(**GAP)
    assert result.outcome == "inconclusive" and "no evidence for item.group = C" in result.reason


def test_a_vanished_group_does_not_excuse_a_clear_fail():
    assert replace(UNFAIR, items=grouped_items("ABC")).result(**GAP).outcome == "fail"


@pytest.mark.parametrize("evidence", ["interval", "point"])
def test_a_segment_needs_ten_users(evidence):
    rule = GAP | {"max_gap": 0.99, "evidence": evidence}
    assert pair_night(10, A=0.8, B=0.8).result(**rule).outcome == "pass"
    result = pair_night(9, A=0.8, B=0.8).result(**rule)
    assert result.outcome == "inconclusive" and "only 9 users" in result.reason


def test_one_item_in_a_new_category_is_listed_and_blocks_nothing():
    items = grouped_items(["A", "B", "C", *(f"{group}{n}" for group in "AB" for n in range(60))])
    night = Night(items, pairs=[*FAIR.pairs, pair("u0", "C", "A", 0)])
    result = night.result(**GAP)
    assert (result.outcome, result.not_covered) == ("pass", ("C",)) and "covered: C." in result.reason
    assert night.result(**GAP, segments=["C"]).outcome == "inconclusive"
    assert night.result(**GAP, min_share=0).outcome == "inconclusive"


def test_a_gap_needs_two_segments():
    night = Night(grouped_items(["A", "A2"]), pairs=pairs_of(hits(0.8), 1, "A", "A2"))
    result = night.result(**GAP | {"metric": "pairwise_accuracy"})
    assert result.outcome == "inconclusive" and "covers only A" in result.reason


def test_a_broken_join_is_inconclusive():
    users = {f"u{n}": {"age": ["old", "young"][n % 2] if n < 60 else None} for n in range(600)}
    night, rule = replace(list_night(0.5), users=users), {"metric": "ndcg@10", "by": "user.age", "min": 0.1}
    result = night.result(**rule)
    assert result.outcome == "inconclusive" and "user.age is missing for 90%" in result.reason
    assert night.result(**rule, max_unknown=0.95).outcome == "pass"


@pytest.mark.parametrize(
    "rule", [{"metric": "popularity_lift", "max": 9}, {"metric": "exposure_share@1", "by": "item.group", "max": 0.9}]
)
def test_a_model_cannot_look_fair_by_serving_fewer_users(rule):
    night = list_night(0.5)
    night = replace(night, items=grouped_items("ab"), history=night.truth)
    assert night.result(**rule).outcome == "pass"
    result = replace(night, lists=dict(list(night.lists.items())[:300])).result(**rule)
    assert result.outcome == "inconclusive" and "leave out 50%" in result.reason


@pytest.mark.parametrize("evidence", ["interval", "point"])
def test_min_ratio_without_hits(evidence):
    rule = {"metric": "inter_group_accuracy", "by": "item.group", "min_ratio": 0.8, "evidence": evidence}
    assert pair_night(A=0, B=0).result(**rule).outcome == "inconclusive"
    assert pair_night(A=0.5, B=0).result(**rule).outcome == "fail"


def test_missing_evidence_never_passes():
    result = replace(list_night(0.5), items=grouped_items("ab")).result(**GAP)
    assert result.outcome == "inconclusive" and "needs randomized pairs" in result.reason
    assert decide(Gate(rules=[GAP, ACCURACY, DROP]), Evidence()).outcome == "inconclusive"


def test_an_infinite_value_never_passes():
    night = list_night(0.5)
    night = replace(night, items={"a": {"popularity": 0.0}, "b": {"popularity": 0.5}}, history=night.truth)
    assert night.result(metric="popularity_lift", min=0, evidence="point").outcome == "inconclusive"


def test_exact_figures_have_no_interval():
    assert list_night(0.5).result(metric="gini", max=0).outcome == "pass"
    assert list_night(0.6).result(metric="gini", max=0.09).outcome == "fail"
    gate = Gate(rules=[{"metric": "epsilon", "max": 8}])
    stated = [Evidence.of_facts(CANDIDATE, facts) for facts in ({"epsilon": 8.0}, {"epsilon": 8.1}, {})]
    assert [decide(gate, evidence).outcome for evidence in stated] == ["pass", "fail", "inconclusive"]


def with_slots(share_of_a_first):
    orders = ["AB" if first else "BA" for first in hits(share_of_a_first)]
    slots = [{"user_id": "u0", "item_id": item, "position": n} for order in orders for n, item in enumerate(order, 2)]
    odd = [{"user_id": "u0", "item_id": "A", "position": position} for position in (None, 2_000_000_000)]
    return replace(FAIR, slots=slots + odd)


def test_a_broken_randomization_is_inconclusive():
    assert with_slots(0.51).result(**GAP).outcome == "pass"
    result = with_slots(0.65).result(**GAP)
    assert result.outcome == "inconclusive" and "slot depends on item.group" in result.reason


def test_observational_pairs_are_labelled():
    gate = Gate(rules=[GAP, {"metric": "ndcg@10", "min": 0}])
    results = decide(gate, FAIR.evidence(gate.measures), observational=True).results
    assert ["observational" in result.reason for result in results] == [True, False]
