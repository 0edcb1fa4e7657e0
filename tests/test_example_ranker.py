"""The worked example of docs/your-model.md, in a real Airflow."""

import json
import runpy
import shutil
from datetime import date

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fairrec import Decision, Handover, champion_artifact, champion_policy, load_config
from fairrec.cli import app
from fairrec.pipeline import runner
from fairrec.warehouse import Warehouse
from tests import reference
from tests.airflow_support import ROOT, Airflow, wait_until

pytestmark = pytest.mark.system
FIRST, SECOND = date(2025, 3, 5), date(2025, 3, 6)


def gap_with_the_regulariser(ranker, handover, folder):
    """Between the two sizes of creators, on the gate's pairs."""
    ranker["train"](handover.folder, folder, 0.3)
    ranker["score"](handover.folder)
    rows = pq.read_table(handover.answer_path(handover.to_score()[-1], "pairs")).to_pylist()
    scores = {(row["request_id"], row["item_id"]): row["score"] for row in rows}
    request = handover.request
    pairs = Warehouse(request.warehouse).rows("pairs", run_id=request.run_id, side="gate", warm=True)
    for pair in pairs:
        pair |= {f"{side}_score": scores[pair["request_id"], pair[f"{side}_item"]] for side in ("clicked", "other")}
    items = handover.read("items").to_pandas()
    small, large = (set(items.item_id[items.creator_size.eq("small") == is_small]) for is_small in (True, False))
    return abs(reference.inter_group_accuracy(pairs, small) - reference.inter_group_accuracy(pairs, large))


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

    def night(day):
        conf = json.dumps({"day": str(day)})
        run = airflow.test("home_feed", "--conf", conf, mark_success="fairrec.ingest")  # every log is in already
        plan = run.xcom("fairrec.plan")
        decision = Decision.verify(warehouse / "decisions/home_feed" / str(day) / plan["run_id"])
        return run, decision, Handover(plan["handover"])

    runner.run_ingest(load_config(config), SECOND)
    prepare(FIRST)
    observed, decision, handover = night(FIRST)
    first = handover.to_score()[-1]
    assert (observed.state, observed.tasks["deploy"]) == ("success", "skipped")
    assert decision.verdict.results[0].outcome == "fail"

    fairrec("adopt", first.uri, "--trained-through", "2025-03-03", "--left-out", "--reason", "It is live today.")
    config.write_text("".join(line for line in config.read_text().splitlines(True) if "mode: observe" not in line))
    prepare(SECOND)
    blocked, decision, handover = night(SECOND)
    assert (blocked.state, blocked.tasks["fairrec.gate"]) == ("failed", "failed")
    assert (blocked.tasks["deploy"], blocked.tasks["fairrec.report"]) == ("upstream_failed", "success")
    assert [result.outcome for result in decision.verdict.results] == ["fail", "pass"]
    assert not live.exists() and champion_artifact(warehouse, "home_feed") == first

    ranker = runpy.run_path(str(folder / "ranker.py"))
    assert gap_with_the_regulariser(ranker, handover, tmp_path / "regularised") < 0.4

    config.write_text(f"{config.read_text()}remedies: [policy]\n")
    prepare(SECOND)
    promoted, decision, handover = night(SECOND)
    repaired = handover.to_score()[-1]
    assert (promoted.state, promoted.tasks["deploy"]) == ("success", "success")
    assert (decision.verdict.outcome, decision.verdict.results[1].against) == ("pass", "champion")
    deployed = json.loads(live.read_text())
    assert deployed.items() >= (repaired.model_dump() | {"action": "promote"}).items()
    assert champion_artifact(warehouse, "home_feed") == repaired != first
    items = handover.read("items").to_pandas()
    server = ranker["Server"](deployed, items)
    assert server.policy == champion_policy(warehouse, "home_feed") and not server.policy.changes_nothing
    judged = Warehouse(warehouse).read("recommendations", run_id=decision.run_id, model="candidate", list="served")
    judged = judged.to_pandas().sort_values("rank").groupby("user_id").item_id.agg(list)
    for user in handover.read("users").sort_by("user_id").to_pylist()[:20]:
        unseen = items.item_id[~items.item_id.isin(user["seen"])].tolist()
        assert server.recommend(user["user_id"], unseen) == judged[user["user_id"]]

    fairrec("rollback", "--reason", "Watch time fell.")
    with airflow.scheduler():
        wait_until(lambda: any(run.state in ("success", "failed") for run in airflow.runs("home_feed_deploy")))
    assert json.loads(live.read_text()) == first.model_dump() | {"action": "rollback", "policy": None}
    assert champion_policy(warehouse, "home_feed").changes_nothing
