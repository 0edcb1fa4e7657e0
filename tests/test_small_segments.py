"""What leaves a decision about a user segment of under 10 users: nothing."""

import csv
import json
from dataclasses import replace

import pandas as pd
import pytest
from upath import UPath

from fairrec.cli.output import show
from fairrec.decision import Decision
from fairrec.report.comparison import write_comparison
from tests.decision_support import FLOOR, GAP, PLANS, RARE, audit_plans

EVERY_SEGMENT = {"metric": "recall@10", "by": "user.plan", "min": 0.1, "min_share": 0}


def values(decision):
    return {row.segment: row.value for row in decision.metrics}


def all_that_is_shown(decision, folder, capsys):
    decision.write(folder)
    write_comparison(UPath(folder), {"plain": decision})
    for as_json in (True, False):
        show(decision, as_json=as_json)
    files = [path.read_text("utf-8-sig") for path in folder.iterdir()]
    return "".join([*capsys.readouterr(), *files, repr(decision.verdict), repr(decision.metrics)])


def test_the_smallest_other_segment_goes_with_it(tmp_path, capsys):
    decision = audit_plans(rules=[FLOOR, GAP, EVERY_SEGMENT])
    assert values(decision) == {None: 432 / 723, "free": 0.75, "paid": 0.5}
    assert [result.outcome for result in decision.verdict.results] == ["pass", "fail", "inconclusive"]
    assert "example.com" not in all_that_is_shown(decision, tmp_path, capsys)
    sheet = list(csv.DictReader((tmp_path / "metrics.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["segment"], row["users"]) for row in sheet] == [("", "723"), ("free", "400"), ("paid", "200")]
    assert decision.verdict.results[1].reason.endswith("Too few users to be covered: 1 segment of under 10 users.")
    assert any("withheld or rounded for: trial." in note for note in decision.notes)


def test_nothing_that_is_stored_depends_on_how_the_withheld_users_share_their_hits(tmp_path):
    """But for the overall interval, whose error is a sum over all users."""
    stored = []
    for hits in (0, 3):
        decision = audit_plans(PLANS | {"trial": (120, 32 - hits), RARE: (3, hits)}, [GAP])
        overall, *segments = decision.metrics
        replace(decision, metrics=[replace(overall, low=None, high=None), *segments]).write(tmp_path / str(hits))
        stored.append(json.loads((tmp_path / str(hits) / "decision.json").read_text()))
    assert stored[0] == stored[1]  # with the checksums of all other files


def test_a_check_on_the_other_withheld_segment_is_judged_exactly_and_shown_rounded(tmp_path):
    decision = audit_plans(PLANS | {"trial": (120, 31)}, [GAP | {"max_gap": 0.5, "evidence": "point"}])
    (row,) = decision.rule_rows
    assert (row["outcome"], row["other_segment"], row["value"], row["high"]) == ("pass", "trial", 0.5, 0.6)
    assert "the gap is about 0.5" in row["reason"] and "0.258" not in row["reason"]
    assert "carries no promise" in row["reason"]
    decision.write(tmp_path)
    assert "Of the 6 checks, 4 keep no exact figures" in Decision.verify(tmp_path).verification


@pytest.mark.parametrize(
    ("hits", "rule", "outcome"),
    [
        (147, {"max_gap": 0.01, "evidence": "point"}, "fail"),  # 0.015 would be shown as 0
        (52, {"max_gap": 0.495, "evidence": "point"}, "pass"),  # 0.49 as 0.5
        (104, {"max_gap": 0.2, "evidence": "point"}, "fail"),  # 0.23 as the bound itself
        (116, {"max_gap": 0.25}, "pass"),  # one up to 0.24 would reach to 0.3
    ],
)
def test_a_rounded_check_never_contradicts_its_outcome(hits, rule, outcome):
    (row,) = audit_plans({"free": (400, 300), "paid": (200, hits), RARE: (1, 1)}, [GAP | rule]).rule_rows
    assert (row["outcome"], row["value"], row["low"], row["high"]) == (outcome, None, None, None)
    assert "the gap is withheld" in row["reason"] and "merge rare labels" in row["reason"]
    assert ("carries no promise" in row["reason"]) == ("evidence" in rule)


def test_a_rounded_drop_is_said_as_better_or_worse_and_keeps_its_coverage():
    plans = {"free": (400, 400), "paid": (200, 140), RARE: (1, 1)}
    users = pd.DataFrame({"user_id": [f"secret-{n}" for n in range(601)]})
    champion = {"recommendations": users.assign(item_id="a", rank=1)}
    rule = {"metric": "recall@10", "by": "user.plan", "against": "champion", "max_drop": 0.1}
    assert audit_plans(plans, [rule], champion=champion).verdict.reasons == [
        "The recall of the lists (recall@10) for users whose plan is paid is about 0.3 worse than that of the champion "
        "(likely 0.2 to 0.4 worse); it may be at most 0.1 worse. The exact figures were judged, but would give away a "
        "segment of under 10 users. Too few users to be covered: 1 segment of under 10 users."
    ]


def test_a_check_on_too_few_users_to_be_rounded_shows_no_figure():
    (row,) = audit_plans({"free": (500, 500), "paid": (50, 1), RARE: (2, 1)}, [GAP]).rule_rows
    assert (row["outcome"], row["value"], row["low"], row["high"]) == ("fail", None, None, None)
    assert "the gap is withheld" in row["reason"]


def test_small_segments_that_hide_each_other_cost_no_large_one():
    decision = audit_plans({"free": (400, 300), "paid": (200, 100), "a": (5, 1), "b": (5, 4)}, [GAP])
    assert values(decision) == {None: 405 / 610, "free": 0.75, "paid": 0.5}
    assert decision.rule_rows[0]["value"] == 0.25


def test_a_very_large_segment_is_rounded_and_none_goes():
    decision = audit_plans({"free": (12_345, 6_000), "paid": (200, 100), RARE: (3, 2)}, None)
    shown = [(row.segment, row.value, row.users) for row in decision.metrics]
    assert shown == [(None, 6102 / 12548, 12548), ("free", 0.486, 12300), ("paid", 0.5, 200)]


def test_slicing_by_address_lists_none(tmp_path, capsys):
    rules = [GAP, GAP | {"min_share": 0.5}, GAP | {"min_share": 0.1}]
    decision = audit_plans({f"u{n}@example.com": (1, n % 2) for n in range(40)} | {RARE: (8, 4)}, rules)
    assert values(decision) == {None: 0.5}
    assert "example.com" not in all_that_is_shown(decision, tmp_path, capsys)


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (GAP | {"segments": [RARE]}, f"has too few users for user.plan = {RARE}, and"),
        (
            GAP | {"max_gap": 0.9, "min_share": 0.2},
            "Too few users to be covered: trial and 1 segment of under 10 users.",
        ),
    ],
)
def test_a_label_is_named_if_the_rule_states_it_or_ten_users_share_it(rule, said):
    assert said in audit_plans(rules=[rule | {"max_gap": 0.9}]).verdict.results[0].reason
