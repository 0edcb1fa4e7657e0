"""A night's scan: in Spark, read back without a JVM, and as a decision stores it."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fairrec
from benchmarks.scan_data import simulate
from fairrec import Decision, InputError
from fairrec.audit import audit
from fairrec.io.files import remove
from fairrec.registry.forgotten import add_forgotten
from fairrec.warehouse import Warehouse
from fairrec_core.evidence import MetricRow
from fairrec_core.evidence.withholding import publish
from fairrec_core.scan import Finding, Scan
from fairrec_core.scan.withholding import publish_scan
from tests.operations_support import fairrec as command
from tests.operations_support import released


@pytest.fixture
def config(tmp_path):
    return released("v2-nights", tmp_path) / "fairrec.yaml"


def test_the_last_night_is_scanned_without_a_jvm_and_agrees_with_its_metrics(config):
    found = json.loads(command(config, "scan", "--json"))
    status = fairrec.operations.status.status(fairrec.load_config(config))
    rows = {(row.metric, row.attribute): row for row in status.decision.metrics if row.model == "candidate"}
    recall = found["searched"][0]
    assert recall["users"] == rows[recall["metric"], None].users
    assert "user.activity" in found["attributes"]


def test_forgotten_users_are_no_part_of_it(config):
    warehouse = Warehouse(config.parent / "warehouse")
    add_forgotten(warehouse, warehouse.read("events")["user_id"].unique().to_pylist())
    assert {one.users for one in fairrec.scan(config=config).searched} == {0}


def test_what_the_night_cannot_give_is_refused(config):
    with pytest.raises(InputError, match="lists of 10"):
        fairrec.scan(config=config, metrics="recall@50")
    with pytest.raises(InputError, match="`users` is given without"):
        fairrec.scan(config=config, users="users.csv")
    remove(Warehouse(config.parent / "warehouse").path / "work")
    with pytest.raises(InputError, match="has lost its lists or its clicks"):
        fairrec.scan(config=config)


def test_a_finding_loses_the_figures_from_which_a_small_group_would_follow():
    sizes = {None: 605, "Tiny": 5, "Oslo": 100, "Rome": 500}
    rows = [
        MetricRow("candidate", "recall@10", city and "user.city", city, None, 0.1, 0.1, 0, 1, users, users)
        for city, users in sizes.items()
    ]
    rows.append(MetricRow("candidate", "miscalibration", "user.city", "Rome", None, None, None, None, None, 0, 0))
    wheres = [{"user.city": "Oslo"}, {"user.city:q4": "Q1"}, {"user.city": "Rome"}, {"user.age": "Oslo"}]
    scan = Scan([Finding("recall@10", where, 0.1, 0.2, -0.2, -0.05, 100) for where in wheres], [], [], 0.95)
    stored = publish_scan(scan, publish(rows)).findings
    assert [(one.value, one.rest, one.users) for one in stored] == [(None, None, None)] * 2 + [(0.1, 0.2, 100)] * 2


def test_a_finding_is_no_margin_from_which_a_small_crossing_would_follow():
    cells = {"Oslo × phone": 100, "Oslo × tv": 3, "Rome × phone": 100, "Rome × tv": 20, "Bern × phone": 100}
    places = {("user.city × user.device", segment): users for segment, users in cells.items()}
    rows = [MetricRow("candidate", "recall@10", *place, None, 0.1, 0.1, 0, 1, n, n) for place, n in places.items()]
    published = publish(rows)
    assert "Oslo × phone" in [row.segment for row in published.rows]
    findings = [Finding("recall@10", {"user.city": city}, 0.1, 0.2, -0.2, -0.05, 100) for city in ("Oslo", "Bern")]
    assert [one.value for one in publish_scan(Scan(findings, [], [], 0.95), published).findings] == [None, 0.1]


def test_a_decision_keeps_its_scan_and_its_report_shows_labels_as_text(tmp_path):
    tables = simulate(0, 3000, 3, parents=0.2).tables
    found = fairrec.scan(**tables)
    withheld = Finding("recall@10", {"user.city": "<b>Oslo"}, None, None, None, None, None, {"user.age:q4": (1, 2)})
    found = replace(found, findings=[*found.findings, withheld])
    replace(audit(**tables, metrics="recall"), scan=found).write(tmp_path)
    assert Decision.verify(tmp_path).scan == found
    page = (tmp_path / "report.html").read_text()
    assert "Users with a0 v0" in page
    assert "Users with city &lt;b&gt;Oslo" in page


@pytest.mark.spark
def test_spark_finds_over_several_shards_what_one_process_finds(copied, monkeypatch):
    from fairrec.config.operations import Report
    from fairrec.pipeline.context import RunContext
    from fairrec.pipeline.steps import evaluate, gate

    night = copied.promoted
    expected = fairrec.scan(config=copied.path)
    config = night.config.model_copy(update={"report": Report(scan=True)})
    monkeypatch.setattr(RunContext, "config", config)
    monkeypatch.setattr(evaluate, "USERS_A_SHARD", len(night.dataset.users) // 2 + 1)
    night.result_path("evaluate").write_text(evaluate.evaluate(night).model_dump_json())
    remove(night.decision_folder)
    gate.gate(night)

    stored = fairrec.scan(config=copied.path)
    assert stored == Decision.read(night.decision_folder).scan
    assert len(stored.findings) > 1
    assert [(one.metric, one.where) for one in stored.findings] == [
        (one.metric, one.where) for one in expected.findings
    ]
    figures = ([(one.value, one.low, one.high) for one in scan.findings] for scan in (stored, expected))
    np.testing.assert_allclose(*figures)
    assert "Who is badly served" in (night.decision_folder / "report.html").read_text()
