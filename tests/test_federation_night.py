"""A federation's night from its config to the ledger, with the nodes in this process."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from datetime import date

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fairrec import Decision, InputError, load_champion, load_config, personal_model, run_night
from fairrec.cli import app
from fairrec.config.loading import load_node
from fairrec.config.outline import load_outline
from fairrec.federation.files import read_silo
from fairrec.pipeline import federated_night
from fairrec.registry.ledger import Ledger
from fairrec.warehouse import Warehouse
from fairrec.warehouse.checkpoints import FolderCheckpoints
from fairrec_core.errors import NotYetError
from fairrec_core.federated.coordinator import Coordinator
from fairrec_core.training import Context
from tests.federation_support import SCALING, PlainSum, edit, write_federation

FIRST = date(2025, 3, 1)
SECOND = date(2025, 3, 2)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(path, day=FIRST, taking_part=None):
        @contextmanager
        def coordinating(night, settings, task):
            run.nodes = PlainSum(tmp_path, task, taking_part)
            yield Coordinator(task, run.nodes, Context(checkpoints=FolderCheckpoints(night.folder / "checkpoints")))

        run.nodes = None
        monkeypatch.setattr(federated_night, "coordinating", coordinating)
        return run_night(load_config(path), day)

    return run


def test_a_pass_is_promoted_and_the_warehouse_holds_nothing_of_a_user(tmp_path, run):
    path = write_federation(tmp_path, model={"rounds": 15})
    decision = run(path)
    warehouse = Warehouse(load_config(path).warehouse)
    assert decision.verdict.promotes and Ledger(warehouse, "films").champion_id() == decision.release_id
    assert Decision.verify(warehouse.decision_folder("films", FIRST, decision.run_id))
    rows = {(row.model, row.segment) for row in decision.metrics}
    assert rows == {(role, group) for role in ("candidate", "baseline") for group in (None, "majority", "minority")}
    assert "user and item biases" in (warehouse.path / "reports/films/latest.html").read_text()
    assert not any(map(warehouse.table, ("events", "users", "predictions", "recommendations")))
    assert {row["user_id"] for row in warehouse.rows("served")} == {None}
    assert not load_champion(str(warehouse), "films").knows("u1")
    assert not list(warehouse.path.rglob("checkpoints/*"))  # which would hold the exact sums by item

    rated = pd.read_csv(tmp_path / "b/ratings.csv")
    own = personal_model(tmp_path / "b/node.yaml", str(warehouse), decision.release_id)
    anonymous = own.score_pairs(["nobody"] * len(rated), rated.item_id)
    errors = [np.mean((one - rated.rating) ** 2) for one in (own.score_pairs(rated.user_id, rated.item_id), anonymous)]
    assert errors[0] < 0.9 * errors[1]

    assert run(path).run_id == decision.run_id and run.nodes is None  # the day is not trained again
    for command in ("status", "history"):
        assert CliRunner().invoke(app, [command, "-c", str(path)]).exit_code == 0


def test_the_nodes_measure_the_champion_and_a_worse_candidate_is_blocked(tmp_path, run):
    path = write_federation(tmp_path, model={"rounds": 15})
    champion = run(path).release_id
    items = tmp_path / "server/items.csv"
    items.write_text(items.read_text() + "a new item\n")  # which moves every item's code
    rules = [{"metric": "rmse", "against": role, "max_drop": 0.01} for role in ("champion", "baseline")]
    decision = run(edit(path, model={"rounds": 1, "learning_rate": 0.001}, gate={"rules": rules}), SECOND)
    assert [(one.against, one.outcome) for one in decision.verdict.results] == [
        ("champion", "fail"),
        ("baseline", "fail"),
    ]
    warehouse = Warehouse(load_config(path).warehouse)
    assert decision.models["champion"] == Ledger(warehouse, "films").champion_id() == champion
    overall = [row["value"] for row in warehouse.rows("metrics", model_id=champion) if row["attribute"] is None]
    assert overall == pytest.approx([overall[0]] * 2)


def test_a_champion_that_has_seen_the_gates_ratings_is_not_compared_with(tmp_path, run):
    path = write_federation(tmp_path)
    run(path)
    rules = [{"metric": "rmse", "against": "champion", "max_drop": 1}]
    decision = run(edit(path, split={"gate_share": 0.3}, gate={"rules": rules}), SECOND)
    assert decision.verdict.outcome == "inconclusive" and "now the gate's" in decision.verdict.reasons[0]


@pytest.mark.parametrize("fault", ["items", "labels"])
def test_ids_or_labels_that_do_not_join_cannot_pass(tmp_path, run, fault):
    path = write_federation(tmp_path)
    file, old, new = {"items": ("ratings.csv", r",i(?=\d)", ",item"), "labels": ("users.csv", ",m", ",M")}[fault]
    (tmp_path / "b" / file).write_text(re.sub(old, new, (tmp_path / "b" / file).read_text()))
    verdict = run(path).verdict
    assert verdict.outcome == "inconclusive" and "max_unknown" in verdict.reasons[0]


def test_a_group_that_may_be_on_an_absent_node_alone_is_waited_for(tmp_path, run):
    rules = [{"metric": "rmse", "by": "user.group", "max": 5}]
    path = write_federation(tmp_path, federation={"quorum": 0.5}, gate={"rules": rules}, remedies=[])
    for users in (tmp_path / node / "users.csv" for node in "abc"):
        users.write_text(users.read_text().replace("minority", "majority"))
    with pytest.raises(NotYetError, match="no user whose group is minority"):
        run(path, taking_part=lambda number, kind: "abc")
    assert "minority" in {row.segment for row in run(path).metrics}


@pytest.mark.spark
def test_maintenance_keeps_the_champion(spark, tmp_path, run):
    path = write_federation(tmp_path)
    champion = run(path).release_id
    for command in (["forget", "u1"], ["maintain"]):
        result = CliRunner().invoke(app, [*command, "-c", str(path)])
        assert result.exit_code == 0, (result.output, result.exception)
    assert len(personal_model(tmp_path / "a/node.yaml", load_config(path).warehouse, champion).users) == 1


def test_an_unfinished_night_goes_on_after_its_day(tmp_path, run):
    path = write_federation(tmp_path)
    with pytest.raises(NotYetError):
        run(path, taking_part=lambda number, kind: "abcd" if number < 3 else None)
    assert run(path, day=None).day == FIRST
    assert [one.question.kind for one in run.nodes.requests].count("round") == 1


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        ({"sources": {"impressions": {"path": "ratings.csv"}}}, "sources.impressions"),
        ({"sources": {"items": None}}, "public catalogue"),
        ({"federation": None}, "sources.impressions: this key is missing"),
        ({"federation": {"address": "example.org:9092"}}, "both `tls` and `node_keys`"),
        ({"federation": {"address": "9092"}}, "HOST:PORT"),
        ({"federation": {"min_nodes": 2}}, "min_nodes"),
        ({"federation": {"min_nodes": 5}}, "only 4 nodes"),
        ({"federation": {"groups": {"group": ["one", "unknown"]}}}, "two labels or more"),
        ({"federation": {"groups": {}}}, "cannot sum by user.group"),
        ({"model": {"privacy": {"mode": "central", "epsilon": 1, "delta": 0.001}}}, "delta"),
        ({"remedies": [SCALING | {"strength": "auto"}]}, "a number as its strength"),
        ({"release": "refit"}, "release: refit"),
        ({"gate": {"rules": [{"metric": "ndcg@10", "min": 0.1}]}}, "not ndcg@10"),
        ({"gate": {"rules": [{"metric": "rmse", "by": "user.activity", "max": 1}]}}, "cannot sum by user.activity"),
    ],
)
def test_a_config_that_a_federation_cannot_carry_out_is_refused(tmp_path, sections, said):
    with pytest.raises(InputError, match=said):
        load_config(write_federation(tmp_path, **sections))


def test_what_needs_logs_says_how_a_federation_runs(tmp_path):
    path = write_federation(tmp_path)
    for command in (["job", "ingest"], ["job", "plan"], ["compare"]):
        assert "is a federation" in str(CliRunner().invoke(app, [*command, "-c", str(path)]).exception)
    with pytest.raises(InputError, match="BashOperator"):
        load_outline(path)


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("ratings.csv", "user_id,item_id,rating\nu1,i1,4\n,i2,3\n", r"ratings.csv, row 2: user_id"),
        ("ratings.csv", "user_id,item_id,rating\nu1,i1,good\n", "good"),
        ("ratings.csv", "user_id,item_id\nu1,i1\n", "no column 'rating'"),
        ("users.csv", "user_id,group\nu1,majority\nu1,minority\n", "more than once"),
        ("node.yaml", "name: a\nserver: example.org:1\nratings: {path: ratings.csv}", "both `ca` and `key`"),
    ],
)
def test_a_nodes_bad_file_is_named(tmp_path, file, content, said):
    write_federation(tmp_path)
    (tmp_path / "a" / file).write_text(content)
    with pytest.raises(InputError, match=said):
        read_silo(load_node(tmp_path / "a/node.yaml"))


def test_a_node_shares_only_the_attributes_that_its_file_lists(tmp_path, run):
    path = write_federation(tmp_path)
    edit(tmp_path / "b/node.yaml", users={"attributes": []})
    with pytest.raises(InputError, match="sums by group, which this node does not offer"):
        run(path)


def test_the_package_switches_off_flowers_calls_home_before_anything_imports_flower():
    names = "FLWR_TELEMETRY_ENABLED", "FLWR_DISABLE_UPDATE_CHECK"
    program = f"import os, sys, fairrec.federation; print(*map(os.getenv, {names}), 'flwr' in sys.modules)"
    bare = {name: value for name, value in os.environ.items() if name not in names}
    done = subprocess.run([sys.executable, "-c", program], env=bare, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["0", "1", "False"]
