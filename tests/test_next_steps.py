"""What a verdict says to do next, and how it words the newer kinds of rule."""

import html
import json
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner
from upath import UPath

from fairrec.audit import audit
from fairrec.cli import app, main
from fairrec.config import Config
from fairrec.decision import Decision
from fairrec.io.files import write_json
from fairrec.pipeline.context import StepResult
from fairrec.pipeline.next_steps import remedy_for
from fairrec.pipeline.outputs import TrainOutput
from fairrec.report.page import render_html
from fairrec.report.wording import headline
from fairrec_core.errors import NotYetError
from fairrec_core.gate import Gate, Rule, Verdict
from fairrec_core.gate.next_steps import Circumstances, with_next_steps
from fairrec_core.repair import Obstacle
from tests.decision_support import FLOOR, GAP, RARE, audit_plans
from tests.operations_support import CONFIG

USERS = 400
RATIO = {"metric": "exposure_ratio@2", "by": "item.size", "min": 0.8}
ITEMS = pd.DataFrame({"item_id": list("abcd"), "size": ["large", "large", "small", "small"]})


def tables(depth=4):
    """Half of the clicks are on small items, and a list of two has one for every fifth user."""
    users = np.arange(USERS)
    orders = ["acbd" if user % 5 == 0 else "abcd" for user in users]
    rows = [(user, item, 4.0 - rank) for user in users for rank, item in enumerate(orders[user][:depth])]
    truth = pd.DataFrame({"user_id": users, "item_id": ["a", "c"] * (USERS // 2)})
    return {
        "recommendations": pd.DataFrame(rows, columns=["user_id", "item_id", "score"]),
        "truth": truth,
        "items": ITEMS,
    }


def judged(*rules, **changes):
    return audit(**tables() | changes, gate={"rules": list(rules)}, k=2, metrics=[]).verdict.results


def test_an_exposure_ratio_is_said_with_both_shares_after_the_rules_name_and_owner():
    (result,) = judged(RATIO | {"name": "small creators", "owner": "ranking team"})
    assert result.reason.startswith(
        "small creators (owner: ranking team): Items whose size is small get 7.74% of the exposure and have 50% of "
        "the clicks, so their exposure_ratio@2 is 0.155 (likely "
    )
    assert result.reason.endswith("; it must be at least 0.8.")


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (RATIO | {"relative_to": "catalogue"}, "have 50% of the catalogue, so"),
        (RATIO | {"relative_to": {"small": 0.2, "large": 0.8}}, "and are owed 20%, so"),
        ({"metric": "exposure_share@2", "by": "item.size", "min": {"small": 0.3, "large": 0.1}}, "at least 0.3."),
        (
            {"metric": "exposure_share@2", "by": "item.size", "against": "champion", "max_gap_growth": -0.1},
            "large and small (items by size) is 0.800, which is the same as the champion's largest gap of 0.800",
        ),
        ({"metric": "exposure_share@2", "by": "item.size", "min_ratio": 0.5}, "is 11.1% of the 0.900 for large"),
    ],
)
def test_each_kind_of_rule_is_worded_and_drawn(rule, said):
    given = tables()
    decision = audit(**given, champion={"recommendations": given["recommendations"]}, gate={"rules": [rule]}, k=2)
    (result,) = decision.verdict.results
    page = html.unescape(render_html(decision))
    assert said in result.reason and result.reason in page and "Each group, before and after" in page
    assert page.count("allowed: at") == (2 if isinstance(rule.get("min"), dict) else 1)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """An audit of files with awkward names, that fails."""
    monkeypatch.chdir(tmp_path)
    words = ["audit"]
    for kind, table in tables().items():
        table.rename(columns={"item_id": "sku id"}).to_csv(f"Ann's $HOME {kind}.csv", index=False, sep=";")
        words += [f"--{kind}", f"Ann's $HOME {kind}.csv"]
    (tmp_path / "my rules.yaml").write_text(yaml.safe_dump({"gate": {"rules": [RATIO]}}))
    words += ["-c", "my rules.yaml", "--column", "item_id=sku id", "--read", "delimiter=;"]
    return [*words, "--read", 'truth.where={"sku id": ["a", "c"]}', "--k", "2"]


def test_the_repair_command_is_whole_in_the_terminal_the_json_and_the_page(command, tmp_path):
    shown = CliRunner().invoke(app, [*command, "--out", "judged"])
    pasted = shown.stdout.splitlines()[-1]
    words = shlex.split(pasted)
    assert (shown.exit_code, words[:2], words[-2:]) == (3, ["fairrec", "repair"], ["--out", "repaired"])
    assert set(zip(words[2:-2:2], words[3:-2:2], strict=True)) == set(zip(command[1::2], command[2::2], strict=True))
    (rule,) = json.loads(CliRunner().invoke(app, ["verify", "judged", "--json"]).stdout)["rules"]
    assert rule["next_step"].endswith(f"\n{pasted}")
    assert f"<pre>{pasted}</pre>" in html.unescape((tmp_path / "judged/report.html").read_text())
    assert f"      {pasted}\n" in (tmp_path / "judged/summary.md").read_text()


def test_the_command_repeats_no_user_id():
    given = {kind: table.replace({"user_id": {0: 987654}}) for kind, table in tables().items()}
    (result,) = judged(RATIO, **given, read={"truth.where": {"user_id": [987654, *range(1, USERS)]}})
    assert "USER_IDS" in result.next_step and "987654" not in result.next_step


def test_lists_without_more_candidates_are_not_offered_for_repair():
    (result,) = judged(RATIO, **tables(depth=2))
    assert "--recommendations CANDIDATES.parquet" in result.next_step and "--truth TRUTH.parquet" in result.next_step


def test_a_gap_between_users_is_not_sent_to_repair_and_a_pass_has_no_step():
    floor, gap = audit_plans({"free": (400, 300), "paid": (200, 100)}).verdict.results
    assert floor.next_step is None and gap.next_step.startswith("Gaps between groups of users mostly have no repair")


@pytest.mark.parametrize(
    ("rule", "changes", "said"),
    [
        (RATIO, {"truth": None}, "Give --truth, and audit again."),
        ({"metric": "recall@2", "against": "champion", "max_drop": 0.1}, {}, "Give --champion-recommendations, and"),
        ({"metric": "miscalibration", "max": 0.1}, {}, "Give --history and --items with a column `categories`"),
        (RATIO, {"items": ITEMS.assign(size=["large", None, "small", None])}, "Fill in item.size"),
        (RATIO | {"min": {"smal": 0.8}}, {}, "Spell the label in the rule as item.size has it."),
        (
            {"metric": "recall@2", "max": 0.5},
            {"truth": tables()["truth"].assign(user_id=lambda rows: rows.user_id + USERS)},
            "Fix the evidence first. Spell the ids alike in all inputs.",
        ),
        ({"metric": "recall@2", "by": "item.size", "segments": ["tiny"], "min": 0.1}, {}, "Find out why there is"),
        ({"metric": "recall@2", "min": 0.9}, {}, "No repair after the model makes it more accurate."),
        ({"metric": "recall@2", "min": 0.62}, {}, "The value is outside its bound, so about"),
        ({"metric": "recall@2", "min": 0.5999}, {}, "Even 100 times as many users would not settle it."),
    ],
)
def test_the_step_fits_what_is_in_the_way(rule, changes, said):
    (result,) = judged(rule, **changes)
    assert result.next_step.startswith(said), result.reason


def test_too_few_users_read_as_waiting_and_become_days():
    decision = audit(**tables(), gate={"rules": [{"metric": "recall@2", "min": 0.58}]}, k=2, metrics=[])
    assert decision.verdict.exit_code == 4 and headline(decision.verdict).sentence.startswith("Waiting for data")
    (result,) = with_next_steps(decision.verdict, decision.gate, "experiment", Circumstances(days=2)).results
    days = int(np.ceil(2 * result.decisive.more_users / USERS))
    assert result.next_step.endswith(f"At this rate that takes at least {days} more days.")


@pytest.mark.parametrize(("rule", "changes"), [({"metric": "recall@2", "min": 0.62}, {}), (RATIO, {"truth": None})])
def test_a_value_outside_its_bound_and_missing_files_do_not_read_as_waiting(rule, changes):
    verdict = Verdict(None, judged(rule, **changes)).with_outcome()
    assert verdict.exit_code == 4 and "Waiting" not in headline(verdict).sentence


def test_a_step_tells_no_withheld_figure():
    _, gap = audit_plans({"free": (400, 300), "paid": (200, 140), RARE: (1, 1)}, [FLOOR, GAP]).verdict.results
    assert gap.outcome == "inconclusive" and not any(map(str.isdigit, gap.next_step))


def test_a_champion_that_breaks_a_rule_is_not_called_blocked():
    verdict = with_next_steps(Verdict(None, judged(RATIO)), Gate(rules=[RATIO]), "champion", Circumstances())
    said = headline(verdict.with_outcome(), "champion").sentence
    assert said == "The champion breaks the blocking rule. It is the model that is being served."
    assert "`fairrec rollback`" in verdict.results[0].next_step


def test_a_repair_that_failed_gives_its_own_reason():
    gate = Gate(rules=[RATIO])
    circumstances = Circumstances(repaired=True, dead_ends={gate.rules[0].label: "The fault is in retrieval."})
    (result,) = with_next_steps(Verdict(None, judged(RATIO)), gate, "model", circumstances).results
    assert result.next_step == "The fault is in retrieval."


PAIRWISE = {"metric": "inter_group_accuracy", "by": "item.size", "max_gap": 0.05}
SOURCES = CONFIG["sources"] | {"items": {"path": "items.csv", "attributes": ["size"]}}


@pytest.mark.parametrize(
    ("rule", "sections", "added"),
    [
        (PAIRWISE, {}, {"kind": "offset", "by": "item.size"}),
        (
            PAIRWISE,
            {"model": "bpr", "remedies": [{"kind": "offset", "by": "item.size"}]},
            {"kind": "pairwise", "by": "item.size"},
        ),
        (RATIO, {"gate": {"rules": [RATIO]}}, {"kind": "offset", "by": "item.size"}),
        (
            RATIO | {"relative_to": {"a: b": 0.5, "no": 0.5}},
            {"gate": {"rules": [PAIRWISE]}},
            {"kind": "offset", "by": "item.size", "relative_to": {"a: b": 0.5, "no": 0.5}, "k": 2},
        ),
        ({"metric": "popularity_lift", "max": 1}, {}, {"kind": "calibration", "over": "popularity"}),
        ({"metric": "mdg_min10", "min": 0.1}, {"model": "auto"}, {"kind": "floor"}),
    ],
)
def test_a_nights_remedy_can_be_pasted_into_its_config(rule, sections, added):
    config = Config(**CONFIG | {"sources": SOURCES} | sections)
    pasted = yaml.safe_load(remedy_for(config, Rule(**rule)).partition("\n")[2])
    assert pasted == ([added] if config.remedies else {"remedies": [added]})
    assert config.with_changes(remedies=[*sections.get("remedies", []), added]).remedies[-1].kind == added["kind"]


def test_a_remedy_that_is_listed_already_is_not_offered_again():
    rule = Rule(metric="popularity_lift", max=1)
    remedy = {"kind": "calibration", "over": "popularity"}
    assert "`strength: auto`" in remedy_for(Config(**CONFIG, remedies=[remedy | {"strength": 0.1}]), rule)
    assert "raise `tuning.trials`" in remedy_for(Config(**CONFIG, remedies=[remedy]), rule)


@pytest.mark.parametrize(
    ("remedies", "said"),
    [([], "\nfairrec repair --recommendations"), (["floor"], "\nremedies: [policy]"), (["policy"], "`tuning.margin`")],
)
def test_an_external_model_is_sent_to_a_policy(remedies, said):
    config = Config(**CONFIG | {"sources": SOURCES, "model": "scores", "remedies": remedies})
    assert said in remedy_for(config, Rule(**RATIO))
    assert remedy_for(config, Rule(metric="recall@10", by="user.taste", max_gap=0.1)) is None


def test_what_kept_a_nights_policy_from_a_rule_reaches_the_gate(tmp_path):
    obstacle = Obstacle("r", "retrieval", "It is retrieval.", np.float64(0.5), shares={"lists": np.float64(0.1)})
    facts = TrainOutput(models={}, refused={}, without_cold_lists=[], trials=[])
    write_json(UPath(tmp_path) / "train.json", StepResult(facts=facts.model_copy(update={"obstacles": [obstacle]})))
    assert TrainOutput.of(StepResult.at(UPath(tmp_path) / "train.json").facts).obstacles == [obstacle]


def test_a_decision_keeps_its_steps_and_one_without_them_is_drawn(tmp_path):
    decision = audit_plans()
    decision.write(tmp_path)
    assert Decision.verify(tmp_path).verdict.results == decision.verdict.results
    older = replace(decision.verdict, results=tuple(replace(one, next_step=None) for one in decision.verdict.results))
    assert "Next step" in render_html(decision) and "Next step" not in render_html(replace(decision, verdict=older))


def test_data_that_has_not_come_yet_is_no_error_and_keeps_its_exit_code(monkeypatch, capsys):
    def wait(**_):
        raise NotYetError("no file matches logs/2025-03-05 yet.")

    monkeypatch.setattr("fairrec.cli.app", wait)
    with pytest.raises(SystemExit) as ended:
        main()
    assert (ended.value.code, capsys.readouterr().err) == (
        2,
        "Waiting for data: no file matches logs/2025-03-05 yet.\n",
    )


@pytest.mark.parametrize(
    ("rule", "wanted"),
    [
        ({"metric": "creator_gini", "max": 0.5}, "Give --items with a column `creator_id`"),
        ({"metric": "graded_ndcg@2", "min": 0.1}, "Give --truth with a column `gain`"),
        ({"metric": "equal_activity_ndcg@2", "min": 0.1}, "Give --history"),
        ({"metric": "recall@2", "max": 0.9, "owner": "J. Smith"}, "Fix the evidence first. Spell the ids alike"),
    ],
)
def test_the_step_names_what_a_metric_lacks_whoever_owns_the_rule(rule, wanted):
    (result,) = judged(rule, recommendations=tables()["recommendations"][: 2 * USERS])
    assert result.next_step.startswith(wanted)


def test_a_growth_over_too_many_groups_is_told_to_merge_them():
    rule = {"metric": "recall@2", "by": "user.town", "against": "champion", "max_gap_growth": 0.1, "min_share": 0}
    users = pd.DataFrame({"user_id": np.arange(USERS), "town": np.arange(USERS) % 101})
    (result,) = judged(rule, users=users, champion={"recommendations": tables(3)["recommendations"]})
    assert result.next_step == "Merge the small groups of user.town, or raise min_share."


def test_creators_that_cannot_be_read_stop_only_their_own_rule():
    rules = (RATIO, {"metric": "creator_gini", "max": 0.5})
    results = judged(*rules, items=ITEMS.assign(creator_id=[b"\xff"] * len(ITEMS)))
    assert [result.outcome for result in results] == ["fail", "inconclusive"]
    assert "creator_id" in results[1].next_step
