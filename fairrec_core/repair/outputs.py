"""What the metrics read of a model once a policy has ranked its candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairrec_core.data import Catalogue
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput
from fairrec_core.evidence import Measure
from fairrec_core.metrics import Lists, metric_named
from fairrec_core.policy import Batch, Policy
from fairrec_core.policy.batch import CodedTerm


@dataclass(frozen=True)
class Reranking:
    """One model's candidates and pairs on one scale, ready to be ranked under many offsets."""

    given: ModelOutput
    batch: Batch
    pair_scores: np.ndarray | None  # scaled, as pairs × 2
    length: int
    cold_length: int
    cold: np.ndarray | None  # a mask of the new candidates, if a metric ranks those alone

    @classmethod
    def of(
        cls, given: ModelOutput, truth: GroundTruth, scale: str, spec: EvalSpec, measures: Sequence[Measure]
    ) -> "Reranking":
        batch = batch_of(given, len(truth.users), truth.items, scale)
        pair_scores = None
        if (pairs := given.pairs) is not None:
            items = np.column_stack([pairs.clicked, pairs.other])
            scores = np.column_stack([pairs.clicked_score, pairs.other_score])
            pair_scores = batch.pair_scores(np.zeros(len(truth.items)), pairs.user, items, scores)
        cold = None
        ranks_new_items = any("cold_lists" in metric_named(one.metric).needs for one in measures)
        if ranks_new_items and truth.cold_clicks is not None and not truth.items.warm.all():
            cold = np.append(~truth.items.warm, False)[batch.items]
        length, cold_length = (min(one, batch.items.shape[1]) for one in spec.list_lengths(measures))
        return cls(given, batch, pair_scores, length, cold_length, cold)

    def output(self, offsets: np.ndarray, terms: Sequence[CodedTerm] = (), depth: int = Policy.depth) -> ModelOutput:
        output = replace(self.given)
        if self.given.lists is not None:
            output.lists = Lists(*self.batch.rank(offsets, self.length, terms, depth))
        if self.cold is not None:
            output.cold_lists = Lists(*self.batch.rank(offsets, self.cold_length, among=self.cold))
        if (pairs := self.given.pairs) is not None and self.pair_scores is not None:
            output.pairs = replace(
                pairs,
                clicked_score=self.pair_scores[:, 0] + offsets[pairs.clicked],
                other_score=self.pair_scores[:, 1] + offsets[pairs.other],
            )
        return output


def batch_of(given: ModelOutput, users: int, items: Catalogue, scale: str) -> Batch:
    """A model with only pairs has one empty place for each user."""
    lists = given.lists or Lists(np.full((users, 1), -1), np.zeros((users, 1)))
    assert lists.scores is not None
    return Batch.of(lists.items, lists.scores, items.tie_order, scale)


def output_under(
    policy: Policy, given: ModelOutput, truth: GroundTruth, spec: EvalSpec, measures: Sequence[Measure]
) -> ModelOutput:
    """The lists and the pairs' scores that a policy gives.

    Args:
        policy: It is applied by the ids, as in serving.
        given: Its `lists` are the candidates, with their scores.
        truth: The users and the catalogue of those codes.
        spec: With `measures`, it says how long the lists must be.
        measures: What will be measured.
    """
    item_ids = truth.items.ids.ids.to_pylist()
    terms = policy.coded_terms(truth.users.ids.ids.to_pylist(), item_ids) if policy.calibration else ()
    reranking = Reranking.of(given, truth, policy.scale, spec, measures)
    return reranking.output(policy.item_offsets(item_ids), terms, policy.depth)
