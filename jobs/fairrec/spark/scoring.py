"""Lists, pair scores and predictions, computed in the executors."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairrec.spark.devices import best_device
from fairrec.spark.executors import BatchScorer
from fairrec.spark.tables import spark_schema
from fairrec.warehouse.datasets import Part

SCORED_PAIR = ["user_id", "request_id", "clicked_item", "other_item", "level"]


def users_to_serve(served: DataFrame, events: DataFrame) -> DataFrame:
    """Each user's history and later clicks, and whether they clicked a cold item. `events` are the data set's."""
    part = F.col("part")
    parts = [one.value for one in (Part.HISTORY, Part.LATER, Part.COLD_TRUTH)]
    relevant = events.filter(part.isin(parts)).select("user_id", "item_id", "part")
    return (
        relevant.unionByName(served, allowMissingColumns=True)
        .groupBy("user_id")
        .agg(
            F.collect_set(F.when(part == Part.HISTORY.value, F.col("item_id"))).alias("history"),
            F.collect_set(F.when(part == Part.LATER.value, F.col("item_id"))).alias("later"),
            (F.count_if(part == Part.COLD_TRUTH.value) > 0).alias("likes_cold"),
        )
    )


def recommendations(users: DataFrame, scorer: BatchScorer) -> DataFrame:
    scorer = replace(scorer, device=best_device(scorer.device))  # or every executor would import torch to look
    return users.mapInArrow(scorer.lists, spark_schema("recommendations"))


def pair_scores(pairs: DataFrame, scorer: BatchScorer) -> DataFrame:
    return pairs.select(*SCORED_PAIR).mapInArrow(scorer.pair_scores, spark_schema("pair_scores"))


def predictions(ratings: DataFrame, scorer: BatchScorer) -> DataFrame:
    return ratings.select("user_id", "item_id", "rating").mapInArrow(scorer.predictions, spark_schema("predictions"))
