"""A warehouse of each released format, as that release wrote it, still opens whole."""

import json
import tarfile
from pathlib import Path

import pytest

from fairrec import Decision
from fairrec.warehouse import Warehouse
from fairrec.warehouse.ledger import Ledger
from fairrec.warehouse.models import StoredModel
from fairrec.warehouse.runs import Run
from fairrec.warehouse.store import FORMAT
from tests.operations_support import fairrec
from tests.warehouses.write import EXPECTED, contents


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    with tarfile.open(Path(__file__).parent / "warehouses" / f"v{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_every_table_and_model_holds_what_it_did(folder):
    expected, found = json.loads((folder / EXPECTED).read_text()), contents(Warehouse(folder / "warehouse"))
    assert (found["rows"], found["served"]) == (expected["rows"], expected["served"])
    for table, columns in expected["columns"].items():
        assert set(columns) <= set(found["columns"][table])
    for model_id, scores in expected["scores"].items():
        assert found["scores"][model_id] == pytest.approx(scores, abs=1e-4)


def test_its_run_decision_and_ledger_are_understood(folder):
    warehouse = Warehouse(folder / "warehouse")
    (run,), (entry,) = Run.find(warehouse), Ledger(warehouse, "demo").entries()
    decision = Decision.verify(warehouse.decision_folder(run.name, run.day, run.run_id))
    assert (decision.gate, decision.models["candidate"]) == (run.config.gate, entry.model_id)
    StoredModel(warehouse, entry.model_id).verify()
    assert entry.model_id in fairrec(folder / "fairrec.yaml", "status", exit_code=decision.verdict.exit_code)
    assert "overridden" in fairrec(folder / "fairrec.yaml", "history")
