"""Real DAG runs on a copy of the finished warehouse. Its steps are done, so they need next to no Spark."""

import json
import shutil
import sys
from dataclasses import replace
from datetime import timedelta

import pytest
import yaml

from fairrec import Decision, load_config
from fairrec.files import write_json
from fairrec.steps.night import StepResult
from fairrec.steps.promote import promote
from fairrec.steps.runner import open_night, result_path
from fairrec.warehouse.ledger import Entry, Ledger
from tests.airflow_support import Airflow, wait_until

pytestmark = pytest.mark.system

HEAD = """
import json
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, task
from fairrec.airflow import *

HERE = Path(__file__).parents[2]
RETRY = {"retries": 1, "retry_delay": timedelta(0)}

@task
def deploy(champion):
    return champion

def page(blocked):
    (HERE / "page.json").write_text(json.dumps(vars(blocked)))
"""


@pytest.fixture
def airflow(tmp_path):
    return Airflow(tmp_path)


@pytest.fixture
def undecided(copied):
    """Both nights have their verdicts, and neither is promoted."""
    shutil.rmtree(copied.warehouse.uri("ledger"))
    copied.promoted.run.save(copied.warehouse)  # with the copy's config as its file
    return copied


def write_dags(airflow, code):
    (airflow.dags / "ours.py").write_text(HEAD + code)


def variant(copied, file, **sections):
    path = copied.folder / file
    path.write_text(yaml.safe_dump(yaml.safe_load(copied.path.read_text()) | sections))
    return load_config(path)


def states(run, *task_ids):
    return [run.tasks[task_id] for task_id in task_ids]


def test_a_team_deploys_only_a_model_that_became_champion(airflow, undecided):
    passed, blocked = undecided.promoted, undecided.blocked
    observing = variant(
        undecided, "observe.yaml", gate=passed.config.gate.model_dump(mode="json") | {"mode": "observe"}
    )
    observed = open_night(observing, None)
    decision = replace(Decision.read(passed.decision_folder), gate=observing.gate, run_id=observed.run.run_id)
    decision.write(observed.decision_folder)
    undecided.edit(approval="required")
    write_dags(
        airflow,
        """
for dag_id, names in {"three": ["plain", "observe", "fairrec"], "one": ["fairrec"]}.items():
    with DAG(dag_id, default_args=RETRY):
        for name in names:
            gate = FairnessGate(HERE / f"{name}.yaml", group_id=name, on_block=page)
            gate >> deploy.override(task_id=f"deploy_{name}")(gate.champion)
""",
    )

    run = airflow.test("three", mark_success=r".*\.ingest")
    assert states(run, "plain.gate", "plain.report", "deploy_plain") == ["failed", "success", "upstream_failed"]
    assert states(run, "observe.gate", "observe.report", "deploy_observe") == ["success", "success", "skipped"]
    assert states(run, "fairrec.gate", "fairrec.promote", "deploy_fairrec") == ["success", "skipped", "skipped"]
    assert "waits for `fairrec approve" in run.output
    assert json.loads((undecided.folder / "page.json").read_text()) == {
        "name": "demo",
        "day": str(blocked.run.day),
        "verdict": "fail",
        "reasons": Decision.read(blocked.decision_folder).verdict.reasons,
        "run_id": blocked.run.run_id,
        "report": str(blocked.decision_folder / "report.html"),
    }

    promote(passed, approved_by="the tests")
    run = airflow.test("one", mark_success=r".*\.ingest")
    deployed, model_id = run.xcom("deploy_fairrec"), passed.models["candidate"]
    assert run.state == "success"
    assert (deployed["model_id"], deployed["uri"]) == (model_id, str(undecided.warehouse.model_folder(model_id)))

    other = blocked.models["candidate"]
    Ledger(undecided.warehouse, "demo").append(lambda _: Entry("demo", passed.run.day, "rollback", other))
    assert airflow.test("one", mark_success=r".*\.ingest").tasks["deploy_fairrec"] == "skipped"


def test_a_gate_marked_successful_by_hand_promotes_nothing(airflow, undecided):
    write_dags(airflow, "nightly_dag(HERE / 'plain.yaml', default_args=RETRY)")
    run = airflow.test("demo_nightly", str(undecided.blocked.run.day), mark_success="ingest|gate")
    assert (run.state, run.tasks["promote"], run.tries["promote"]) == ("failed", "failed", 1)
    assert "is not promoted, because its verdict is fail" in run.output
    assert not Ledger(undecided.warehouse, "demo").entries()


def test_bad_input_is_final_and_a_crash_is_retried(airflow, copied):
    day = copied.promoted.run.day + timedelta(1)
    variant(copied, "lost.yaml", airflow={"connection": "nowhere"})
    variant(copied, "connected.yaml", airflow={"connection": "here"})
    airflow.env["AIRFLOW_CONN_HERE"] = json.dumps({"conn_type": "spark", "host": "local[1]"})
    airflow.env["AIRFLOW_CONN_SPARK_DEFAULT"] = json.dumps({"conn_type": "spark", "host": "not-a-master"})
    crashing = variant(copied, "crashing.yaml", name="crashing", spark={"memory": "0m"})
    write_json(result_path("ingest", crashing, day), StepResult(status="bad_input", notes=["From an earlier attempt."]))
    write_dags(
        airflow,
        """
with DAG("four", default_args=RETRY):
    for name in ("fairrec", "connected", "lost", "crashing"):
        FairnessGate(HERE / f"{name}.yaml", group_id=name, on_block=page)
""",
    )
    run = airflow.test("four", day=day)

    ingests = [f"{name}.ingest" for name in ("fairrec", "connected", "lost", "crashing")]
    assert states(run, *ingests) == ["failed"] * 4
    assert [run.tries[task_id] for task_id in ingests] == [1, 1, 1, 2]
    assert (
        run.output.count(
            f"AirflowFailException: no file matches {copied.config.sources.impressions[0].path}".replace(
                "{day}", str(day)
            )
        )
        >= 2
    )
    assert "--master local[*]" in run.output and "--master local[1]" in run.output
    assert "Airflow has no connection 'nowhere'" in run.output
    assert (run.state, run.tasks["fairrec.report"]) == ("failed", "skipped")
    assert not (copied.folder / "page.json").exists()


def test_what_a_cluster_is_given_and_what_a_failed_rerun_reports(airflow, copied):
    """A script stands in for spark-submit, so no master is contacted and each ingest crashes."""
    script = copied.folder / "spark-submit"
    script.write_text('#!/bin/sh\nprintf "%s\\n" "$PYSPARK_PYTHON" "$PYTHONSAFEPATH" "$@" >"$0.$AIRFLOW_CTX_TASK_ID"\n')
    script.chmod(0o755)
    literal = "{{ ds }} $(date)"
    variant(copied, "pods.yaml", spark={"master": "k8s://https://127.0.0.1:1", "conf": {"spark.note": literal}})
    variant(copied, "nearby.yaml", airflow={"connection": "nearby"})
    airflow.env["AIRFLOW_CONN_NEARBY"] = "spark://localhost:1"
    airflow.env.pop("PYSPARK_PYTHON", None)
    earlier_plan = {"warehouse": str(copied.warehouse), "run_id": copied.promoted.run.run_id}
    write_dags(
        airflow,
        f"""
from airflow.providers.apache.spark.hooks import spark_submit
from airflow.sdk.execution_time.xcom import XCom

spark_submit.kube_client = object()  # the provider asks for one, and submits without it

@task
def as_if_cleared(run_id):
    XCom.set("return_value", {earlier_plan}, dag_id="two", task_id="pods.plan", run_id=run_id)

with DAG("two", default_args={{"spark_binary": {str(script)!r}}}):
    as_if_cleared() >> [FairnessGate(HERE / f"{{name}}.yaml", group_id=name) for name in ("pods", "nearby")]
""",
    )
    run = airflow.test("two")

    pods, nearby = (script.with_suffix(f".{name}.ingest").read_text().splitlines() for name in ("pods", "nearby"))
    assert pods[:2] == nearby[:2] == [sys.executable, "1"]
    assert f"spark.note={literal}" in pods
    assert "spark://localhost:1" in nearby
    assert any(argument.startswith("spark.jars=") for argument in nearby)
    assert run.xcom("pods.plan") == earlier_plan
    assert states(run, "pods.plan", "pods.report") == ["upstream_failed", "skipped"]


def test_a_night_waits_for_its_logs_and_their_marker(airflow, copied):
    day = copied.promoted.run.day
    wait = {"hours": 0.001, "marker": "done/{day}"}
    copied.edit(airflow={"wait": wait})
    variant(copied, "unmarked.yaml", airflow={"wait": wait | {"marker": "other/{day}"}})
    variant(
        copied,
        "late.yaml",
        warehouse="new",
        sources={
            "impressions": {"path": "late/{day}/*.csv"},
            "items": {"path": "items.csv", "attributes": ["creator_size"]},
        },
    )
    (copied.folder / "done").mkdir()
    (copied.folder / "done" / str(day)).touch()
    write_dags(
        airflow,
        """
with DAG("three", default_args=RETRY):
    for name in ("fairrec", "unmarked", "late"):
        FairnessGate(HERE / f"{name}.yaml", group_id=name)
""",
    )
    run = airflow.test("three", day=day, mark_success=r".*\.ingest")
    assert states(run, "fairrec.wait_for_logs", "fairrec.promote") == ["success", "success"]
    assert states(run, "unmarked.wait_for_logs", "late.wait_for_logs") == ["failed", "failed"]
    assert f"Waiting for {copied.folder}/other/{day}" in run.output
    assert f"no file matches {copied.folder}/late/{day}" in run.output


def test_each_change_of_champion_is_announced_once(airflow, copied):
    """The first event also starts a night, which has no logical date and so takes the last day in the logs."""
    copied.edit(airflow={"assets": ["fairrec.demo.champion"], "champion_schedule": "@daily"})
    write_dags(
        airflow,
        """
champion_dag(HERE / "fairrec.yaml")
nightly_dag(HERE / "fairrec.yaml")

with DAG("deploy", schedule=champion_asset("demo")):
    @task
    def hear(triggering_asset_events):
        return [event.extra for event in triggering_asset_events[champion_asset("demo")]]

    hear()
""",
    )

    def ended(dag_id):
        return wait_until(lambda: [run for run in airflow.runs(dag_id) if run.state in ("success", "failed")])[0]

    with airflow.scheduler():
        (heard,), night = ended("deploy").xcom("hear"), ended("demo_nightly")
    assert (heard["action"], heard["model_id"]) == ("promote", copied.promoted.models["candidate"])
    assert airflow.sql("select logical_date from dag_run where id = ?", night.id) == [(None,)]
    assert (night.state, night.xcom("plan")["day"]) == ("success", str(copied.promoted.run.day))

    ledger, other = Ledger(copied.warehouse, "demo"), copied.blocked.models["candidate"]
    for action, model_id in (("rollback", other), ("retire", None)):
        entry = Entry("demo", copied.promoted.run.day, action, model_id, reason="a test")
        ledger.append(lambda _, entry=entry: entry)
    for _ in range(2):
        assert airflow.test("demo_champion").state == "success"
        events = [[one["action"] for one in (*extra["earlier"], extra)] for extra in airflow.asset_events()]
        assert events == [["promote"], ["rollback", "retire"]]
