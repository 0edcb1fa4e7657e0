"""Judges settings of the levers on the tuning users, with the gate's own metrics and checks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evidence import CANDIDATE, Evidence, Measure, census, collect, metric_rows, read
from fairrec_core.evidence.readings import defined
from fairrec_core.evidence.withholding import is_small
from fairrec_core.gate import Gate, Verdict, decide
from fairrec_core.metrics import metric_named
from fairrec_core.policy import Policy
from fairrec_core.policy.batch import CodedTerm
from fairrec_core.remedies.policies import calibration_term, with_groups
from fairrec_core.repair.gains import ExpectedGain
from fairrec_core.repair.levers import CALIBRATED_OVER, Lever, item_offsets
from fairrec_core.repair.outputs import Reranking

MOST_CALIBRATION = 4.5  # λ = 0.98
MILDNESS = 0.001  # what a step of 1 costs, so that of two equally accurate policies the milder wins


@dataclass(frozen=True)
class TuningData:
    gate: Gate
    spec: EvalSpec
    truth: GroundTruth
    given: ModelOutput
    references: Mapping[str, ModelOutput]
    refused: Mapping[str, str]
    attempt: int | None
    _terms: dict[str, CodedTerm] = field(default_factory=dict)

    @cached_property
    def accuracy_metric(self) -> str:
        has_clicks = self.given.lists is not None and self.truth.clicks is not None
        return f"ndcg@{self.spec.k}" if has_clicks or self.given.pairs is None else "pairwise_accuracy"

    def term(self, over: str) -> CodedTerm:
        """For calibration, with a weight that is yet to be set."""
        if over not in self._terms:
            truth = self.truth
            term = calibration_term(over, 0.5, truth.users, truth.items, truth.history)
            policy = with_groups(Policy(calibration=(term,)), truth.items)
            self._terms[over] = policy.coded_terms(truth.users.ids.ids.to_pylist(), truth.items.ids.ids.to_pylist())[0]
        return self._terms[over]

    @cached_property
    def _shared(self) -> Evidence:
        items = self.truth.items
        evidence = census(items, self.truth.users, ~items.warm, self.gate.measures) | self.spec.as_evidence()
        compared = [measure for rule in self.gate.rules if rule.against for measure in rule.measures]
        for role, output in self.references.items():
            evidence |= collect(observe(self.spec, self.truth, output), compared, role)
        return evidence

    def verdict(self, output: ModelOutput) -> Verdict:
        own = collect(observe(self.spec, self.truth, output), self.gate.measures, CANDIDATE)
        return decide(self.gate, own | self._shared, refused=self.refused, attempt=self.attempt)

    def withheld(self, output: ModelOutput) -> Iterator[str]:
        """The labels of the rules whose values could give away a small group of users."""
        for rule in self.gate.rules:
            if rule.slicing.user:
                own = collect(observe(self.spec, self.truth, output), rule.measures, CANDIDATE)
                if any(row.users and is_small(row) for row in metric_rows(own, rule.measures)):
                    yield rule.label

    def accuracy(self, output: ModelOutput) -> float | None:
        own = collect(observe(self.spec, self.truth, output), [Measure(self.accuracy_metric)], CANDIDATE)
        return defined(read(own, CANDIDATE, metric_named(self.accuracy_metric)).estimate.value)


class Judged(NamedTuple):
    cost: float
    verdict: Verdict


@dataclass
class Trials:
    """On one scale. A setting has a number for each lever, in steps that reorder a list noticeably."""

    data: TuningData
    reranking: Reranking
    levers: Sequence[Lever]
    gain: ExpectedGain
    _judged: dict[tuple[float, ...], Judged] = field(default_factory=dict)

    @cached_property
    def _spreads(self) -> np.ndarray:
        """How far apart the scaled scores of a list's first and last items are, or those of a pair."""
        scaled = self.reranking.batch.scaled
        spreads = _spans(scaled[:, : self.data.spec.k])
        if not spreads.any():
            spreads = _spans(scaled)
        if not spreads.any() and self.reranking.pair_scores is not None:
            spreads = _spans(self.reranking.pair_scores)
        return spreads[spreads > 0]

    @cached_property
    def step(self) -> float:
        return float(np.median(self._spreads)) / 2 if self._spreads.size else 1.0

    @cached_property
    def highest(self) -> np.ndarray:
        """An offset beyond the span of the scores changes nothing more."""
        pairs = self.reranking.pair_scores
        span = max(_spans(one).max(initial=0) for one in (self.reranking.batch.scaled, pairs) if one is not None)
        most = 2 * max(span / self.step, 1)
        return np.array([MOST_CALIBRATION if lever.kind in CALIBRATED_OVER else most for lever in self.levers])

    @cached_property
    def lowest(self) -> np.ndarray:
        return -self.highest * [lever.two_way for lever in self.levers]

    def amounts(self, setting: np.ndarray) -> np.ndarray:
        """What a policy holds: offsets on the scale, and weights of calibration."""
        return np.array(
            [
                float(f"{np.expm1(value) / 2 if lever.kind in CALIBRATED_OVER else value * self.step:.4g}")
                for lever, value in zip(self.levers, np.where(np.abs(setting) < 1e-6, 0, setting), strict=True)
            ]
        )

    def output(self, setting: np.ndarray) -> ModelOutput:
        amounts = self.amounts(setting)
        terms = [
            self.data.term(CALIBRATED_OVER[lever.kind])._replace(weight=weight)
            for lever, weight in zip(self.levers, amounts, strict=True)
            if weight and lever.kind in CALIBRATED_OVER
        ]
        return self.reranking.output(item_offsets(self.levers, amounts, len(self.data.truth.items)), terms)

    def cost(self, setting: np.ndarray, output: ModelOutput | None = None) -> float:
        """About the share of the accuracy that is lost."""
        return 1 - self.gain((output or self.output(setting)).lists) + MILDNESS * float(np.log1p(setting**2).sum())

    def judged(self, setting: np.ndarray, output: ModelOutput | None = None) -> Judged:
        if (key := tuple(setting)) not in self._judged:
            output = output or self.output(setting)
            self._judged[key] = Judged(self.cost(setting, output), self.data.verdict(output))
        return self._judged[key]


def _spans(scores: np.ndarray) -> np.ndarray:
    """Of each row's finite scores."""
    lowest = scores.min(axis=1, where=np.isfinite(scores), initial=np.inf)
    return (scores.max(axis=1, initial=-np.inf) - lowest).clip(0)
