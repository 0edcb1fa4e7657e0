"""Where a name stands."""

from fairrec.decisions import MANIFEST, Decision
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run


def latest_decision(warehouse: Warehouse, name: str) -> Decision | None:
    for run in reversed(Run.find(warehouse, name=name)):
        folder = warehouse.decision_folder(run.name, run.day, run.run_id)
        if (folder / MANIFEST).exists():
            return Decision.read(folder)
    return None
