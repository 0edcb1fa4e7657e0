"""Writes `recommendations`, `pair_scores` and `predictions` for the candidate, the champion and the baseline."""

import math

import numpy as np
from pyspark.sql import functions as F

from fairrec.spark import scoring
from fairrec.spark.executors import COLD, PAIRS, PREDICTIONS, SERVED, Worker
from fairrec.steps.frames import dataset_events, read_run, replace_run
from fairrec.steps.night import Night, StepResult
from fairrec.warehouse.datasets import Part
from fairrec.warehouse.files import read_parquet
from fairrec.warehouse.models import StoredModel
from fairrec_core.evidence import CANDIDATE, CHAMPION
from fairrec_core.tuning.measure import list_length

USERS_A_TASK = 100_000


def worker_of(night: Night) -> Worker:
    evaluation, measures = night.config.evaluation, night.config.measures
    lengths = list_length(measures, "lists", evaluation.k), list_length(measures, "cold_lists", evaluation.mdg_k)
    without = night.facts("train")["without_cold_lists"]
    return Worker(str(night.warehouse), night.run.run_id, night.models, *lengths, without)


def score(night: Night) -> StepResult:
    worker, events, dataset = worker_of(night), dataset_events(night), night.dataset
    stored = {role: StoredModel(night.warehouse, model_id) for role, model_id in night.models.items()}
    for model in stored.values():
        model.verify()  # here the error is a clear one, and in an executor it would be a stack trace
    kinds = {role: [SERVED] for role in stored}

    served = night.spark.read.parquet(str(dataset.folder / "served.parquet"))
    tasks = max(night.spark.sparkContext.defaultParallelism, math.ceil(night.facts("dataset")["users"] / USERS_A_TASK))
    users = scoring.users_to_serve(served, events).repartition(tasks, "user_id")
    replace_run(night, "recommendations", scoring.recommendations(users, worker))
    tables = ["recommendations"]
    for role in kinds:
        kinds[role] += [COLD] if dataset.has(Part.COLD_TRUTH) and role not in worker.without_cold_lists else []

    if night.facts("pairs")["gate"]:
        pairs = read_run(night, "pairs").filter(F.col("warm") & (F.col("side") == "gate"))
        replace_run(night, "pair_scores", scoring.pair_scores(pairs, worker))
        tables.append("pair_scores")
        kinds = {role: [*own, PAIRS] for role, own in kinds.items()}
    predicting = [role for role, model in stored.items() if model.manifest.predicts_ratings]
    if predicting and dataset.has(Part.RATINGS):
        ratings = events.filter(F.col("part") == Part.RATINGS.value)
        replace_run(night, "predictions", scoring.predictions(ratings, worker))
        tables.append("predictions")
        kinds |= {role: [*kinds[role], PREDICTIONS] for role in predicting}
    return StepResult(notes=_unknowns(night, stored), facts={"tables": tables, "kinds": kinds})


def _unknowns(night: Night, stored: dict[str, StoredModel]) -> list[str]:
    served, items = read_parquet(night.dataset.folder / "served.parquet")["user_id"], night.dataset.items
    taste = night.dataset.users.table["taste"].take(night.dataset.users.ids.encode(served))
    notes = [f"{taste.null_count:,} of {len(served):,} users have no click to train on."] if taste.null_count else []
    for role in (CANDIDATE, CHAMPION):
        if role in stored:
            model = stored[role].model
            users = np.count_nonzero(model.users.encode(served) < 0)
            new = 0 if model.encoder else np.count_nonzero((model.items.encode(items.ids.ids) < 0) | ~items.warm)
            if users or new:
                notes.append(f"The {role} gives its default score to {users:,} unknown users and {new:,} new items.")
    return notes
