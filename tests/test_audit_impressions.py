"""`audit` on logs of impressions as people have them, and on A/B tests."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from typer.testing import CliRunner

from fairrec.audit import audit
from fairrec.cli import app
from fairrec.decision import Decision
from fairrec_core.errors import InputError

ITEMS = pd.DataFrame({"item_id": [f"i{n}" for n in range(20)], "size": ["small", "large"] * 10})
FLOOR = {"metric": "exposure_share@10", "by": "item.size", "min": 0.3}
NO_DROP = {"metric": "click_rate", "against": "control", "max_drop": 0.06}


def make_log(users=300, rates=(0.3,)):
    """Each user has two requests of four items, on two days. The arms are a, b and so on."""
    rng = np.random.default_rng(0)
    user, request, place = np.indices((users, 2, 4)).reshape(3, -1)
    item = rng.permuted(np.tile(np.arange(20), (users, 1)), axis=1)[:, :8].ravel()
    clicked = rng.random(len(user)) < np.array(rates)[user % len(rates)]
    return pd.DataFrame(
        {
            "user_id": [f"u{n}" for n in user],
            "request_id": [f"r{n}" for n in 2 * user + request],
            "item_id": ITEMS.item_id.to_numpy()[item],
            "position": place + 1,
            "clicked": clicked,
            "engagement": np.where(clicked, rng.integers(1, 60, len(user)), np.nan),
            "time": pd.Timestamp("2026-03-01 12:00") + pd.to_timedelta(request * 86_400 + user, "s"),
            "variant": np.array(list("abcd"))[user % len(rates)],
        }
    )


LOG = make_log()


def figures(log, **arguments):
    rows = audit(impressions=log, **({"items": ITEMS, "by": "item.size"} | arguments)).metrics
    return {(row.metric, row.segment, row.level): (row.value, row.low, row.n, row.users) for row in rows}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(*(np.array([one[key] for key in found], float) for one in (found, expected)))


@pytest.fixture(scope="module")
def clean():
    return figures(LOG)


def test_the_figures_are_those_of_a_group_by(clean):
    small = LOG[LOG.item_id.isin(ITEMS.item_id[::2])]
    expected = {
        "click_rate": small.clicked.mean(),
        "equal_position_click_rate@10": small.groupby("position").clicked.mean().mean(),
        "mean_position": small.position.mean(),
        "engagement": small.engagement.fillna(0).mean(),
        "exposure_share@10": len(small) / len(LOG),
    }
    assert {name: clean[name, "small", None][0] for name in expected} == approx(expected)


def as_events(log):
    """A row for each view, and later ones for each click and purchase."""
    views = log.drop(columns=["clicked", "engagement"]).assign(event="view")
    clicks = log[log.clicked].drop(columns=["clicked", "position"]).assign(time=log.time + pd.Timedelta("5s"))
    searches = views.head(9).assign(event="search")
    return pd.concat([clicks.assign(event="click"), views, searches, clicks.head(50).assign(event="purchase")])


def as_requests(log):
    slots = log.assign(items=log[["item_id", "clicked", "engagement"]].to_dict("records"))
    return slots.groupby(["user_id", "request_id", "time"])["items"].agg(list).reset_index()


EVENTS = {
    "impressions.where": {"event": ["view", "click", "purchase"]},
    "clicked_when": {"event": ["click", "purchase"]},
}
FORMS = {
    "positions from 0": (lambda log: log.assign(position=log.position - 1), {}),
    "rows sent twice": (lambda log: pd.concat([log, log.head(100)]).sample(frac=1, random_state=0), {}),
    "another name for the flag": (lambda log: log.rename(columns={"clicked": "is_click"}), {}),
    "milliseconds": (lambda log: log.assign(time=log.time.astype("datetime64[ms]").astype("int64")), {}),
    "a table of events": (as_events, {"read": EVENTS}),
    "events without requests": (lambda log: as_events(log).drop(columns="request_id"), {"read": EVENTS}),
    "an outcome in each row": (
        lambda log: log.assign(clicked=None, event=np.where(log.clicked, "click", "skip")),
        {"read": {"clicked_when": {"event": "click"}}},
    ),
    "a list in each row": (
        as_requests,
        {
            "read": {"impressions.explode": "items"},
            "columns": {f"impressions.{name}": f"items.{name}" for name in ("item_id", "clicked", "engagement")},
        },
    ),
}


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("form", FORMS)
def test_a_log_in_another_form_gives_the_same_figures(form, suffix, clean, tmp_path, monkeypatch):
    monkeypatch.setattr("fairrec.io.readers.tables.PART_ROWS", 1000)
    reshape, arguments = FORMS[form]
    path = tmp_path / f"log.{suffix}"
    if suffix == "parquet":
        reshape(LOG).to_parquet(path, index=False)
    else:
        reshape(LOG).to_json(path, orient="records", lines=True, date_format="iso")
    assert_same(figures(path, **arguments), clean)


def test_an_outcome_in_each_row_is_not_joined_to_an_earlier_view_of_its_item():
    days = [LOG.assign(time=LOG.time + pd.Timedelta(days=2 * n), clicked=LOG.clicked & (n == 1)) for n in range(2)]
    log = pd.concat(days).drop(columns="request_id")
    assert_same(figures(log, read={"clicked_when": {"clicked": True}}), figures(log))


def test_a_rule_on_the_click_rate_of_item_groups_comes_with_their_positions():
    small_first = LOG.assign(position=np.where(LOG.item_id.isin(ITEMS.item_id[::2]), 1, 2))
    gate = {"rules": [{"metric": "click_rate", "by": "item.size", "max_gap": 0.2}]}
    notes = audit(impressions=small_first, items=ITEMS, gate=gate).notes
    assert any("position" in note and "large 2.000" in note and "small 1.000" in note for note in notes)


def test_attributes_can_be_columns_of_the_log():
    users = pd.DataFrame({"user_id": LOG.user_id.unique(), "device": ["phone", "desk", "tv"] * 100})
    log = LOG.merge(ITEMS).merge(users)
    log.loc[0, "device"] = "desk"
    asked = {"by": ["item.size", "user.device"], "metrics": "click_rate"}
    assert_same(figures(log, items=None, **asked), figures(LOG, users=users, **asked))
    with pytest.raises(InputError, match="groups that were never shown"):
        audit(impressions=log, gate={"rules": [FLOOR]})


@pytest.mark.parametrize(("dropped", "units"), [([], 300), (["user_id"], 600), (["user_id", "request_id"], 2400)])
def test_the_unit_is_the_user_or_else_the_request_or_else_the_row(dropped, units):
    decision = audit(impressions=LOG.drop(columns=dropped), items=ITEMS, gate={"rules": [FLOOR]})
    assert (decision.verdict.outcome, decision.verdict.results[0].decisive.users) == ("pass", units)
    assert any("too short" in warning for warning in decision.verdict.warnings) == bool(dropped)


def test_a_sorted_log_without_users_has_the_interval_of_its_rows():
    log = pd.DataFrame({"item_id": "a", "clicked": np.arange(20_000) < 6000})
    (row,) = audit(impressions=log, metrics="click_rate").metrics
    assert row.high - row.value == approx(1.645 * np.sqrt(0.3 * 0.7 / 20_000), rel=0.2)


def test_anonymous_visitors_are_not_one_user():
    log = LOG.assign(user_id=LOG.user_id.where(LOG.index >= 80, "NULL"))
    assert figures(log)["click_rate", None, None][3] == 290 + 20


def test_a_log_cannot_vouch_for_its_own_exposure():
    gate = {"rules": [{"metric": "exposure_ratio@10", "by": "item.size", "min": 0.5}]}
    log = make_log(2000)
    hiding = log[log.item_id.isin(ITEMS.item_id[1::2]) | (log.index % 7 == 0)]
    before = log.assign(user_id="earlier " + log.user_id)
    outcomes = [audit(impressions=hiding, items=ITEMS, truth=truth, gate=gate) for truth in (None, hiding, before)]
    assert [one.verdict.outcome for one in outcomes] == ["inconclusive", "inconclusive", "fail"]
    assert audit(impressions=log, items=ITEMS, truth=before, gate=gate).verdict.outcome == "pass"


def test_a_log_whose_clicks_are_lost_does_not_pass():
    gate = {"rules": [{"metric": "click_rate", "by": "item.size", "max_gap": 0.1}]}
    assert audit(impressions=LOG, items=ITEMS, gate=gate).verdict.outcome == "pass"
    mistyped = {"clicked_when": {"clicked": "ture"}}
    assert "0 in every row" in audit(impressions=LOG, items=ITEMS, gate=gate, read=mistyped).verdict.reasons[0]


def test_neither_a_log_of_clicks_nor_a_control_whose_clicks_are_lost_passes():
    gate = {"rules": [{"metric": "click_rate", "min": 0.1}]}
    assert "every row of the log is a click" in audit(impressions=LOG[LOG.clicked], gate=gate).verdict.reasons[0]
    lost = audit(impressions=make_log(rates=(0, 0.3)), arm="variant", control="a", gate={"rules": [NO_DROP]})
    assert "0 in every row of the control" in lost.verdict.reasons[0]


def test_a_group_without_positions_does_not_pass_as_if_it_were_on_top():
    is_small = LOG.item_id.isin(ITEMS.item_id[::2])
    verdict = audit(
        impressions=LOG.assign(position=LOG.position.mask(is_small)), items=ITEMS, gate={"rules": [FLOOR]}
    ).verdict
    assert verdict.outcome == "inconclusive" and "have no position" in verdict.reasons[0]
    assert (
        audit(impressions=LOG.drop(columns="position"), items=ITEMS, gate={"rules": [FLOOR]}).verdict.outcome == "pass"
    )


def test_ids_that_do_not_join_and_rules_that_need_a_model_do_not_pass():
    rules = [FLOOR, {"metric": "ndcg@10", "min": 0.1}, NO_DROP]
    respelled = LOG.assign(item_id=LOG.item_id.where(LOG.index % 3 > 0, LOG.item_id.str.upper()))
    results = audit(impressions=respelled, items=ITEMS, gate={"rules": rules}).verdict.results
    assert {result.outcome for result in results} == {"inconclusive"}
    assert ["Spell" in results[0].next_step, "No log" in results[1].next_step, "--arm" in results[2].next_step] == [
        1
    ] * 3


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"position": -1}, {}, "row 1: position is -1"),
        ({"position": 1.5}, {}, "whole number"),
        ({"clicked": "maybe"}, {}, "not true or false"),
        ({"time": "01/02/2026"}, {}, "row 1: time is '01/02/2026'"),
        ({"time": "2026-02-30"}, {}, "no time"),
        ({"item_id": "nan"}, {}, "item_id is empty"),
        ({}, {"arm": "variant"}, "the label of the `control`"),
        ({}, {"arm": "variant", "control": "a"}, "only the arm 'a'"),
        ({}, {"arm": "user_id", "control": "u1"}, "300 arms"),
        ({}, {"arm": "group", "control": "a"}, "no column 'group'"),
        ({}, {"recommendations": LOG}, "on their own"),
    ],
)
def test_bad_input_is_named(changes, arguments, message):
    with pytest.raises(InputError, match=message):
        audit(impressions=LOG.assign(**changes), **arguments)


def test_the_command_gives_each_treatment_a_decision_that_verifies(tmp_path):
    log = make_log(4500, rates=(0.3, 0.3, 0.15)).replace({"variant": {"c": "../<c>"}})
    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "rules.yaml").write_text(json.dumps({"gate": {"rules": [NO_DROP]}}))
    flags = ["--impressions", tmp_path / "log.csv", "--arm", "variant", "--control", "a", "-c", tmp_path / "rules.yaml"]
    run = CliRunner().invoke(app, ["audit", *map(str, flags), "--json", "--out", str(tmp_path / "out")])
    assert run.exit_code == 3
    treatments = json.loads(run.stdout)["treatments"]
    assert {arm: one["verdict"] for arm, one in treatments.items()} == {"../<c>": "fail", "b": "pass"}
    experiment = treatments["b"]["experiment"]
    assert (experiment["look"], experiment["sizes"]["b"]) == (2, 1500)
    assert 0 < experiment["users_needed"] < 4500
    change = next(one for one in experiment["differences"] if one["metric"] == "click_rate")
    rates = log.groupby("variant").clicked.mean()
    assert change["low"] < change["difference"] == approx(rates.b - rates.a)
    stored = [
        Decision.verify(folder) for folder in (tmp_path / "out", *sorted((tmp_path / "out/treatments").iterdir()))
    ]
    assert [(one.experiment.treatment, one.verdict.outcome) for one in stored[::2]] == [
        ("../<c>", "fail"),
        ("b", "pass"),
    ]
    page = (tmp_path / "out/report.html").read_text()
    assert "The experiment" in page and "<c>" not in page


def test_the_split_is_stated_on_the_command_line(tmp_path):
    make_log(3000, rates=(0.3,) * 3).replace({"variant": {"c": "a"}}).to_parquet(tmp_path / "log.parquet")
    (tmp_path / "rules.yaml").write_text(json.dumps({"gate": {"rules": [NO_DROP]}}))
    command = ["audit", "--impressions", str(tmp_path / "log.parquet"), "--arm", "variant", "--control", "a"]
    command += ["-c", str(tmp_path / "rules.yaml")]
    assert [CliRunner().invoke(app, command + more).exit_code for more in ([], ["--split", "a=2,b=1"])] == [4, 0]
