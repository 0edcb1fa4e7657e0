"""Removes users from what is served and from the tables. Maintenance then takes the old files away."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple
from unicodedata import normalize

import pyarrow.compute as pc

from fairrec.config import Config
from fairrec.config.operations import Mlflow
from fairrec.ingest.binding import require_own_tables
from fairrec.io.readers.values import PADDING
from fairrec.operations.changes import ChampionChange
from fairrec.operations.notes import clear_notes
from fairrec.pipeline.context import spark_for
from fairrec.pipeline.examples import remove_examples
from fairrec.registry.forgotten import TABLE as FORGOTTEN
from fairrec.registry.forgotten import add_forgotten, fit_to_serve, forgotten_hashes, user_hash
from fairrec.registry.ledger import CHAMPIONS_LOCK, Entry, Ledger, names
from fairrec.registry.models import ExternalModel, open_model
from fairrec.registry.tracking import tell_mlflow
from fairrec.serving.table import follow_ledger
from fairrec.spark.erasing import erase_everywhere
from fairrec.warehouse import Warehouse
from fairrec.warehouse.partitions import delete_rows
from fairrec.warehouse.runs import Run
from fairrec.warehouse.tables import TABLES, with_users
from fairrec_core.errors import InputError


class Succession(NamedTuple):
    changes: list[ChampionChange]
    problems: list[str]  # of the champions that could not be read, and so may still know a forgotten user


class Erasure(NamedTuple):
    """It names no user, as logs are kept."""

    users: int
    unknown: int  # of them, those whom neither `events` nor `users` had
    rows: dict[str, int]  # deleted, by table
    succession: Succession
    external: list[str]  # the names whose champion is kept outside fairrec


def forget(config: Config, user_ids: Collection[str]) -> Erasure:
    """Safe to run again, which also finishes one that was cut off."""
    if isinstance(user_ids, str):  # each of its letters would be forgotten in its place
        raise InputError("the user ids are one text. Give a list of ids, even of one.")
    warehouse = Warehouse(config.warehouse)
    given = {user_id.strip(PADDING) for user_id in user_ids}
    people = {normalize("NFC", one) for one in given}  # as ingest stores an id. Older rows may have another form
    users = sorted(given | people | {normalize("NFD", one) for one in people})
    if not users or "" in users:
        raise InputError("a user id is empty, or none was given. Name the users, or a file of them with --file.")
    warehouse.require_existing()
    with warehouse.lock("ingest"):  # no ingest may store them again meanwhile, and no plan pin half of the change
        require_own_tables(warehouse)
        unknown = people - _known(warehouse, users)
        add_forgotten(warehouse, users)
        succession = stop_serving(config)
        readable = [] if succession.problems else names(warehouse)
        external = [name for name in readable if _is_external(warehouse, Ledger(warehouse, name).champion_id())]
        clear_notes(warehouse, users)
        remove_examples(warehouse)
        rows = erase_everywhere(spark_for(config), warehouse, users) | erase_from_small_tables(warehouse)
    return Erasure(len(people), len(unknown), rows, succession, external)


def erase_from_small_tables(warehouse: Warehouse) -> dict[str, int]:
    """All who were ever forgotten, from the tables that delta-rs writes. Returns the rows deleted, by table."""
    erased = {}
    for table, column in with_users("delta-rs").items():
        hashes = forgotten_hashes(warehouse)
        if TABLES[table].by_name:
            erased[table] = delete_rows(warehouse, table, column, partial(_forgotten_among, hashes))
            continue
        with warehouse.lock(table):
            rows = warehouse.rows(table)
            kept = [row for row in rows if row[column] is None or user_hash(row[column]) not in hashes]
            erased[table] = len(rows) - len(kept)
            if erased[table]:  # the Delta log would keep the ids in the condition of a delete
                warehouse.overwrite(table, kept, schema_mode="merge")
    return erased


def _forgotten_among(hashes: Collection[str], user_ids: Sequence[str]) -> list[str]:
    return [user_id for user_id in user_ids if user_hash(user_id) in hashes]


def _known(warehouse: Warehouse, users: Sequence[str]) -> set[str]:
    """A mistyped id would otherwise go unnoticed among the others."""
    known: set[str] = set()
    for table in ("events", "users"):
        if (found := warehouse.read(table, columns=["user_id"], where=pc.field("user_id").isin(users))) is not None:
            known.update(normalize("NFC", one) for one in found["user_id"].unique().to_pylist())
    return known


def stop_serving(config: Config) -> Succession:
    """Gives each name a champion that knows no forgotten user."""
    warehouse = Warehouse(config.warehouse)
    succession = Succession([], [])
    for name in names(warehouse):
        try:
            with warehouse.lock(CHAMPIONS_LOCK):
                entry = Ledger(warehouse, name).append(partial(_propose, warehouse))
        except InputError as error:  # one damaged champion must not keep the users in the others
            succession.problems.append(str(error))
            continue
        is_own = name == config.name
        warnings = follow_ledger(warehouse, name, config if is_own else None)
        warnings += tell_mlflow(warehouse, name, config.mlflow if is_own else _mlflow_of(warehouse, name))
        if entry or warnings:
            succession.changes.append(ChampionChange(entry, warnings))
    return succession


def _propose(warehouse: Warehouse, entries: Sequence[Entry]) -> Entry | None:
    last = entries[-1]
    if last.model_id is None or warehouse.version(FORGOTTEN) is None:
        return None
    stored = open_model(warehouse, last.model_id)
    if isinstance(stored, ExternalModel) and not stored.policy.calibration:
        return None
    if (child := fit_to_serve(warehouse, last.model_id).model_id) == last.model_id:
        return None
    return Entry(last.name, last.day, "forget", child, last.run_id, reason="Left out the forgotten users.")


def _is_external(warehouse: Warehouse, model_id: str | None) -> bool:
    return model_id is not None and isinstance(open_model(warehouse, model_id), ExternalModel)


def _mlflow_of(warehouse: Warehouse, name: str) -> Mlflow | None:
    runs = Run.find(warehouse, name=name)
    return runs[-1].mlflow if runs else None
