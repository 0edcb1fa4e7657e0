"""The part of a team's answers that a policy is tuned on. It is read without Spark, and checked whole by `score`."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from upath import UPath

from fairrec.external.handover import COLD_LISTS, LISTED, LISTS, PAIRS, SHOWN, Handover
from fairrec.io.files import digest_of, parquet_dataset
from fairrec.io.readers.tables import reading
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.external.candidate import WAITING
from fairrec.registry.artifacts import Artifact
from fairrec_core.errors import InputError, NotYetError, suggest
from fairrec_core.evaluation import GroundTruth, ModelOutput
from fairrec_core.metrics import Lists, ScoredPairs, tables
from fairrec_core.remedies.tuned_policy import MOST_CANDIDATES


def answer_columns(path: UPath, ids: list[str]) -> pa.Schema:
    """The ids, the score and any rank. Arrow says in one line what is wrong with a file, which Spark does not."""
    with reading(path, "parquet"):
        parts = parquet_dataset(path)
        parts.count_rows()
    for name in [*ids, "score"]:
        if name not in parts.schema.names:
            raise InputError(f"{path} has no column {name!r}. {suggest(name, parts.schema.names)}")
    return pa.schema(one for one in parts.schema if one.name in (*ids, "score", "rank"))


@dataclass
class TuningAnswers:
    night: RunContext
    truth: GroundTruth  # of the tuning users
    excluded: sparse.csr_array  # what their lists leave out
    digests: dict[str, str | None] = field(default_factory=dict)  # of all that was read, by address

    def of(self, artifact: Artifact, role: str, *, by_rank: bool = False) -> ModelOutput:
        """A model's candidates and pairs. With `by_rank`, the team's ranks order the lists, if it gives any."""
        handover = Handover.of(self.night.warehouse, self.night.run)
        paths = {name: handover.answer_path(artifact, name) for name in handover.request.answers}
        self.digests |= {str(path): digest_of(path) for path in paths.values()}
        if missing := [f"{path} (the {role})" for path in paths.values() if not self.digests[str(path)]]:
            raise NotYetError(WAITING.format(what=", ".join(missing), folder=handover.folder))
        lists = self._lists(paths[LISTS], paths.get(COLD_LISTS), by_rank=by_rank)
        return ModelOutput(lists, pairs=self._pairs(paths[PAIRS]) if PAIRS in paths else None)

    def _read(self, path: UPath, ids: list[str], *, by_rank: bool = False) -> pa.Table:
        has_rank = "rank" in answer_columns(path, ids).names
        columns = {name: pc.field(name).cast(pa.string()) for name in ids}
        score = pc.field("rank" if by_rank and has_rank else "score").cast(pa.float64(), safe=False)
        columns["score"] = pc.negate(score) if by_rank and has_rank else score
        with reading(path, "parquet"):
            return parquet_dataset(path).to_table(columns, filter=columns["user_id"].isin(self.truth.users.ids.ids))

    def _lists(self, path: UPath, cold_path: UPath | None, *, by_rank: bool) -> Lists:
        users = self.truth.users
        items = self.truth.items
        rows = self._read(path, LISTED, by_rank=by_rank)
        if not len(rows):
            raise InputError(f"{path} lists none of the users in the table `users`. Write their ids as that has them.")
        if cold_path and not by_rank:  # the floor acts on new items that are no candidates yet too
            rows = pa.concat_tables([rows, self._read(cold_path, LISTED).join(rows, LISTED, join_type="left anti")])
        user = users.ids.encode(rows["user_id"])
        item = items.ids.encode(rows["item_id"])
        rows = rows.filter((item < 0) | ~self.excluded[user, item].astype(bool))
        return tables.lists(rows, users, items, str(path), min(int(np.bincount(user).max()), MOST_CANDIDATES))

    def _pairs(self, path: UPath) -> ScoredPairs | None:
        columns = ["user_id", "request_id", "clicked_item", "other_item", "level"]
        pairs = self.night.warehouse.read(
            "pairs", columns=columns, run_id=self.night.run.run_id, side="tune", warm=True
        )
        if pairs is None or not len(pairs := pairs.filter(self.truth.users.ids.encode(pairs["user_id"]) >= 0)):
            return None
        scores = self._read(path, SHOWN)
        asked = len(pairs)
        for side in ("clicked", "other"):
            named = scores.rename_columns({"item_id": f"{side}_item", "score": f"{side}_score"})
            pairs = pairs.join(named, ["user_id", "request_id", f"{side}_item"], join_type="left outer")
        if len(pairs) != asked or pairs["clicked_score"].null_count or pairs["other_score"].null_count:
            raise InputError(
                f"{path}: rows that were asked for are missing, or stand more than once. "
                "Give one finite score for each row of `pairs`."
            )
        pairs = pairs.sort_by([(name, "ascending") for name in columns])
        return tables.scored_pairs(pairs, self.truth.users, self.truth.items, str(path))
