"""A warehouse of each released format, as that release wrote it, still opens whole."""

import json

import pytest

from fairrec import Decision, champion_artifact, load_config
from fairrec.registry.ledger import Ledger
from fairrec.registry.models import open_model
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec.warehouse.store import FORMAT
from tests.operations_support import fairrec, released
from tests.warehouses.write import EXPECTED, contents

ONE_NIGHT = [f"v{number}" for number in range(1, FORMAT + 1)]
MANY_NIGHTS = [f"v{number}-nights" for number in range(2, FORMAT + 1)]


@pytest.fixture
def folder(request, tmp_path):
    return released(request.param, tmp_path)


@pytest.mark.parametrize("folder", ONE_NIGHT + MANY_NIGHTS, indirect=True)
def test_every_table_and_model_holds_what_it_did(folder):
    expected = json.loads((folder / EXPECTED).read_text())
    found = contents(Warehouse(folder / "warehouse"))
    assert (found["rows"], found["served"]) == (expected["rows"], expected["served"])
    for table, columns in expected["columns"].items():
        assert set(columns) <= set(found["columns"][table])
    for model_id, scores in expected["scores"].items():
        assert found["scores"][model_id] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("folder", ONE_NIGHT, indirect=True)
def test_its_run_decision_and_ledger_are_understood(folder):
    warehouse = Warehouse(folder / "warehouse")
    (run,) = Run.find(warehouse)
    (entry,) = Ledger(warehouse, "demo").entries()
    decision = Decision.verify(warehouse.decision_folder(run.name, run.day, run.run_id))
    assert (decision.gate, decision.models["candidate"]) == (run.config.gate, entry.model_id)
    open_model(warehouse, entry.model_id).verify()
    assert entry.model_id in fairrec(folder / "fairrec.yaml", "status", exit_code=decision.verdict.exit_code)
    assert "overridden" in fairrec(folder / "fairrec.yaml", "history")


@pytest.mark.parametrize("folder", MANY_NIGHTS, indirect=True)
def test_its_releases_monitored_day_and_external_champion_are_understood(folder):
    warehouse = Warehouse(folder / "warehouse")
    runs = Run.find(warehouse)
    assert sorted(run.name for run in runs) == ["demo", "demo", "demo-monitor", "ranker"]
    for run in runs:
        decision = Decision.verify(warehouse.decision_folder(run.name, run.day, run.run_id))
        assert decision.gate.digest == run.gate.digest == run.config.gate.digest
        assert run.was_planned_with(run.config)
    entries = Ledger(warehouse, "demo").entries()
    assert [entry.action for entry in entries] == ["promote", "promote", "rollback"]
    assert {entry.rules for entry in entries[:2]} == {load_config(folder / "fairrec.yaml").gate.digest}
    assert entries[0].model_id in fairrec(folder / "fairrec.yaml", "status")
    assert champion_artifact(warehouse.path, "ranker").uri == "models:/ranker/1"
