"""Writes `recommendations`, `pair_scores` and `predictions` for the candidate, the champion and the baseline."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairrec.io.files import read_parquet, remove
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.external_tables import Answers
from fairrec.pipeline.frames import dataset_events, gate_pairs, list_lengths, replace_run, served_users
from fairrec.registry.models import StoredModel
from fairrec.spark import scoring
from fairrec.spark.executors import COLD, PAIRS, PREDICTIONS, SERVED, BatchScorer
from fairrec.warehouse.datasets import Part
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE, CHAMPION

USERS_A_TASK = 100_000


def batch_scorer_of(night: RunContext) -> BatchScorer:
    return BatchScorer(
        str(night.warehouse),
        night.run.run_id,
        night.models,
        *list_lengths(night),
        without_cold_lists=night.facts("train")["without_cold_lists"],
        device=night.config.training.device,
        spec=night.config.evaluation.spec(night.config.gate),
    )


def score(night: RunContext) -> StepResult:
    scorer = batch_scorer_of(night)
    dataset = night.dataset
    has_pairs = night.facts("pairs")["gate"] > 0
    stored = {role: StoredModel(night.warehouse, model_id) for role, model_id in night.models.items()}
    _verify(night, stored)
    kinds = {role: [SERVED] for role in stored}
    for role in kinds:
        kinds[role] += [COLD] if dataset.has(Part.COLD_TRUTH) and role not in scorer.without_cold_lists else []
        kinds[role] += [PAIRS] if has_pairs else []

    artifacts = {role: model.manifest.artifact for role, model in stored.items() if model.manifest.artifact}
    answers = Answers(night, artifacts, kinds)
    their_lists = answers.recommendations()
    their_pairs = answers.pair_scores()
    stored = {role: model for role, model in stored.items() if role not in artifacts}
    scorer = replace(scorer, models={role: model.model_id for role, model in stored.items()})

    tasks = max(night.spark.sparkContext.defaultParallelism, math.ceil(night.facts("dataset")["users"] / USERS_A_TASK))
    users = served_users(night).repartition(tasks, "user_id")
    replace_run(night, "recommendations", _united(scoring.recommendations(users, scorer), their_lists))
    tables = ["recommendations"]
    if has_pairs:
        replace_run(night, "pair_scores", _united(scoring.pair_scores(gate_pairs(night), scorer), their_pairs))
        tables.append("pair_scores")
    predicting = [role for role, model in stored.items() if model.manifest.predicts_ratings]
    if predicting and dataset.has(Part.RATINGS):
        ratings = dataset_events(night).filter(F.col("part") == Part.RATINGS.value)
        replace_run(night, "predictions", scoring.predictions(ratings, scorer))
        tables.append("predictions")
        kinds |= {role: [*kinds[role], PREDICTIONS] for role in predicting}
    facts = {"tables": tables, "kinds": kinds, "digests": answers.digests}
    return StepResult(notes=_unknowns(night, stored), facts=facts)


def _united(ours: DataFrame, theirs: list[DataFrame]) -> DataFrame:
    return reduce(lambda rows, more: rows.unionByName(more), theirs, ours)


def _verify(night: RunContext, stored: dict[str, StoredModel]) -> None:
    """Here the error is a clear one, and in an executor it would be a stack trace."""
    for model in stored.values():
        try:
            model.verify()
        except InputError as error:
            if model.model_id == night.run.champion_id:
                raise
            remove(night.result_path("train"))
            raise InputError(f"{error} As this night made it, running `train` again is enough.") from None


def _unknowns(night: RunContext, stored: dict[str, StoredModel]) -> list[str]:
    served = read_parquet(night.dataset.folder / "served.parquet")["user_id"]
    items = night.dataset.items
    taste = night.dataset.users.table["taste"].take(night.dataset.users.ids.encode(served))
    notes = [f"{taste.null_count:,} of {len(served):,} users have no click to train on."] if taste.null_count else []
    for role in (CANDIDATE, CHAMPION):
        if role in stored:
            model = stored[role].model
            users = np.count_nonzero(model.users.encode(served) < 0)
            is_given = stored[role].manifest.origin.recipe.get("model", {}).get("kind") == "vectors"  # cold ones too
            lacking = (model.items.encode(items.ids.ids) < 0) | ~(items.warm | is_given)
            new = 0 if model.encoder else np.count_nonzero(lacking)
            if users or new:
                notes.append(f"The {role} gives its default score to {users:,} unknown users and {new:,} new items.")
    return notes
