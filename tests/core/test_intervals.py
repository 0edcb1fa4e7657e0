import numpy as np
from pytest import approx, raises

from fairrec_core.evaluation import EvalSpec
from fairrec_core.evidence import BUCKETS, Evidence, Measure, metric_rows
from fairrec_core.evidence.arrow import from_table, to_table
from tests.core.nights import Night, grouped_items, pairs_of, plain_items


def worked_gap():
    night = Night(grouped_items("AB"), pairs=pairs_of([3, 2, 4, 3], 4, "A", "B") + pairs_of([2, 2, 3, 1], 4, "B", "A"))
    assert len(set(night.observations().users.ids.hashes % BUCKETS)) == 4
    a, b = (night.read("inter_group_accuracy", "item.group", group).estimate for group in "AB")
    return a - b


def test_the_worked_interval_of_a_gap():
    gap = worked_gap()
    assert (gap.value, gap.upper.error, gap.df) == approx((0.25, 0.117851, 3), abs=1e-6)
    assert (gap.upper.pull, gap.lower.pull) == approx((0.225, 0.375))
    assert gap.interval(0.95) == approx((-0.591418, 0.832136), abs=1e-6)


def test_the_users_needed_follow_the_formula():
    spread = (2.353363 + 0.84) * 0.117851
    assert worked_gap().growth_to_settle(0.35, 0.95) == approx((spread**2 + 2 * 0.225 * 0.1) / 0.1**2, rel=1e-5)
    assert worked_gap().growth_to_settle(0.15, 0.95) == approx((spread**2 + 2 * 0.375 * 0.1) / 0.1**2, rel=1e-5)


def test_a_bot_weighs_no_more_than_ten_rows():
    pairs = pairs_of([10] * 9, 10, "a", "b") + pairs_of([0], 910, "a", "b", prefix="bot")
    reading = Night(plain_items("ab"), pairs=pairs).read("pairwise_accuracy")
    assert (reading.estimate.value, reading.raw, reading.n, reading.users) == approx((0.9, 0.09, 1000, 10))


def test_users_who_all_agree_still_leave_room_for_one_who_does_not():
    estimate = Night(plain_items("ab"), pairs=pairs_of([1] * 29, 1, "a", "b")).read("pairwise_accuracy").estimate
    assert estimate.interval(0.95) == approx((1 - 3 / 30, 1))


def test_an_unbounded_metric_takes_its_worst_user_from_the_observed_range():
    errors = [1] * 18 + [3]
    rated = [{"user_id": f"u{n}", "item_id": "a", "rating": 0, "prediction": e} for n, e in enumerate(errors)]
    estimate = Night(plain_items("a"), predictions=rated).read("rmse").estimate
    assert (estimate.upper.with_worst_user**2, estimate.lower.with_worst_user**2) == approx((36 / 20, 28 / 20))


def equal_items(unliked=0):
    """Each of 40 items is first for half of the users who like it, so every true MDG is 0.5."""
    rng, items = np.random.default_rng(0), [f"i{n}" for n in range(40 + unliked)]
    truth = {f"u{n}": [items[n % 40]] for n in range(1200)}
    return Night(plain_items(items), lists={u: liked * rng.integers(2) for u, liked in truth.items()}, truth=truth)


def test_tails_read_too_extreme_and_their_intervals_still_hold_the_truth():
    lowest, highest = (equal_items().read(name).estimate for name in ("mdg_min10", "mdg_max10"))
    assert lowest.value < 0.4 and highest.value > 0.6
    for estimate in (lowest, highest):
        low, high = estimate.interval(0.95)
        assert low < min(estimate.value, 0.5) and max(estimate.value, 0.5) < high


def test_an_item_that_nobody_liked_counts_as_zero_in_a_tails_lower_limit():
    judged, with_unliked = (equal_items(unliked).read("mdg_min10").estimate for unliked in (0, 5))
    assert with_unliked.value == judged.value
    assert with_unliked.interval(0.95)[0] == 0 < judged.interval(0.95)[0]


def test_an_mdg_interval_stops_at_zero_and_its_reach_and_a_drop_do_not():
    truth = {f"u{n}": ["a"] for n in range(50)}
    night, measures = Night(plain_items("ab"), lists={"u0": ["a"]}, truth=truth), [Measure("mdg_all")]
    uncut = night.read("mdg_all").estimate.uncut_interval(0.95)
    (row,) = metric_rows(night.evidence(measures), measures)
    result = night.result(metric="mdg_all", min=0.01)
    assert uncut[0] < 0 and (row.low, row.high) == (result.decisive.low, result.decisive.high) == (0, uncut[1])
    assert (result.outcome, result.decisive.reach) == ("inconclusive", approx(0.02 - uncut[0]))
    assert night.result({"champion": night}, metric="mdg_all", against="champion", max_drop=0).decisive.low < 0


def test_facts_and_empty_evidence_survive_the_table():
    for evidence in (Evidence(), Evidence.of_facts("candidate", {"epsilon": 3.5})):
        assert from_table(to_table(evidence)) == evidence


def test_evidence_refuses_to_merge_equal_keys():
    night = Night(plain_items("a"), lists={"u": ["a"]}, truth={"u": ["a"]})
    whole = night.evidence([Measure("mdg_all")])
    for part in (Evidence(cells=whole.cells), Evidence(items=whole.items), Evidence(facts=whole.facts)):
        with raises(ValueError, match="both sides hold evidence"):
            whole | part
    assert (whole | night.evidence([Measure("mdg_all")], "champion")).models == ["candidate", "champion"]


def test_the_spec_survives_the_table_and_older_sums_have_none():
    spec = EvalSpec(k=3, mdg_k=7, tie_credit=0, repeats=True)
    assert EvalSpec.stored_in(from_table(to_table(spec.as_evidence()))) == spec
    assert EvalSpec.stored_in(Evidence.of_facts("candidate", {"epsilon": 3.5})) is None
