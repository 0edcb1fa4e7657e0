"""The operations that rest on real nights. None of them starts a JVM of its own."""

import json
import shutil
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from fairrec import InputError, load_champion
from fairrec.operations.forget import stop_serving
from fairrec.operations.retention import plan_retention
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import run_step
from fairrec.pipeline.steps.plan import plan
from fairrec.registry.forgotten import add_forgotten
from fairrec.registry.ledger import Ledger
from tests.operations_support import actions, fairrec

pytestmark = pytest.mark.spark


@pytest.fixture
def waiting(copied):
    """The repaired night has passed, and needs an approval."""
    shutil.rmtree(copied.warehouse.uri("ledger"))
    copied.edit(approval="required")
    assert run_step(copied.promoted, "promote").facts.waiting
    return copied


def champion(copied):
    return load_champion(copied.warehouse.path, "demo")


def override(copied):
    return fairrec(copied.path, "override", copied.blocked.run.run_id, "--reason", "agreed with the creators' team")


def passed_again(copied, days_later=0, **sections):
    """Another run with the repaired night's verdict, planned on today's ledger."""
    first = copied.promoted
    config = copied.config.with_changes(**sections)
    day = first.run.day + timedelta(days_later)
    entry = Ledger(copied.warehouse, "demo").champion(day)
    changes = {
        "config_json": config.model_dump_json(),
        "fingerprint": config.fingerprint,
        "champion_entry": entry.entry if entry else 0,
    }
    night = RunContext(copied.warehouse, replace(first.run, run_id="again", day=day, **changes))
    night.run.save(copied.warehouse)
    shutil.copytree(first.decision_folder, night.decision_folder)
    return night


def test_history_and_report_tell_of_both_nights(finished):
    blocked = finished.blocked
    promoted = finished.promoted
    told = json.loads(fairrec(finished.path, "history", "--json"))
    assert [(run["run_id"], run["verdict"], run["state"]) for run in told["runs"]] == [
        (blocked.run.run_id, "fail", "blocked"),
        (promoted.run.run_id, "pass", "promoted"),
    ]
    assert told["runs"][0]["reasons"][0] in fairrec(finished.path, "history")
    assert Path(fairrec(finished.path, "report").strip()) == Path(str(promoted.decision_folder / "report.html"))
    summary = (blocked.decision_folder / "summary.md").read_text()
    assert fairrec(finished.path, "report", blocked.run.run_id, "--markdown") == summary + "\n"


def test_history_shows_a_change_of_rules(copied):
    copied.edit(gate={"rules": [{"metric": "ndcg@10", "min": 0.001}]})
    run = plan(copied.config, copied.warehouse)
    said = fairrec(copied.path, "history")
    assert "unfinished" in said and "added `ndcg@10: min 0.001`" in said
    for words in (["report"], ["override", "--reason", "x"], ["approve"]):
        with pytest.raises(InputError, match="has no verdict"):
            fairrec(copied.path, *words, run.run_id)


def test_an_override_keeps_the_verdict_and_brings_no_forgotten_user_back(copied):
    add_forgotten(copied.warehouse, ["u1"])
    override(copied)
    entry = Ledger(copied.warehouse, "demo").champion()
    assert (entry.action, entry.verdict, entry.run_id) == ("override", "fail", copied.blocked.run.run_id)
    assert champion(copied).knows("u2") and not champion(copied).knows("u1")
    copied.edit(name="other")
    with pytest.raises(InputError, match="belongs to demo"):
        override(copied)


@pytest.mark.parametrize(
    ("days_later", "sections", "promoted"),
    [(-1, {}, False), (0, {}, False), (0, {"seed": 1}, True), (1, {}, True)],
    ids=["a backfill", "a backfill of the same night", "that night with a mended config", "the next night"],
)
def test_what_may_replace_a_persons_choice(copied, days_later, sections, promoted):
    override(copied)
    assert run_step(passed_again(copied, days_later, **sections), "promote").facts.promoted == promoted


def test_a_child_model_does_not_put_a_night_under_way_out_of_date(copied):
    night = passed_again(copied, days_later=1)
    add_forgotten(copied.warehouse, ["u1"])
    stop_serving(copied.config)
    assert run_step(night, "promote").facts.promoted
    assert actions(copied.warehouse) == ["promote", "forget", "promote"]
    assert not champion(copied).knows("u1")


def test_an_approval_promotes_once_and_without_forgotten_users(waiting):
    run_id = waiting.promoted.run.run_id
    assert f"fairrec approve {run_id}" in fairrec(waiting.path, "status")
    add_forgotten(waiting.warehouse, ["u1"])
    for _ in range(2):
        fairrec(waiting.path, "approve", run_id, "--reason", "Ticket 12.")
    (entry,) = Ledger(waiting.warehouse, "demo").entries()
    assert entry.reason.startswith("Approved. Ticket 12.")
    assert not champion(waiting).knows("u1")


def test_an_approval_is_bound_to_the_verdict_the_model_and_the_rules(waiting):
    run_id = waiting.promoted.run.run_id
    with pytest.raises(InputError, match="its verdict is fail"):
        fairrec(waiting.path, "approve", waiting.blocked.run.run_id)
    (waiting.warehouse.model_folder(waiting.promoted.models["release"]) / "items.parquet").write_bytes(b"")
    with pytest.raises(InputError, match="cut short or changed"):
        fairrec(waiting.path, "approve", run_id)
    waiting.edit(gate={"rules": [{"metric": "ndcg@10", "min": 0.001}]})
    with pytest.raises(InputError, match="changed after the verdict"):
        fairrec(waiting.path, "approve", run_id)
    assert not actions(waiting.warehouse)


def test_retention_spares_a_run_for_as_long_as_it_can_be_approved(waiting):
    waiting.edit(retention={"runs_days": 0})
    found = plan_retention(waiting.config)
    assert [run.run_id for run in found.kept] == [waiting.promoted.run.run_id]
    assert found.models == {waiting.promoted.models["release"]}
    override(waiting)
    assert not plan_retention(waiting.config).kept


def test_one_names_retention_is_not_applied_to_another(copied):
    copied.edit(name="other", retention={"runs_days": 0})
    assert len(plan_retention(copied.config).kept) == 2


def test_mlflow_follows_the_ledger_and_catches_up_after_a_failure(copied, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(copied.folder)
    import mlflow

    copied.edit(mlflow={"tracking_uri": "sqlite:///mlflow.db"})
    with monkeypatch.context() as without_the_extra:
        without_the_extra.setitem(sys.modules, "mlflow", None)
        said = override(copied)
    assert "is now the champion" in said and "install fairrec[mlflow]" in said
    assert actions(copied.warehouse) == ["promote", "override"]

    client = mlflow.MlflowClient(*[f"sqlite:///{copied.folder / 'mlflow.db'}"] * 2)

    def aliased():
        return client.get_model_version_by_alias("demo", "champion").source

    def folder_of(night):
        return str(copied.warehouse.model_folder(night.models["release"]))

    assert len(run_step(copied.promoted, "report").notes) == 1
    assert aliased() == folder_of(copied.blocked)
    fairrec(copied.path, "rollback", "--reason", "too unfair after all")
    assert aliased() == folder_of(copied.promoted)
    fairrec(copied.path, "rollback", "--reason", "no, it was fine", "--to", copied.blocked.models["release"])
    assert aliased() == folder_of(copied.blocked)
    fairrec(copied.path, "retire", "--reason", "the feed is closed")
    assert not client.get_registered_model("demo").aliases
    assert len(client.search_model_versions()) == 2

    logged = client.search_runs([client.get_experiment_by_name("demo").experiment_id])
    assert sorted(run.data.tags["fairrec.verdict"] for run in logged) == ["fail", "pass"]
    for run in logged:
        rows = copied.warehouse.rows("metrics", run_id=run.data.tags["fairrec.run_id"], model="candidate")
        ndcg = next(row["value"] for row in rows if row["metric"] == "ndcg@10" and row["attribute"] is None)
        assert run.data.metrics["ndcg_at_10"] == pytest.approx(ndcg)
        assert "inter_group_accuracy/item.creator_size/small" in run.data.metrics


def test_a_store_that_refuses_does_not_hide_a_promotion(waiting, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    waiting.edit(mlflow={"tracking_uri": "nowhere://store"})
    said = fairrec(waiting.path, "approve", waiting.promoted.run.run_id)
    assert "is now the champion" in said and "is not up to date" in said
    assert actions(waiting.warehouse) == ["promote"]
