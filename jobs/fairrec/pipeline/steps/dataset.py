"""Writes the run's data set: coded training shards, the catalogue, the users, histories and held-out events."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairrec.io.files import parquet_bytes, write_whole
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.external.tables import export
from fairrec.pipeline.outputs import DatasetOutput
from fairrec.pipeline.run_tables import dataset_events, events_with_roles, read_run
from fairrec.spark import datasets
from fairrec.warehouse.datasets import SHARD_ROWS, Part
from fairrec_core.data import Catalogue, Role, Users, Vocabulary
from fairrec_core.data.entities import Entities
from fairrec_core.data.profiles import with_habits
from fairrec_core.errors import InputError

MAX_FIT_PAIRS = 2_000_000


def dataset(night: RunContext) -> StepResult[DatasetOutput]:
    events = events_with_roles(night)
    folder = night.dataset.folder
    logged = datasets.user_counts(events).toArrow()
    users = _users(night, logged)
    items = _catalogue(night)
    shards = math.ceil(night.output(graph.SPLIT).train_events / SHARD_ROWS)
    training = datasets.training_shards(events, _codes(night, users), _codes(night, items), shards)
    training.write.parquet(str(folder / "train"), "overwrite")
    tuning_hashes = np.sort(Vocabulary(logged.filter(logged["tunes"])["user_id"]).hashes)[: night.config.tuning.users]
    parts = datasets.event_parts(events, int(tuning_hashes.max(initial=0)))
    parts.write.parquet(str(folder / "events"), "overwrite", "part")
    if not night.dataset.has(Part.HISTORY):
        raise InputError(
            f"none of the events to train on in {night.warehouse} is a click. "
            "Check columns.clicked, clicked_from_rating or the click log under `sources`."
        )

    users, items = _with_profiles(dataset_events(night), users, items)
    # Refuses a useless attribute before training.
    for slicing in {measure.by for measure in night.config.measures_of(items)}:
        items.segments(*slicing.item)
        users.segments(*slicing.user)
    tables = {"users": users.table, "items": items.table, "served": logged.select(["user_id"])} | _pairs(night)
    for name, table in tables.items():
        write_whole(folder / f"{name}.parquet", parquet_bytes(table))
    export(night)
    return StepResult(facts=DatasetOutput(users=len(logged), items=len(items)))


def _source(night: RunContext, table: str, version: int | None, ids: pa.ChunkedArray) -> pa.Table:
    """The rows of `items` or `users`, and empty ones for the ids that only the events know."""
    key = f"{table[:-1]}_id"
    stored = None if version is None else night.warehouse.read(table, version=version)
    logged = pa.table({key: ids})
    if stored is None:
        return logged
    missing = logged.filter(pc.invert(pc.is_in(ids, stored[key].combine_chunks())))
    return pa.concat_tables([stored, missing], promote_options="permissive")


def _trained_first(table: pa.Table, key: str, trained: pa.ChunkedArray) -> pa.Table:
    """So the codes in the training data do not depend on what is held out."""
    order = pa.table({"trained": pc.is_in(table[key], trained.combine_chunks()), "id": table[key]})
    return table.take(pc.sort_indices(order, [("trained", "descending"), ("id", "ascending")]))


def _users(night: RunContext, logged: pa.Table) -> Users:
    table = _source(night, "users", night.run.users_version, logged["user_id"])
    return Users(_trained_first(table, "user_id", logged.filter(logged["trains"])["user_id"]))


def _catalogue(night: RunContext) -> Catalogue:
    roles = night.warehouse.read("splits", columns=["item_id", "role"], run_id=night.run.run_id)
    assert roles is not None
    table = _source(night, "items", night.run.items_version, roles["item_id"])
    if "first_day" in table.column_names:
        exists = pc.field("first_day").is_null() | (pc.field("first_day") <= night.run.day)
        table = table.filter(exists | pc.field("item_id").isin(roles["item_id"].combine_chunks()))
    table = table.append_column("role", roles["role"].take(pc.index_in(table["item_id"], roles["item_id"])))
    warm = roles.filter(pc.field("role") == Role.WARM.value)["item_id"]
    return Catalogue(_trained_first(table, "item_id", warm))


def _codes(night: RunContext, entities: Entities) -> DataFrame:
    codes = {f"{entities.side}_id": entities.ids.ids, entities.side: np.arange(len(entities), dtype=np.int32)}
    return night.spark.createDataFrame(pa.table(codes))


def _with_profiles(events: DataFrame, users: Users, items: Catalogue) -> tuple[Users, Catalogue]:
    history = events.filter(F.col("part") == Part.HISTORY.value).select("user_id", "item_id").distinct()
    of_items = datasets.popularity(history).toArrow()
    of_users = datasets.habits(history, events.sparkSession.createDataFrame(of_items)).toArrow()
    popularity = np.zeros(len(items))
    popularity[items.ids.encode(of_items["item_id"])] = of_items["users"].to_numpy() / len(of_users)
    codes = users.ids.encode(of_users["user_id"])
    sizes = np.zeros(len(users), int)
    sizes[codes] = of_users["size"].to_numpy()
    totals = np.zeros(len(users))
    totals[codes] = of_users["users"].to_numpy() / len(of_users)
    return with_habits(users, sizes, totals / np.maximum(sizes, 1)), items.with_columns(popularity=popularity)


def _pairs(night: RunContext) -> dict[str, pa.Table]:
    none = pa.schema([(name, pa.int32() if name == "level" else pa.string()) for name in datasets.PAIR]).empty_table()
    counts = night.output(graph.PAIRS)
    if not counts.fit + counts.tune:
        return {"fit_pairs": none, "tune_pairs": none}
    pairs = read_run(night, "pairs").filter("warm")
    fit, tune = (pairs.filter(F.col("side") == side) for side in ("fit", "tune"))
    fit = datasets.some_pairs(fit, MAX_FIT_PAIRS) if counts.fit > MAX_FIT_PAIRS else fit.select(*datasets.PAIR)
    tune = datasets.pairs_of_users(tune, night.config.tuning.users)
    return {"fit_pairs": fit.toArrow(), "tune_pairs": tune.toArrow()}
