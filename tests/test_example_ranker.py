"""The worked example of docs/your-model.md, in a real Airflow."""

import json
import runpy
import shutil
from datetime import date

import pytest
from typer.testing import CliRunner

from fairrec import Decision, Handover, champion_artifact, load_config
from fairrec.cli import app
from fairrec.pipeline import runner
from tests.airflow_support import ROOT, Airflow, wait_until

pytestmark = pytest.mark.system
FIRST, SECOND = date(2025, 3, 5), date(2025, 3, 6)


def test_from_observing_to_a_rollback(tmp_path):
    airflow = Airflow(tmp_path)
    ignored = shutil.ignore_patterns("logs", "models", "warehouse", "live.json")
    folder = shutil.copytree(ROOT / "docs/example/ranker", airflow.dags, ignore=ignored, dirs_exist_ok=True)
    runpy.run_path(str(folder / "simulate.py"), run_name="__main__")
    config, warehouse, live = folder / "fairrec.yaml", folder / "warehouse", folder / "live.json"

    def fairrec(*arguments):
        assert CliRunner().invoke(app, [*arguments, "-c", str(config)], catch_exceptions=False).exit_code == 0

    def prepare(day):
        """In one Spark session, which is quicker. The DAG then finds these steps done."""
        runner.run_until(
            "dataset", runner.begin_night(load_config(config), day, runner.RunListener()), runner.RunListener()
        )

    def night(day, strength=0.0):
        conf = json.dumps({"day": str(day), "strength": strength})
        run = airflow.test("home_feed", "--conf", conf, mark_success="fairrec.ingest")  # every log is in already
        plan = run.xcom("fairrec.plan")
        decision = Decision.verify(warehouse / "decisions/home_feed" / str(day) / plan["run_id"])
        return run, decision, Handover(plan["handover"]).to_score()[-1]

    runner.run_ingest(load_config(config), SECOND)
    prepare(FIRST)
    observed, decision, first = night(FIRST)
    assert (observed.state, observed.tasks["deploy"]) == ("success", "skipped")
    assert decision.verdict.results[0].outcome == "fail"

    fairrec("adopt", first.uri, "--trained-through", "2025-03-03", "--left-out", "--reason", "It is live today.")
    config.write_text("".join(line for line in config.read_text().splitlines(True) if "mode: observe" not in line))
    prepare(SECOND)
    blocked, decision, _ = night(SECOND)
    assert (blocked.state, blocked.tasks["fairrec.gate"]) == ("failed", "failed")
    assert (blocked.tasks["deploy"], blocked.tasks["fairrec.report"]) == ("upstream_failed", "success")
    assert [result.outcome for result in decision.verdict.results] == ["fail", "pass"]
    assert not live.exists() and champion_artifact(warehouse, "home_feed") == first

    promoted, decision, repaired = night(SECOND, strength=0.3)
    assert (promoted.state, promoted.tasks["deploy"]) == ("success", "success")
    assert (decision.verdict.outcome, decision.verdict.results[1].against) == ("pass", "champion")
    assert json.loads(live.read_text()) == repaired.model_dump() | {"action": "promote"}
    assert champion_artifact(warehouse, "home_feed") == repaired != first

    fairrec("rollback", "--reason", "Watch time fell.")
    with airflow.scheduler():
        wait_until(lambda: any(run.state in ("success", "failed") for run in airflow.runs("home_feed_deploy")))
    assert json.loads(live.read_text()) == first.model_dump() | {"action": "rollback"}
