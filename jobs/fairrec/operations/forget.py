"""Removes users from what is served and from the tables. Maintenance then takes the old files away."""

from collections.abc import Collection, Sequence
from functools import partial

import pyarrow.compute as pc

from fairrec.config import Config
from fairrec.config.operations import Mlflow
from fairrec.ingest.binding import require_own_tables
from fairrec.io.readers.values import PADDING
from fairrec.operations.notes import clear_notes
from fairrec.pipeline.context import spark_for
from fairrec.registry.forgotten import TABLE as FORGOTTEN
from fairrec.registry.forgotten import add_forgotten, fit_to_serve
from fairrec.registry.ledger import TURN, Entry, Ledger, names
from fairrec.registry.models import StoredModel
from fairrec.registry.tracking import tell_mlflow
from fairrec.spark.erasing import erase_everywhere
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.errors import InputError


def forget(config: Config, user_ids: Collection[str]) -> list[str]:
    """Safe to run again, which also finishes one that was cut off. No sentence names a user, as logs are kept."""
    if isinstance(user_ids, str):  # each of its letters would be forgotten in its place
        raise InputError("the user ids are one text. Give a list of ids, even of one.")
    warehouse = Warehouse(config.warehouse)
    users = sorted({user_id.strip(PADDING) for user_id in user_ids})
    if not users or "" in users:
        raise InputError("a user id is empty, or none was given. Name the users, or a file of them with --file.")
    warehouse.require_existing()
    with warehouse.lock("ingest"):  # no ingest may store them again meanwhile, and no plan pin half of the change
        require_own_tables(warehouse)
        strangers = _strangers(warehouse, users)
        add_forgotten(warehouse, users)
        notes, problems = stop_serving(config)
        notes += [
            f"The champion of {name} is kept outside fairrec, so its owners must remove them from it."
            for name in (() if problems else names(warehouse))
            if _is_outside(warehouse, Ledger(warehouse, name).champion_id())
        ]
        clear_notes(warehouse, users)
        erased = erase_everywhere(spark_for(config), warehouse, users)
    counts = ", ".join(f"{rows:,} of {table}" for table, rows in erased.items() if rows)
    notes.append(f"Removed rows: {counts}." if counts else "No table holds a row of theirs.")
    if strangers:
        notes.append(
            f"{strangers:,} of the {len(users):,} ids were in neither `events` nor `users`. Unless they were "
            "forgotten before, check that they are written as in the logs."
        )
    notes.append("Later ingests leave them out. Old files hold their ids until `fairrec maintain` has run.")
    if problems:
        raise InputError(" ".join(["a champion could not be read, and may still know them:", *problems, *notes]))
    return notes


def _strangers(warehouse: Warehouse, users: Sequence[str]) -> int:
    """A mistyped id would otherwise go unnoticed among the others."""
    unseen = set(users)
    for table in ("events", "users"):
        if (found := warehouse.read(table, columns=["user_id"], where=pc.field("user_id").isin(users))) is not None:
            unseen -= set(found["user_id"].unique().to_pylist())
    return len(unseen)


def stop_serving(config: Config) -> tuple[list[str], list[str]]:
    """Gives each name a champion that knows no forgotten user. Returns what was done, and what could not be."""
    warehouse, notes, problems = Warehouse(config.warehouse), [], []
    for name in names(warehouse):
        try:
            with warehouse.lock(TURN):
                entry = Ledger(warehouse, name).append(partial(_propose, warehouse))
        except InputError as error:  # one damaged champion must not keep the users in the others
            problems.append(str(error))
            continue
        if entry:
            notes.append(f"Model {entry.model_id}, which does not know them, is now the champion of {name}.")
        notes += tell_mlflow(warehouse, name, config.mlflow if name == config.name else _mlflow_of(warehouse, name))
    return notes, problems


def _propose(warehouse: Warehouse, entries: Sequence[Entry]) -> Entry | None:
    last = entries[-1]
    if last.model_id is None or warehouse.version(FORGOTTEN) is None or _is_outside(warehouse, last.model_id):
        return None
    if (child := fit_to_serve(warehouse, last.model_id).model_id) == last.model_id:
        return None
    return Entry(last.name, last.day, "forget", child, last.run_id, reason="Left out the forgotten users.")


def _is_outside(warehouse: Warehouse, model_id: str | None) -> bool:
    return model_id is not None and StoredModel(warehouse, model_id).manifest.artifact is not None


def _mlflow_of(warehouse: Warehouse, name: str) -> Mlflow | None:
    runs = Run.find(warehouse, name=name)
    return runs[-1].mlflow if runs else None
