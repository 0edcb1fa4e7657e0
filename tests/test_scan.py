"""`scan` on files and frames in which it is known who is badly served."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pytest
from typer.testing import CliRunner

import fairrec
from benchmarks.scan_data import ITEMS, PLANTED, simulate
from fairrec import InputError
from fairrec.audit import audit
from fairrec.cli import app


@pytest.fixture(scope="module")
def planted():
    return simulate(0, 12_000, 6, planted=0.1).tables


@pytest.fixture(scope="module")
def fair():
    return simulate(0, 4000, 4, item_attributes=2).tables


def with_columns(tables, kind, **columns):
    return tables | {kind: pa.table(dict(zip(tables[kind].column_names, tables[kind].columns, strict=True)) | columns)}


def hiding(tables, users=None, items=None):
    """The lists of the `users` lose the `items`. Both are masks."""
    lists = tables["recommendations"]
    lost = np.ones(len(lists), bool)
    for mask, column in ((users, "user_id"), (items, "item_id")):
        lost &= True if mask is None else mask[lists[column].to_numpy()]
    return tables | {"recommendations": lists.filter(~lost)}


def named(found, metric="recall@10"):
    return [finding.where for finding in found.findings if finding.metric == metric]


def assert_audit_agrees(tables, finding):
    decision = audit(**tables, by=[finding.by.attributes], metrics=finding.metric)
    (row,) = (row for row in decision.metrics if (row.attribute, row.segment) == (finding.by.name, finding.segment))
    assert (finding.value, finding.users) == (pytest.approx(row.value), row.users)
    assert finding.low <= finding.value - finding.rest <= finding.high


def test_a_planted_crossing_comes_first_with_the_value_of_an_audit(planted):
    first = fairrec.scan(**planted).findings[0]
    assert (first.metric, first.where) == ("recall@10", PLANTED)
    assert first.low < -0.18 < first.high < 0
    assert_audit_agrees(planted, first)


def test_a_fair_model_has_no_finding_and_the_scan_says_how_far_it_looked(fair):
    found = fairrec.scan(**fair)
    assert not found.findings
    assert [one.metric for one in found.searched] == ["recall@10", "exposure_ratio@10"]
    assert found.searched[0].groups > 500
    assert 0.05 < found.searched[0].detectable < 0.15


def test_a_crossing_that_its_groups_explain_is_not_reported():
    found = fairrec.scan(**simulate(0, 40_000, 3, parents=0.4).tables)
    assert sorted(named(found), key=str) == [{"user.a0": "v0"}, {"user.a1": "v0"}]


def test_groups_of_items_are_found_in_bands_and_in_lists(fair):
    price = np.arange(ITEMS) / 7
    genres = [["all", "rare"] if item % 5 == 0 else ["all", f"g{item % 3}"] for item in range(ITEMS)]
    tables = with_columns(fair, "items", price=price, genres=genres)
    tables = hiding(tables, items=(price < price[ITEMS // 4]) | (np.arange(ITEMS) % 5 == 0))
    found = fairrec.scan(**tables)
    for metric in ("recall@10", "exposure_ratio@10"):
        assert {"item.price:q4": "Q1"} in named(found, metric)
        assert {"item.genres": "rare"} in named(found, metric)
    assert next(one for one in found.findings if one.ranges).ranges == {"item.price:q4": (0, 35.57)}
    for finding in found.findings:
        assert_audit_agrees(tables, finding)


@pytest.mark.parametrize("of_users", [True, False])
def test_items_are_crossed_with_users_and_with_items(of_users):
    tables = simulate(0, 12_000, 4, item_attributes=4).tables
    first = tables["items"]["b2"].to_numpy() == "v0"
    second = tables["users" if of_users else "items"]["a2" if of_users else "b3"].to_numpy() == "v1"
    tables = hiding(tables, second, first) if of_users else hiding(tables, items=first & second)
    found = fairrec.scan(**tables)
    assert found.findings[0].where == {"item.b2": "v0", "user.a2" if of_users else "item.b3": "v1"}
    assert_audit_agrees(tables, found.findings[0])


def test_a_metric_of_which_less_is_better_finds_the_high_group(fair):
    rng = np.random.default_rng(0)
    rated = fair["truth"]
    noise = np.where(fair["users"]["a2"].to_numpy()[rated["user_id"].to_numpy()] == "v1", 2, 1)
    rated = rated.append_column("rating", pa.array(np.full(len(rated), 3)))
    rated = rated.append_column("prediction", pa.array(3 + noise * rng.normal(size=len(rated))))
    (finding,) = fairrec.scan(predictions=rated, users=fair["users"], items=fair["items"]).findings
    assert (finding.metric, finding.where) == ("rmse", {"user.a2": "v1"})
    assert 0 < finding.low < 1 < finding.high


def test_a_log_shows_who_clicks_less_and_what_is_shown_less_than_it_is_clicked(fair):
    rng = np.random.default_rng(0)
    user = np.arange(4000).repeat(20)
    item = rng.integers(ITEMS, size=len(user))
    chance = np.where(fair["users"]["a2"].to_numpy()[user] == "v1", 0.1, 0.2)
    chance *= np.where(fair["items"]["b0"].to_numpy()[item] == "v3", 2, 1)
    log = {"user_id": user, "item_id": item, "position": np.arange(len(user)) % 10 + 1}
    log["clicked"] = rng.random(len(user)) < chance
    tables = {"impressions": pa.table(log), "users": fair["users"], "items": fair["items"]}
    found = fairrec.scan(**tables)
    assert {"user.a2": "v1"} in named(found, "click_rate")
    assert named(found, "exposure_ratio@10") == [{"item.b0": "v3"}]
    for finding in found.findings[:2]:
        assert_audit_agrees(tables, finding)
    assert {"user.a2": "v1"} in named(
        fairrec.scan(**tables, metrics="equal_position_click_rate@3"), "equal_position_click_rate@3"
    )


def test_ids_and_small_groups_are_never_named_but_a_large_one_among_many_is(fair):
    user = np.arange(4000)
    city = np.where(user < 400, "Oslo", np.where(user < 409, "Tiny", (user % 3000).astype(str)))
    tables = with_columns(fair, "users", email=[f"{one}@example.org" for one in user], city=city, account_id=user)
    found = fairrec.scan(**hiding(tables, users=user < 409), metrics="recall")
    assert named(found) == [{"user.city": "Oslo"}]
    assert "Left out, as most values occur only once, like ids: user.account_id, user.email." in found.notes
    assert "Tiny" not in json.dumps(found.to_json())


def test_the_order_of_the_rows_changes_nothing(planted):
    shuffled = {kind: table.take(np.random.default_rng(0).permutation(len(table))) for kind, table in planted.items()}
    assert fairrec.scan(**shuffled).findings == fairrec.scan(**planted).findings


def test_by_limits_the_search(planted):
    found = fairrec.scan(**planted, by=["user.a0", "user.a3"])
    assert found.attributes == ["user.a0", "user.a3"]
    assert PLANTED not in named(found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metrics": "gini"}, "gini cannot be scanned"),
        ({"metrics": "exposure_share"}, "Scan exposure_ratio@10"),
        ({"metrics": "recal@10"}, "unknown metric"),
        ({"metrics": "rmse"}, "rmse cannot be scanned without predictions"),
        ({"truth": None}, "Give the held-out clicks as `truth`"),
        ({"recommendations": None}, "there is nothing to scan"),
        ({"by": "user.town"}, "town"),
    ],
)
def test_bad_input_is_refused(fair, changes, message):
    with pytest.raises(InputError, match=message):
        fairrec.scan(**fair | changes)


def test_a_handful_of_users_gives_no_finding_and_no_error():
    clicks = pa.table({"user_id": ["u"], "item_id": ["a"], "rank": [1]})
    found = fairrec.scan(recommendations=clicks, truth=clicks)
    assert not found.findings
    assert "There is no attribute to search" in found.notes[-1]


def flags(tables, folder):
    for kind, table in tables.items():
        csv.write_csv(table, folder / f"{kind}.csv")
    return [word for kind in tables for word in (f"--{kind}", str(folder / f"{kind}.csv"))]


def test_the_command_prints_the_findings_and_loads_nothing_heavy(planted, tmp_path):
    code = (
        "import sys; from fairrec.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "assert not {'torch', 'pyspark', 'great_expectations'} & set(sys.modules)"
    )
    words = ["scan", *flags(planted, tmp_path), "--metric", "recall@10", "--metric", "recall@20"]
    printed = subprocess.run([sys.executable, "-c", code, *words, "--json"], check=True, capture_output=True).stdout
    first = json.loads(printed)["findings"][0]
    assert {"metric", "where", "value", "rest", "low", "high", "users"} <= set(first)
    assert first["where"] == PLANTED
    assert " 1. Users with a0 v0 and a1 v0" in CliRunner().invoke(app, words).stdout


def test_the_command_says_what_it_could_have_found(fair, tmp_path):
    result = CliRunner().invoke(app, ["scan", *flags(fair, tmp_path)], env={"COLUMNS": "400"})
    assert result.exit_code == 0
    assert "No group was shown to be worse off" in result.stdout
    assert "would mostly be found" in result.stdout
