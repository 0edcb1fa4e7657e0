"""Whole nights through `airflow dags test`, from the DAG file that we ship and configs alone."""

import json

import pytest

from fairrec import Decision, load_champion
from fairrec.demo import write_demo
from fairrec.steps.night import StepResult
from fairrec.steps.runner import result_path
from fairrec.warehouse import Warehouse
from fairrec.warehouse.ledger import Ledger
from fairrec_core.simulator.scenarios import SMALL
from tests.airflow_support import ROOT, Airflow
from tests.operations_support import metric_figures

pytestmark = pytest.mark.system


def shipped(folder, configs):
    airflow = Airflow(folder)
    airflow.env |= {"AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"), "FAIRREC_CONFIGS": str(configs)}
    return airflow


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """As in `finished`: first the plain model, with a task for each stage, then its repair, with one for each step."""
    folder = tmp_path_factory.mktemp("nights")
    airflow, day = shipped(folder, folder), SMALL.simulation.world().dates[-1]
    write_demo(folder, SMALL, airflow={"tasks": "per_stage"}).repaired.unlink()
    blocked = airflow.test("demo_nightly", day=day)
    write_demo(folder, SMALL).plain.unlink()
    return {"blocked": blocked, "promoted": airflow.test("demo_nightly", str(day))}


def test_a_block_fails_the_gate_once_and_the_run_with_it(nights, finished):
    run = nights["blocked"]
    done = dict.fromkeys(["ingest", "plan", "prepare", "train", "measure", "report"], "success")
    assert run.tasks == done | {"gate": "failed", "promote": "upstream_failed"}
    assert (run.state, run.tries["gate"]) == ("failed", 1)
    (reason,) = Decision.read(finished.blocked.decision_folder).verdict.reasons
    assert f"The verdict for demo on {finished.blocked.run.day} is fail.\n- {reason}" in run.output


def test_a_pass_promotes(nights):
    run = nights["promoted"]
    assert (run.state, len(run.tasks), set(run.tasks.values())) == ("success", 11, {"success"})
    (entry,) = Ledger(Warehouse(run.xcom("plan")["warehouse"]), "demo").entries()
    assert (entry.run_id, entry.model_id) == (run.xcom("plan")["run_id"], run.xcom("promote")["model_id"])


@pytest.mark.parametrize("night", ["blocked", "promoted"])
def test_the_metrics_are_those_of_fairrec_run(nights, finished, night):
    plan = nights[night].xcom("plan")
    expected = metric_figures(finished.warehouse, getattr(finished, night).run.run_id)
    assert len(expected) > 100
    assert metric_figures(Warehouse(plan["warehouse"]), plan["run_id"]) == pytest.approx(expected, rel=1e-9)


def test_the_audit_alerts_on_a_champion_that_breaks_a_rule_and_is_too_old(copied):
    copied.edit(gate={"rules": [{"metric": "ndcg@10", "min": 0.9}]}, monitor={"max_age_days": 0})
    airflow, day, page = Airflow(copied.folder), copied.promoted.run.day, copied.folder / "page.json"
    (airflow.dags / "audit.py").write_text(
        f"""
import json, pathlib
from fairrec.airflow import audit_dag

audit_dag({str(copied.path)!r}, on_alert=lambda alert: pathlib.Path({str(page)!r}).write_text(json.dumps(vars(alert))))
"""
    )
    run = airflow.test("demo_audit", day=day)
    assert (run.state, run.tries) == ("failed", {"monitor": 1})
    alert = json.loads(page.read_text())
    rule, age = alert["reasons"]
    assert (alert["verdict"], alert["day"]) == ("fail", str(day))
    assert "ndcg@10" in rule and "max_age_days is 0" in age
    assert f"is fail.\n- {rule}\n- {age}\nReport: {alert['report']}" in run.output


def test_maintenance_runs_and_spares_the_champion(copied):
    (copied.folder / "plain.yaml").unlink()
    champion = copied.promoted.models["candidate"]
    assert shipped(copied.folder, copied.folder).test("demo_maintenance").state == "success"
    assert StepResult.at(result_path("maintain", copied.config)).status == "done"
    assert load_champion(copied.warehouse.path, "demo").model_id == champion
