"""The line of champions that rollbacks go back along."""

from collections.abc import Sequence

from fairrec.registry.ledger import Entry
from fairrec.registry.successors import current_form
from fairrec.warehouse import Warehouse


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
