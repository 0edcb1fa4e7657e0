"""Repairs of models that fairrec did not train, beside the best offsets that hindsight finds on the judged users."""

import time
from itertools import product
from pathlib import Path

import numpy as np

import fairrec
from benchmarks.harness import Results
from benchmarks.outside_models import MODELS, files
from fairrec.audit import audit
from fairrec.audit.candidates import candidates_of
from fairrec.audit.inputs import Loader
from fairrec.audit.loading import load_tables
from fairrec.decision.repaired import RepairedDecision
from fairrec_core.data import Slicing
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evaluation.subsets import of_users
from fairrec_core.evidence import CANDIDATE
from fairrec_core.metrics import Lists
from fairrec_core.metrics.accuracy import discount
from fairrec_core.policy import Batch
from fairrec_core.repair import split_users

K = 10
SEEDS = (0, 1, 2)  # of the models
CASES = [
    *(("kuairand", model, "upload_type") for model in MODELS),
    ("kuairand", "trees", "length"),  # the other two meet the bound by length
    *(("movielens-1m", model, "era") for model in MODELS),
]
STEPS = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)  # of the pattern search, as shares of the largest offset


class Half:
    """The ndcg and each group's exposure under any offsets, for the tuning users or for the judged ones."""

    def __init__(self, truth: GroundTruth, candidates: ModelOutput, attribute: str, scale: str) -> None:
        seen = observe(EvalSpec(), truth, candidates)
        batch = Batch.of(seen.lists.items, seen.lists.scores, seen.items.tie_order, scale)
        self.scaled = batch.scaled
        self.group = seen.items.segments(attribute).codes[batch.items]
        positives = np.diff(seen.truth.indptr)
        user, place = Lists(batch.items).hits(seen.truth)
        self.gain = np.zeros(batch.items.shape)
        self.gain[user, place] = 1 / np.cumsum(discount(np.arange(K)))[np.minimum(positives[user], K) - 1]
        self.gain /= np.count_nonzero(positives)

    def measure(self, offsets: np.ndarray) -> tuple[float, np.ndarray]:
        places = np.broadcast_to(np.arange(self.scaled.shape[1]), self.scaled.shape)
        top = Batch("raw", places, self.scaled, self.scaled + offsets[self.group]).rank(np.zeros(places.shape[1]), K)
        weights = np.broadcast_to(discount(np.arange(K)), top.items.shape)
        exposure = np.bincount(np.take_along_axis(self.group, top.items, 1).ravel(), weights.ravel(), len(offsets))
        return float((np.take_along_axis(self.gain, top.items, 1) * weights).sum()), exposure

    def best_offsets(self, start: np.ndarray, least: np.ndarray) -> np.ndarray:
        """A pattern search over single groups and pairs of them. Those with a `least` exposure move, and keep it."""
        axes = np.eye(len(start))[least > 0]
        moves = [*axes, *-axes, *(a - b for a, b in product(axes, axes) if (a != b).any())]
        offsets = start
        best = self.measure(offsets)[0]
        for step in np.abs(start).max() * np.array(STEPS):
            before = -1.0
            while best > before:
                before = best
                for move in moves:
                    ndcg, exposure = self.measure(offsets + step * move)
                    if ndcg > best and (exposure >= least * (1 - 1e-9)).all():
                        best = ndcg
                        offsets = offsets + step * move
        return offsets


def lead_of_hindsight(paths: dict[str, Path], attribute: str, decision: RepairedDecision) -> list[float]:
    """In points of the unrepaired ndcg: on the judged users, whose clicks hindsight sees, and on the others."""
    shared = {kind: path for kind, path in paths.items() if kind != "recommendations"}
    own = {CANDIDATE: {"recommendations": paths["recommendations"]}}
    loaded = load_tables(Loader.of(None, None), own, shared, [Slicing(item=(attribute,))])
    lists = candidates_of(loaded.outputs[CANDIDATE]["recommendations"], loaded.population, Lists(np.zeros((0, 0))))
    sides = (
        np.intersect1d(side, lists.served) for side in split_users(loaded.population.users, lists.items[:, 0] >= 0)
    )
    tuning, judged = (
        Half(of_users(loaded.ground_truth, side), of_users(ModelOutput(lists), side), attribute, decision.policy.scale)
        for side in sides
    )
    labels = loaded.population.items.segments(attribute).labels
    chosen = np.array([decision.policy.offsets[0].values.get(label, 0.0) for label in labels])
    ndcg, exposure = judged.measure(chosen)
    assert np.isclose(ndcg, decision.cost.after)
    ratios = {check.segment: check.value for check in decision.verdict.results[0].checks}
    least = exposure * min(ratios.values()) / [ratios.get(label, np.inf) for label in labels]
    best = judged.best_offsets(chosen, least)
    return [
        100 * (half.measure(best)[0] - half.measure(chosen)[0]) / half.measure(0 * chosen)[0]
        for half in (judged, tuning)
    ]


def real_models(results: Results) -> None:
    for (data, model, attribute), seed in product(CASES, SEEDS):
        name = f"{data}, {model}, by {attribute}, seed {seed}"
        paths = files(data, model, seed)
        gate = {"rules": [{"metric": f"exposure_ratio@{K}", "by": f"item.{attribute}", "min": 0.8}]}
        before = audit(**paths, gate=gate, metrics=[]).verdict
        results.report(f"{name}: ratio before ({before.outcome})", before.results[0].decisive.value)
        if before.promotes:
            continue
        start = time.process_time()
        decision = fairrec.repair(**paths, gate=gate)
        results.report(f"{name}: CPU seconds", time.process_time() - start)
        results.report(f"{name}: ratio after", min(check.value for check in decision.verdict.results[0].checks))
        results.check(f"{name}: passes after the repair", decision.verdict.promotes, "==", 1)
        cost = decision.cost
        results.report(f"{name}: cost in ndcg@10", f"{cost.lost:.1%} ({cost.low:.1%} to {cost.high:.1%})")
        seen, unseen = lead_of_hindsight(paths, attribute, decision)
        results.check(f"{name}: cost beyond hindsight, in points", seen, "<=", 1)
        results.report(f"{name}: the same on the users whom hindsight did not see", unseen)
