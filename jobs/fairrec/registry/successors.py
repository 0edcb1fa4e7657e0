"""A model that knows a forgotten user has a successor: a child without that user, which stands in for it.

Its folder names the successor, and after maintenance holds nothing else but its manifest.
"""

from contextlib import suppress
from itertools import pairwise

from fairrec.io.files import children, exists, remove, write_whole
from fairrec.registry.models import MANIFEST, StoredModel, open_model, personal_folder
from fairrec.warehouse.store import Warehouse
from fairrec_core.errors import InputError

SUCCESSOR = "successor.txt"


def line_of(warehouse: Warehouse, model_id: str) -> list[str]:
    """The model, and its successors, oldest first."""
    line = [model_id]
    with suppress(FileNotFoundError):
        while (successor := (warehouse.model_folder(line[-1]) / SUCCESSOR).read_text()) not in line:
            line.append(successor)
    return line


def current_form(warehouse: Warehouse, model_id: str) -> str:
    return line_of(warehouse, model_id)[-1]


def usable(warehouse: Warehouse, model_id: str) -> StoredModel:
    """The model or its successor, verified."""
    if not exists(warehouse.model_folder(model_id)):
        raise InputError(
            f"the model {model_id} is not in {warehouse}. Maintenance removes models that are past `retention`. "
            "Restore its folder from a backup. If this is the champion, `fairrec rollback` or `fairrec retire` "
            "replaces it; a backfill whose champion is gone can run under another name."
        )
    line = line_of(warehouse, model_id)
    for parent, successor in pairwise(line):
        if open_model(warehouse, successor).manifest.origin.parent != parent:
            path = warehouse.model_folder(parent) / SUCCESSOR
            raise InputError(f"{path} names {successor}, which is not its child. Restore the file from a backup.")
    stored = open_model(warehouse, line[-1])
    stored.verify()
    return stored


def supersede(stored: StoredModel, child: StoredModel) -> None:
    write_whole(stored.warehouse.model_folder(stored.model_id) / SUCCESSOR, child.model_id.encode())


def clear_superseded(warehouse: Warehouse, model_id: str) -> None:
    remove(personal_folder(warehouse, model_id))
    for path in children(warehouse.model_folder(model_id)):
        if path.name not in (MANIFEST, SUCCESSOR):
            remove(path)
