"""Which run of a day counts, and what a trend shows of it. No JVM."""

import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from fairrec import Decision
from fairrec.registry.ledger import Entry, Ledger
from fairrec.registry.nights import record_nights
from fairrec.registry.trends import metric_trend, rule_trend
from fairrec.report.nights import metric_charts
from fairrec.warehouse.runs import Run
from fairrec.warehouse.tables import TABLES
from fairrec_core.data import Slicing
from fairrec_core.evidence import Measure
from tests.operations_support import Slot

BY_PLAN = Measure("ndcg@10", Slicing.parse(["user.plan"]))
NIGHTS = [  # the day, the run, its verdict, its entry in the ledger, the champion, and each role's model and ndcg
    (1, "blocked", "fail", None, None, {"candidate": ("a", 0.10)}),
    (1, "mended", "pass", "promote", None, {"candidate": ("b", 0.11)}),
    (1, "late", "fail", None, None, {"candidate": ("c", 0.12)}),
    (2, "first", "fail", None, "b", {"candidate": ("d", 0.20), "champion": ("b", 0.25)}),
    (2, "rerun", "fail", None, "b", {"candidate": ("e", 0.21), "champion": ("b", 0.26)}),
    (2, "unfinished", None, None, "b", {"candidate": ("f", 0.22)}),
    (3, "reused", "pass", "promote", "b", {"candidate": ("b", 0.30)}),
    (4, "standin", "fail", "override", "g", {"candidate": ("h", 0.40), "champion": ("not g", 0.45)}),
    (4, "after", "fail", None, "h", {"candidate": ("i", 0.41)}),
]


@pytest.fixture(scope="module")
def slot(tmp_path_factory):
    """The first day's runs are of format 1."""
    slot = Slot(tmp_path_factory.mktemp("trends"))
    config = slot.config.model_dump_json()
    runs = []
    verdicts = []
    metrics = []
    for minute, (day, run_id, verdict, action, champion, models) in enumerate(NIGHTS):
        day = date(2025, 3, day)
        at = datetime(2025, 4, 1, tzinfo=UTC) + timedelta(minutes=minute)
        fingerprint = None if day.day == 1 else "print"
        run = Run(
            "home_feed", day, run_id, "", at, config, None, 0, 0, 0, "time", None, day, day, 0, champion, fingerprint
        )
        runs.append(run.row)
        verdicts += [run.key | {"verdict": verdict, "rule": run_id}] if verdict else []
        for role, (model_id, value) in models.items():
            row = run.key | {"model": role, "model_id": model_id, "metric": "ndcg@10"}
            metrics.append(row | {"value": value, "low": value - 0.01, "high": value + 0.01})
            metrics += [row | {"attribute": "user.plan", "segment": str(n), "value": value * n} for n in (2, 3, 4)]
        if action:
            entry = Entry(run.name, day, action, models["candidate"][0], run_id)
            Ledger(slot.warehouse, run.name).append(lambda _, entry=entry: entry)
    for table, rows in {"runs": runs, "verdicts": verdicts, "metrics": metrics}.items():
        write_deltalake(slot.warehouse.uri(table), pa.Table.from_pylist(rows, TABLES[table].schema))
    return slot


def trend_by_the_docs(warehouse, name):
    page = (Path(__file__).parents[1] / "docs/warehouse.md").read_text()
    query = re.search(r"## A trend.*?```sql\n(.*?)```", page, re.DOTALL)[1].replace("home_feed", name)
    with duckdb.connect() as db:
        for table in ("nights", "metrics"):
            db.register(table, warehouse.read(table))
        return db.sql(query).fetchall()


def test_the_query_in_the_docs_gives_one_row_for_each_day(slot):
    for _ in range(2):
        record_nights(slot.warehouse, "home_feed")
    assert slot.warehouse.version("nights") == 0
    assert trend_by_the_docs(slot.warehouse, "home_feed") == [
        (date(2025, 3, 1), "pass", True, 0.11, None),
        (date(2025, 3, 2), "fail", False, 0.21, 0.26),
        (date(2025, 3, 3), "pass", True, 0.30, 0.30),
        (date(2025, 3, 4), "fail", True, 0.40, None),
    ]


def test_a_report_shows_the_same_runs_and_then_its_own(slot):
    run = Run.load(slot.warehouse, "after")
    assert [row["rule"] for row in rule_trend(slot.warehouse, run)] == ["mended", "rerun", "reused"]
    points = metric_trend(slot.warehouse, run, 10, [BY_PLAN, BY_PLAN])

    def figures(model, attribute, name):
        return [point[name] for point in points if (point["model"], point["attribute"]) == (model, attribute)]

    assert figures("candidate", None, "value") == [0.11, 0.21, 0.30, 0.41]
    assert figures("served", None, "value") == [0.26, 0.30]
    # Format 1 stored small user segments, so none of its user segments is shown.
    assert figures("candidate", "user.plan", "low") == [0.42, 0.60, 0.82]
    assert figures("served", "user.plan", "high") == [1.04, 1.20]
    overall, sliced = metric_charts(points)
    assert "measured on 2 of 4 nights" in overall.caption and sliced.title == "ndcg@10 by user.plan"


@pytest.mark.spark
def test_a_night_fills_the_tables(finished):
    (row,) = trend_by_the_docs(finished.warehouse, "demo")
    assert row[:3] == (finished.promoted.run.day, "pass", True) and row[3] > 0
    assert [row["run_id"] for row in finished.warehouse.rows("nights")] == [finished.promoted.run.run_id]
    points = Decision.read(finished.promoted.decision_folder).metric_trend
    assert (points[0]["model"], points[0]["value"]) == ("candidate", row[3])
