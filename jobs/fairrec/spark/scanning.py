"""A scan in two passes over whole users, each of which gives the driver only sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairrec.spark import measuring
from fairrec.spark.executors import EvidenceAggregator
from fairrec.warehouse.datasets import Dataset
from fairrec_core.evidence import CANDIDATE, Evidence
from fairrec_core.evidence.arrow import from_table, to_table
from fairrec_core.metrics import Observations, metric_named
from fairrec_core.scan import Scan
from fairrec_core.scan.confirm import suspect_sums
from fairrec_core.scan.groups import SearchSpace
from fairrec_core.scan.scanning import scan_sums
from fairrec_core.scan.search import empty_sums, search_sums
from fairrec_core.scan.shortlist import Suspect


@lru_cache(maxsize=1)
def _space(dataset: Dataset) -> SearchSpace:
    """Each worker finds the same groups as the driver, so they need not travel."""
    return SearchSpace.of(dataset.users, dataset.items)


@dataclass(frozen=True)
class ShardScanner:
    aggregator: EvidenceAggregator  # of the candidate alone
    metrics: Sequence[str]
    suspects: Sequence[Suspect] = ()

    @property
    def shards(self) -> int:
        return self.aggregator.shards

    def search(self, key: tuple[pa.Scalar], rows: pa.Table) -> pa.Table:
        """The entries of the shard's `search_sums` that are not 0."""
        space, seen = self._shard(key, rows)
        vector = search_sums(space, list(map(metric_named, self.metrics)), seen)
        slots = np.flatnonzero(vector)
        return pa.table({"slot": slots, "total": vector[slots]})

    def sums(self, key: tuple[pa.Scalar], rows: pa.Table) -> pa.Table:
        space, seen = self._shard(key, rows)
        return to_table(suspect_sums(space, self.suspects, seen))

    def _shard(self, key: tuple[pa.Scalar], rows: pa.Table) -> tuple[SearchSpace, Observations]:
        space = _space(self.aggregator.scorer.dataset).of_users(self.aggregator.users_of(key))
        return space, self.aggregator.observed(key, rows)[CANDIDATE]


def scan(parts: Sequence[DataFrame], aggregator: EvidenceAggregator, names: Sequence[str]) -> Scan:
    """`parts` have the columns of `measuring.ROW`, and `names` are those of the metrics."""
    dataset = aggregator.scorer.dataset
    space = SearchSpace.of(dataset.users, dataset.items)
    metrics = list(map(metric_named, names))

    def search(key, rows):  # type: ignore[no-untyped-def]  # Spark reads annotations as a request for another mode
        return ShardScanner(aggregator, names).search(key, rows)

    def measure(suspects: Sequence[Suspect]) -> Evidence:
        return from_table(measuring.evidence(parts, ShardScanner(aggregator, names, suspects)).toArrow())

    entries = measuring.by_shard(parts, aggregator.shards).applyInArrow(search, "slot long, total double")
    totals = entries.groupBy("slot").agg(F.sum("total").alias("total")).toArrow()
    sums, _ = empty_sums(space, metrics)
    sums[totals["slot"].to_numpy()] = totals["total"].to_numpy()
    return scan_sums(space, metrics, sums, measure)
