"""Evidence that would let a bad model pass, and honest evidence that must keep its verdict."""

import json
from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pydantic import ValidationError

from fairrec import load_config
from fairrec.audit import audit
from fairrec.cli.output import show
from fairrec.decision import Decision
from fairrec.external.joins import vector_joins
from fairrec.external.statements import Statement
from fairrec.operations import adoption
from fairrec.pipeline.external.tables import asks_for_cold_lists
from fairrec.report.shown import Shown
from fairrec.warehouse import Warehouse
from fairrec_core.data import Catalogue, Users, Vocabulary
from fairrec_core.errors import InputError
from fairrec_core.evidence import CHAMPION
from fairrec_core.gate import Gate, Rule, decide
from fairrec_core.scoring import Model, VectorScorer
from tests.core.nights import Night, plain_items

USERS = [str(n) for n in range(1000, 1200)]
DROP = {"metric": "recall@2", "against": "champion", "max_drop": 0.02}


def ranked(items_of, users=USERS):
    rows = [(user, item, rank) for n, user in enumerate(users) for rank, item in enumerate(items_of(n), 1)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rank"])


def clicks(items_of, users=USERS):
    return ranked(items_of, users).drop(columns="rank")


def finding(share, users=USERS):
    """Lists in which this share of the users get the item 7, at rank 2."""
    return ranked(lambda n: ["1", "7" if n % 10 < 10 * share else "2"], users)


def catalogue(ids, **columns):
    return pd.DataFrame({"item_id": list(ids), **columns})


def users_with(**columns):
    return pd.DataFrame({"user_id": USERS, **columns})


TRUTH = clicks(lambda n: "7")
BETTER = finding(0.8)


def judged(rule, **given):
    return audit(**{"recommendations": finding(0.5), "truth": TRUTH} | given, gate={"rules": [rule]}, metrics=[])


def result(rule, **given):
    return judged(rule, **given).verdict.results[0]


def assert_doubted(found, cause):
    assert found.outcome == "inconclusive" and cause in found.reason, found.reason


def value(decision, metric, model="candidate"):
    return next((row.value for row in decision.metrics if (row.model, row.metric) == (model, metric)), None)


@pytest.mark.parametrize("role", ["champion", "baseline"])
@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        (BETTER[:40], "so 10% join in full"),
        (BETTER[BETTER["rank"] == 1], "so 0% join in full"),
        (BETTER.assign(rank=range(1, 401)), "ranks from 1 for each user"),
        (BETTER.assign(user_id="u" + BETTER["user_id"]), "so 0% join in full"),
        (BETTER.assign(item_id=BETTER["item_id"] + ".0"), "more would as numbers"),
        (BETTER.replace({"item_id": {"7": "007"}}), "more would as numbers"),
        (BETTER.replace({"item_id": {"7": "7e+00"}}), "more would as numbers"),
        (BETTER.replace({"item_id": {"7": "i7"}}), "so 20% join in full"),
        (BETTER.assign(item_id="9" + BETTER["item_id"]), "0% of the items"),
        (finding(0.5)[::-1], "hold the same rows"),
    ],
)
def test_a_damaged_reference_model_is_named(role, lists, cause):
    rule = DROP | {"against": role, "max_drop": 0.1}
    assert result(rule, **{role: {"recommendations": BETTER}}).outcome == "fail"
    found = result(rule, **{role: {"recommendations": lists}})
    assert_doubted(found, cause)
    assert f"the {role}'s recommendations frame" in found.reason


def test_a_few_missing_users_matter_only_where_they_could_overturn_the_pass():
    champion = {"recommendations": finding(0.5)[:-30]}
    assert_doubted(result(DROP, champion=champion), "join in full")
    assert result(DROP, recommendations=finding(0.9), champion=champion).outcome == "pass"


def test_a_reversed_rank_and_equal_scores_put_nothing_in_order():
    reversed_ = {"recommendations": BETTER.assign(score=BETTER["rank"])}
    assert_doubted(
        result(DROP | {"metric": "recall@1"}, recommendations=ranked(lambda n: "71"), champion=reversed_), "rise"
    )
    flat = {"recommendations": finding(0.1).drop(columns="rank").assign(score=0)}
    assert_doubted(result(DROP, champion=flat), "100% of the scores")
    pairs = pd.DataFrame({"user_id": USERS * 2, "clicked_item": [*"1" * 200, *"2" * 200], "clicked_score": 0})
    pairs = pairs.assign(other_item=pairs["clicked_item"][::-1].to_numpy(), other_score=0)
    rule = {"metric": "inter_group_accuracy", "by": "item.size", "max_gap": 0.1}
    assert_doubted(result(rule, pairs=pairs, items=catalogue("127", size=[*"SLL"])), "100% of the scores")


def test_a_weak_champion_and_a_small_test_set_get_their_verdict():
    never_clicked = {"recommendations": ranked(lambda n: "34")}
    decision = judged(DROP, champion=never_clicked, items=catalogue("12347"))
    assert decision.verdict.outcome == "pass" and "No blocking rule is a floor" in decision.verdict.warnings[0]
    assert result(DROP, champion={"recommendations": finding(0.1)}).outcome == "pass"
    assert (
        result(DROP, recommendations=finding(1), champion={"recommendations": finding(0.2)}, truth=TRUTH[:20]).outcome
        == "pass"
    )


def test_two_reference_models_from_one_faulty_export_do_not_vouch_for_each_other():
    def exported(lists):
        return {"recommendations": lists.assign(item_id="sku" + lists["item_id"])}

    assert_doubted(result(DROP, champion=exported(BETTER), baseline=exported(finding(0.1))), "0% of the items")


def test_the_baselines_file_is_not_the_champions_too():
    weak = {"recommendations": finding(0.1)}
    assert_doubted(result(DROP, champion=weak, baseline=weak), "give the baseline alone")
    assert result(DROP, baseline=weak).outcome == "pass"


def test_a_champions_ranks_that_ignore_its_scores_are_noticed_and_a_rerankers_are_not():
    def champion(scores_of):
        lists = ranked(lambda n: "3457")
        return {"recommendations": lists.assign(score=[score for n in range(200) for score in scores_of(n)])}

    rng = np.random.default_rng(0)
    assert_doubted(result(DROP, champion=champion(lambda n: rng.permutation(4))), "rank and score disagree")
    assert result(DROP, champion=champion(lambda n: [4, 1, 3, 2])).outcome == "pass"


def test_new_users_and_new_items_spoil_no_drop_that_they_cannot_overturn():
    old = USERS[:140]
    given = {"recommendations": finding(0.9, old), "champion": {"recommendations": finding(0.5, old)}}
    assert result(DROP, **given).outcome == result(DROP | {"max_drop": "2%"}, **given).outcome == "pass"
    grown = {"truth": clicks(lambda n: ["7" if n < 140 else f"9{n}"]), "items": catalogue("127")}
    better = {"recommendations": finding(0.9), "champion": {"recommendations": finding(0.5)}}
    assert result(DROP, **better, **grown).outcome == "pass"
    hidden = {"recommendations": finding(0.5, old), "champion": {"recommendations": finding(0.8, old)}}
    assert_doubted(result(DROP | {"max_drop": 0.28}, **hidden), "only 70% of the users")


def test_a_catalogue_that_was_cut_short_gives_no_coverage():
    rule = {"metric": "coverage", "min": 0.9}
    given = {"history": clicks(lambda n: [str(n % 5 + 1)])}
    assert result(rule, **given, items=catalogue("1234567")).outcome == "fail"
    assert_doubted(result(rule, **given, items=catalogue("12")), "only 75% of the slots")


@pytest.mark.parametrize("rule", [{"by": "item.size", "max_gap": 0.2}, {"against": "champion", "max_drop": 0.2}])
def test_levels_that_cancel_do_not_pass(rule):
    rows = [(user, *items, level) for user in USERS for items in ("12", "21") for level in (1, 9)]
    pairs = pd.DataFrame(rows, columns=["user_id", "clicked_item", "other_item", "engagement"]).assign(other_score=0.5)
    wins = (pairs["engagement"] == 1) ^ ((pairs["clicked_item"] == "1") & ("by" in rule))
    given = {"pairs": pairs.assign(clicked_score=1 * wins), "champion": {"pairs": pairs.assign(clicked_score=1 - wins)}}
    found = result({"metric": "pairwise_accuracy"} | rule, **given, items=catalogue("127", size=[*"SLL"]))
    assert_doubted(found, "at engagement level")


def test_a_floor_of_zero_is_no_floor():
    assert "No blocking rule guards accuracy" in judged({"metric": "recall@2", "min": 0}).verdict.warnings[0]


def test_the_join_rates_are_the_same_whichever_segment_lacks_the_lists():
    def decision(plans):
        rule = {"metric": "recall@2", "by": "user.plan", "min": 0.1, "max_unknown": 0.01}
        return judged(rule, recommendations=finding(1, USERS[3:]), users=users_with(plan=plans))

    plans = ["rare"] * 3 + ["free"] * 100 + ["paid"] * 97
    assert decision(plans).joins == decision(plans[::-1]).joins
    assert "rare" not in json.dumps(decision(plans).to_json())


def test_a_truth_or_a_history_that_joins_nothing_or_is_the_other():
    champion = {"recommendations": BETTER}
    assert_doubted(result(DROP, champion=champion, truth=clicks(lambda n: "9")), "no list in")
    strangers = TRUTH.assign(user_id=[user if n < 10 else f"x{user}" for n, user in enumerate(USERS)])
    assert_doubted(result(DROP | {"max_drop": 0.039}, champion=champion, truth=strangers), "only 5% of the users")
    lift = {"metric": "popularity_lift", "max": 0.5}
    assert_doubted(result(lift, history=clicks(lambda n: "9")), "0% of the items")
    floor = {"metric": "recall@2", "min": 0.1}
    assert_doubted(result(floor, history=TRUTH.assign(user_id="x" + TRUTH["user_id"])), "0% of the users")
    assert_doubted(result(floor, history=TRUTH.copy(), repeats=True), "100% of the clicks in")
    with_the_test_days = pd.concat([TRUTH, clicks(lambda n: "2")])
    for repeats in (True, False):
        assert_doubted(result(floor, history=with_the_test_days, repeats=repeats), "were not held out")
    assert_doubted(result(floor, recommendations=BETTER, truth=BETTER), "hold the same rows")


def test_two_lists_for_a_user_are_no_ties():
    floor = {"metric": "precision@2", "min": 0.1}
    both = pd.concat([finding(1), ranked(lambda n: "34")])
    assert_doubted(result(floor | {"metric": "precision@4"}, recommendations=both), "several items at one rank")
    tied = ranked(lambda n: "172").assign(rank=[1, 1, 3] * 200)
    assert result(floor, recommendations=tied).outcome == "pass"


def test_mdg_needs_marked_new_items_and_lists_that_rank_them():
    floor = {"metric": "mdg_all", "min": 0.1}
    assert_doubted(result(floor), "no column marks the new items")
    items = catalogue("12789", cold=[0, 0, 1, 1, 1], size=[*"SSSLL"])
    assert result(floor, items=items).outcome == "pass"
    gap = {"metric": "mdg_all", "by": "item.size", "max_gap": 0.5}
    given = {"recommendations": finding(0.1), "truth": clicks(lambda n: "78"), "items": items}
    assert_doubted(result(gap, **given), "ends before a new item")


def test_a_segment_is_covered_by_its_share_of_the_evidence():
    items = catalogue(map(str, range(1, 501)), brand=["own" if n in (1, 2, 7) else "other" for n in range(1, 501)])
    found = result({"metric": "exposure_share@2", "by": "item.brand", "max": 0.5}, items=items)
    assert (found.outcome, found.decisive.segment, found.decisive.value) == ("fail", "own", 1)


def test_evidence_in_uncovered_segments_counts_as_unknown():
    users = users_with(city=["big"] * 20 + [f"town {n}" for n in range(180)])
    lists = ranked(lambda n: "7" if n < 20 else "1")
    found = result({"metric": "recall@2", "by": "user.city", "min": 0.5}, recommendations=lists, users=users)
    assert_doubted(found, "90% of the evidence lies in segments")
    assert "town" not in found.reason


def test_max_unknown_holds_in_each_segment_and_counts_slots_without_a_category():
    users = users_with(group=["many"] * 170 + ["few"] * 30)
    given = {"users": users, "history": clicks(lambda n: "2"), "items": catalogue("127", categories="a")}
    rule = {"metric": "miscalibration", "by": "user.group", "max": 0.5}
    assert result(rule, **given).outcome == "pass"
    assert_doubted(result(rule, **given, recommendations=finding(0.5, USERS[:-15])), "for user.group = few")
    given["items"] = catalogue("127", categories=[None, "a", "a"])
    assert_doubted(result(rule, **given), "50% of the slots")


def test_a_group_without_lists_and_truth_is_noticed():
    rule = {"metric": "recall@2", "by": "user.gender", "max_gap": 0.5}
    users = users_with(gender=["m"] * 100 + ["f"] * 100)
    given = {"users": users, "recommendations": finding(1, USERS[:125]), "truth": TRUTH[:125]}
    assert_doubted(result(rule, **given), "far fewer users of user.gender = f")
    given["users"] = users_with(gender=["m", "f"] * 100)
    assert result(rule, **given).outcome == "pass"


@pytest.mark.parametrize(("heavy", "outcome"), [(20, "inconclusive"), (1, "pass")])
def test_the_cap_hides_one_bot_but_not_all_heavy_users(heavy, outcome):
    rows = [(user, str(item), 0, 3 if n < heavy else 0.5) for n, user in enumerate(USERS) for item in range(10)]
    rows += [(user, str(item), 0, 3) for user in USERS[:heavy] for item in range(10, 2000 // heavy)]
    rated = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "prediction"])
    found = result({"metric": "rmse", "max": 1.5}, predictions=rated)
    assert found.outcome == outcome and ("plain value" in found.reason) == (heavy > 1)


def test_labels_in_another_case_and_spellings_of_unknown():
    share = {"metric": "exposure_share@2", "by": "item.size", "max": 0.8}
    for label in ("Large", "large.", "\uff4carge"):
        assert_doubted(result(share, items=catalogue("127", size=[label, "large", "large"])), "differ only in case")
    rule = {"metric": "recall@2", "by": "user.region", "min": 0.1}
    for label in ("Unknown", "N/A"):
        assert_doubted(result(rule, users=users_with(region=["EU"] * 40 + [label] * 160)), "missing for 80%")
    assert result(rule, users=users_with(region=["EU"] * 40 + ["NA"] * 160)).outcome == "pass"


def test_a_few_blanks_fail_nothing_and_a_user_may_have_a_role():
    items = catalogue("1237", size=["S", "L", None, "L"])
    lists = ranked(lambda n: "13" if n < 10 else "17")
    rule = {"metric": "exposure_share@2", "by": "item.size", "min": 0.2}
    assert result(rule, items=items, recommendations=lists).outcome == "pass"
    users = users_with(role=[None] * 4 + ["buyer", "seller"] * 98)
    assert result({"metric": "recall@2", "by": "user.role", "min": 0.2}, users=users).outcome == "pass"


@pytest.mark.parametrize("filler", ["-1", "unlisted"])
def test_ids_outside_the_catalogue_improve_nothing_and_leave_the_other_model_alone(filler):
    given = {"items": catalogue(map(str, range(10))), "history": clicks(lambda n: "1" if n % 2 else "2")}
    given["champion"] = {"recommendations": ranked(lambda n: "2")}
    clean, padded = (audit(recommendations=ranked(lambda n, own=own: own), **given) for own in (["1"], ["1", filler]))
    assert value(padded, "coverage") == 0.1
    for model in ("candidate", "champion"):
        for metric in ("coverage", "gini", "popularity_lift"):
            assert value(padded, metric, model) == value(clean, metric, model) is not None


def test_coverage_has_no_value_without_a_catalogue():
    decision = audit(recommendations=BETTER)
    assert value(decision, "coverage") is None and "Not measured, for want of items: coverage, gini." in decision.notes


@pytest.mark.parametrize("bound", [{"max_gap": 5}, {"max_gap": True}, {"max": 80}, {"min": -1}, DROP | {"max_drop": 2}])
def test_a_bound_that_cannot_fail_is_refused(bound):
    with pytest.raises(ValidationError, match=r"cannot fail|and not true"):
        Rule(**{"metric": "recall@2", "by": "user.age"} | bound)


def test_a_drop_above_the_champions_value_promotes_no_model_that_is_clearly_worse():
    rule = DROP | {"max_drop": 0.85}
    assert_doubted(result(rule, champion={"recommendations": BETTER}), "cannot fail")
    assert result(rule, recommendations=finding(0.9), champion={"recommendations": BETTER}).outcome == "pass"


def test_every_thin_segment_that_a_rule_names_is_named():
    users = users_with(plan=["A"] * 197 + ["B", "secret", "hidden"])
    rule = {"metric": "recall@2", "by": "user.plan", "min": 0.1, "segments": [*"ABC"], "min_share": 0}
    reason = result(rule, users=users).reason
    assert "user.plan = B" in reason and "lacking for C and 2 more segments" in reason and "secret" not in reason


def test_no_headline_rests_on_under_ten_users():
    for users, headlines in ((9, []), (10, ["ndcg@10", "mdg_min10"])):
        decision = audit(recommendations=finding(1, USERS[:users]), truth=TRUTH[:users])
        assert Shown(decision.metrics).headline_metrics([]) == headlines


@pytest.mark.parametrize(("metric", "asked"), [("ndcg@10", False), ("cold_share@10", False), ("mdg_all", True)])
def test_a_team_is_asked_for_cold_lists_only_if_a_rule_reads_them(metric, asked):
    config = SimpleNamespace(gate=Gate(rules=[{"metric": metric, "min": 0.1}]))
    night = SimpleNamespace(config=config, dataset=SimpleNamespace(has=lambda part: True))
    assert asks_for_cold_lists(night) == asked


def test_join_rates_are_stored_and_ids_that_do_not_join_are_only_shown(tmp_path, capsys):
    lists = BETTER.assign(user_id=[f"secret{user}" if user < "1150" else user for user in BETTER["user_id"]])
    decision = judged(DROP, champion={"recommendations": lists})
    rate = {"model": CHAMPION, "what": "users with a positive who have a list", "joined": 50, "of": 200, "share": 0.25}
    assert rate in json.loads(json.dumps(decision.to_json()))["joins"]
    show(decision, as_json=False)
    shown = capsys.readouterr().out
    assert "'secret1000'" in shown and "50 of 200 (25%)" in shown
    decision.write(tmp_path)
    assert not any("secret" in path.read_text() for path in tmp_path.iterdir())
    assert "25.0%" in (tmp_path / "report.html").read_text()
    stored = Decision.verify(tmp_path)
    assert (stored.verdict.outcome, stored.joins, stored.unjoined) == ("inconclusive", decision.joins, ())


@pytest.mark.parametrize(
    ("users", "cause"),
    [
        (USERS, None),
        (USERS[:150], None),
        (USERS[:20], "join 10% of the users"),
        (["1000.0", *USERS[1:]], "same number"),
    ],
)
def test_a_night_doubts_a_champion_whose_vectors_do_not_join(users, cause):
    gate = Gate(rules=[DROP])
    night = Night(plain_items("17"), lists=dict.fromkeys(USERS, "7"), truth=dict.fromkeys(USERS, "7"))
    evidence = night.evidence(gate.measures)
    evidence |= replace(night, lists=dict.fromkeys(USERS, "1")).evidence(gate.measures, CHAMPION)
    vectors = (np.ones((size, 2), np.float32) for size in (len(users), 2))
    model = Model(VectorScorer.of(*vectors), Vocabulary(users), Vocabulary("17"))
    known = Users(pa.table({"user_id": USERS, "taste": ["G1"] * 200}))
    (found,) = decide(
        gate, evidence | vector_joins(CHAMPION, model, known, Catalogue(pa.table(catalogue("17"))))
    ).results
    assert (found.outcome == "pass") if cause is None else (found.outcome == "inconclusive" and cause in found.reason)


@pytest.mark.parametrize(("spelled", "cause"), [("{}.0", "same number"), ("u{}", "0% of its ids"), ("{}", None)])
def test_adopt_refuses_vectors_whose_ids_are_not_those_of_the_logs(tmp_path, spelled, cause):
    config = {"name": "feed", "sources": {"impressions": {"path": "log.csv"}}, "gate": {"rules": [DROP]}}
    (tmp_path / "fairrec.yaml").write_text(json.dumps(config | {"model": {"kind": "ease"}}))
    warehouse = Warehouse(tmp_path / "warehouse")
    warehouse.create()
    events = TRUTH.assign(clicked=True, day=date(2025, 3, 1))
    write_deltalake(warehouse.uri("events"), pa.table(events), partition_by="day")
    pd.DataFrame({"user_id": map(spelled.format, USERS), "vector": [[1.0]] * 200}).to_parquet(
        tmp_path / "users.parquet"
    )
    catalogue("17", vector=[[1.0], [2.0]]).to_parquet(tmp_path / "items.parquet")

    def adopt():
        statement = Statement(trained_through=date(2025, 3, 1))
        return adoption.adopt(load_config(tmp_path / "fairrec.yaml"), statement, "It is live.", vectors=str(tmp_path))

    if cause is None:
        assert adopt().seen.through == date(2025, 3, 1)
    else:
        with pytest.raises(InputError, match=rf"users\.parquet: .*{cause}"):
            adopt()


@pytest.mark.parametrize("champion", [BETTER, ranked(lambda n: "34")], ids=["better", "finds nothing"])
def test_a_relative_drop_is_stored_and_recomputed(tmp_path, champion):
    decision = judged(DROP | {"max_drop": "2%"}, champion={"recommendations": champion}, items=catalogue("12347"))
    decision.write(tmp_path)
    stored = Decision.verify(tmp_path)
    assert (stored.verdict, stored.gate.digest) == (decision.verdict, decision.gate.digest)
    assert "was recomputed" in stored.verification
    assert "at most 2% worse" in (tmp_path / "report.html").read_text()
