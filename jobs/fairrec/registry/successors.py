"""Which model takes another's place: after `forget`, and at a rollback.

A model that knows a forgotten user has a successor: a child without that user, which stands in for it.
Its folder names the successor, and after maintenance holds nothing else but its manifest.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from fairrec.io.files import children, exists, remove, write_whole
from fairrec.registry.ledger import Entry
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


def rollback_targets(warehouse: Warehouse, entries: Sequence[Entry]) -> list[Entry]:
    """Where one rollback after another would go. A champion that was rolled back or retired is not among them."""
    line: list[Entry] = []
    seated = False  # whether the line's end is the champion
    for entry in entries:
        if entry.action == "forget":  # its model is the successor of the one in the line
            continue
        if entry.action == "rollback" and (place := _place(warehouse, line, entry)) is not None:
            line = line[: place + 1]
            seated = True
            continue
        # However often a model was extended, two rollbacks leave it behind.
        if seated and (entry.action in ("rollback", "retire") or entry.action == line[-1].action == "extend"):
            line.pop()
        if seated := entry.model_id is not None:
            line.append(entry)
    return (line[:-1] if seated else line)[::-1]


def _place(warehouse: Warehouse, line: Sequence[Entry], rollback: Entry) -> int | None:
    target = current_form(warehouse, str(rollback.model_id))
    places = reversed(range(len(line)))
    return next((place for place in places if current_form(warehouse, str(line[place].model_id)) == target), None)
