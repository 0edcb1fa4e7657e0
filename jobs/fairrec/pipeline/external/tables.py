"""The Spark side of an external model: `dataset` exports what its team needs, and `score` takes in its tables."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from fairrec.external.handover import COLD_LISTS, LISTS, PAIRS, REQUEST, Handover, Request
from fairrec.external.kinds import External, Scores
from fairrec.io.files import digest_of, parquet_bytes, parquet_dataset, remove, write_json, write_whole
from fairrec.io.readers.tables import reading
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.external.candidate import WAITING
from fairrec.pipeline.reference_models import comparable_champion
from fairrec.pipeline.run_tables import events_with_roles, gate_pairs, list_lengths, served_users
from fairrec.registry.artifacts import Artifact
from fairrec.registry.models import ExternalModel
from fairrec.spark import handover as frames
from fairrec.spark.executors import COLD, SERVED
from fairrec.warehouse.datasets import Part
from fairrec_core.data import Role
from fairrec_core.errors import InputError, NotYetError, suggest
from fairrec_core.metrics import metric_named

LIST_TABLES = {SERVED: LISTS, COLD: COLD_LISTS}


def asks_for_cold_lists(night: RunContext) -> bool:
    """A team has to rank the new items only where a rule reads that ranking."""
    ruled = any("cold_lists" in metric_named(rule.metric).needs for rule in night.config.gate.rules)
    return ruled and night.dataset.has(Part.COLD_TRUTH)


def export(night: RunContext) -> None:
    """Does nothing on a night whose models are all our own."""
    model = night.config.model
    run = night.run
    champion, _ = comparable_champion(night)
    reference = champion.artifact if isinstance(champion, ExternalModel) else None
    tables: dict[str, DataFrame] = {}
    answers = []
    if isinstance(model, External):
        events = events_with_roles(night)
        tables = {
            "train": frames.training_events(events),
            "leave_out": frames.events_to_leave_out(events, run.boundaries),
        }
    if isinstance(model, Scores) or reference:
        tables["users"] = frames.users_to_list(served_users(night), repeats=night.config.evaluation.repeats)
        answers = [LISTS, COLD_LISTS] if asks_for_cold_lists(night) else [LISTS]
        if night.output(graph.PAIRS).gate:
            tables[PAIRS] = frames.items_of_pairs(gate_pairs(night))
            answers.append(PAIRS)
    if not tables:
        return
    folder = Handover.of(night.warehouse, run).folder
    items = night.dataset.items
    remove(folder / REQUEST)
    for name, frame in tables.items():
        frame.write.parquet(str(folder / name), "overwrite")
    catalogue = items.with_columns(cold=items.has_role(Role.COLD_TEST)).table.drop_columns("role")
    write_whole(folder / "items" / "part.parquet", parquet_bytes(catalogue))
    k, cold_k = list_lengths(night)
    request = Request(
        warehouse=str(night.warehouse),
        **run.key,
        kind=model.kind,
        train_until=run.train_until,
        last_day=run.tune_until,
        tables=(*tables, "items"),
        answers=tuple(answers),
        k=k,
        cold_k=cold_k,
        champion=reference,
    )
    write_json(folder / REQUEST, request)


@dataclass
class Answers:
    """The checked tables of the models that enter as scores, by role."""

    night: RunContext
    artifacts: Mapping[str, Artifact]
    kinds: Mapping[str, list[str]]  # what each role is scored on

    def __post_init__(self) -> None:
        self.handover = Handover.of(self.night.warehouse, self.night.run)
        self.paths = {
            (role, kind): self.handover.answer_path(artifact, LIST_TABLES.get(kind, PAIRS))
            for role, artifact in self.artifacts.items()
            for kind in self.kinds[role]
        }
        self.digests = {str(path): digest_of(path) for path in self.paths.values()}
        if missing := [f"{path} (the {role})" for (role, _), path in self.paths.items() if not self.digests[str(path)]]:
            raise NotYetError(WAITING.format(what=", ".join(missing), folder=self.handover.folder))

    def recommendations(self) -> list[DataFrame]:
        return [self._lists(role, kind) for role, kind in self.paths if kind in LIST_TABLES]

    def pair_scores(self) -> list[DataFrame]:
        scored = {
            role: frames.pair_scores(self._read(role, kind, frames.SHOWN), gate_pairs(self.night), path)
            for (role, kind), path in self.paths.items()
            if kind not in LIST_TABLES
        }
        return [frame.withColumn("model", F.lit(role)) for role, frame in scored.items()]

    def _lists(self, role: str, kind: str) -> DataFrame:
        users = self.night.spark.read.parquet(str(self.handover.folder / "users"))
        items = self.night.dataset.items
        ids = items.ids.ids
        k, cold_k = list_lengths(self.night)
        if kind == COLD:
            users = users.filter("needs_cold_list").withColumn("seen", F.array().cast("array<string>"))
            ids = ids.filter(items.has_role(Role.COLD_TEST))
            k = cold_k
        among = self.night.spark.createDataFrame(pa.table({"item_id": ids}))
        lists = frames.lists(self._read(role, kind, frames.LISTED), users, among, len(ids), k, self.paths[role, kind])
        return lists.withColumns({"model": F.lit(role), "list": F.lit(kind)})

    def _read(self, role: str, kind: str, ids: list[str]) -> DataFrame:
        """Arrow looks first, because it says in one line what is wrong with a file."""
        path = self.paths[role, kind]
        with reading(path, "parquet"):
            parts = parquet_dataset(path)
            parts.count_rows()
        for name in [*ids, "score"]:
            if name not in parts.schema.names:
                raise InputError(f"{path} has no column {name!r}. {suggest(name, parts.schema.names)}")
        # Spark must not look at the other columns: it cannot read the times that pandas writes.
        wanted = pa.schema(field for field in parts.schema if field.name in (*ids, "score", "rank"))
        try:
            schema = from_arrow_schema(wanted)
        except TypeError:
            found = ", ".join(f"{field.name} is {field.type}" for field in wanted)
            raise InputError(f"{path}: {found}. Store ids as text, and scores as float32 or float64.") from None
        return frames.typed(self.night.spark.read.schema(schema).parquet(str(path)), ids)
