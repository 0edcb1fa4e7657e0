"""A repair beside DetConstSort, CPFair and P-MMF on KuaiRec, where every user has seen nearly every video.

The groups are three tiers of popularity with a third of the likes each, so the even shares that CPFair seeks are the
right ones. Every method gets the same candidates, the same tuning users, and its choice of three scales.
"""

import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import Results, peer_python, research_data
from benchmarks.timing import CLOCKS, best_time, run_peer
from fairrec_core.data import Catalogue, Slicing, Users, incidence
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evaluation.subsets import of_users
from fairrec_core.evidence import CANDIDATE, Measure, collect, read
from fairrec_core.gate import Gate
from fairrec_core.metrics import Lists, metric_named
from fairrec_core.policy import Batch, Policy
from fairrec_core.repair import output_under, search, split_users

K = 10
TIERS = ("head", "middle", "tail")
PER_TIER = 33  # candidates. No method reaches deeper into a tier than K, so these are as good as the whole catalogue
KNOWN = 0.2  # the share of the fully observed likes that the model learns from
SCALES = ("raw", "range", "rank")
BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
SEEDS = (0, 1, 2)  # of the likes that the model learns from
RACE_USERS = 10_000
# P-MMF solves a quadratic program for each user, and would take minutes. Its time is scaled up from a sample.
TIMED_ON = {"DetConstSort": RACE_USERS, "CPFair": RACE_USERS, "P-MMF": 200}
RATIO = Measure(f"exposure_ratio@{K}", Slicing(item=("tier",)))
SPEC = EvalSpec(K)


class Point(NamedTuple):
    ratio: float  # of the tier that gets least
    ndcg: np.ndarray  # of each user


@dataclass(frozen=True)
class Sample:
    truth: GroundTruth
    given: ModelOutput

    def of(self, users: np.ndarray) -> "Sample":
        return Sample(of_users(self.truth, users), of_users(self.given, users))

    def point(self, lists: np.ndarray) -> Point:
        seen = observe(SPEC, self.truth, ModelOutput(Lists(lists)))
        evidence = collect(seen, [RATIO], CANDIDATE)
        ratios = (read(evidence, CANDIDATE, metric_named(RATIO.metric), RATIO.by.name, tier) for tier in TIERS)
        (rows,) = metric_named(f"ndcg@{K}").rows(seen, seen.items.segments())
        return Point(min(one.estimate.value for one in ratios), rows.value)

    def lists(self, policy: Policy) -> np.ndarray:
        return output_under(policy, self.given, self.truth, SPEC, [RATIO]).lists.items

    def policy(self, bound: float, evidence: str = "point") -> Policy:
        gate = Gate(rules=[{"metric": RATIO.metric, "by": RATIO.by.name, "min": bound, "evidence": evidence}])
        return search(gate, SPEC, self.truth, self.given, trade_off=()).policy

    def scaled(self, scale: str) -> Batch:
        return Batch.of(self.given.lists.items, self.given.lists.scores, self.truth.items.tie_order, scale)


@cache
def kuairec(seed: int) -> Sample:
    """implicit's ALS learns from ordinary traffic and a fifth of the fully observed likes. The rest are the truth."""
    folder = research_data("kuairec")
    observed = pd.read_parquet(folder / "small_matrix_likes.parquet")
    users, videos = (pd.Index(np.unique(observed[name])) for name in ("user_id", "video_id"))
    likes = observed[observed.like == 1]
    known = np.random.default_rng(seed).random(len(likes)) < KNOWN
    traffic = pd.concat([pd.read_parquet(folder / "big_matrix_likes.parquet"), likes[known]])
    traffic = traffic.drop_duplicates(["user_id", "video_id"])
    cells = {"user": traffic.user_id.to_numpy(), "item": traffic.video_id.to_numpy()}
    settings = {"shape": [one.max() + 1 for one in cells.values()], "factors": 16, "regularization": 10}
    fitted = run_peer(peer_python("implicit", "implicit"), "implicit_als", cells | settings)
    scores = (fitted["users"][users] @ fitted["items"][videos].T).astype(float)
    history, clicks = (
        incidence(users.get_indexer(part.user_id), videos.get_indexer(part.video_id), scores.shape)
        for part in (likes[known], likes[~known])
    )
    scores[history.nonzero()] = -np.inf
    liked = history.sum(axis=0)
    order = np.argsort(-liked, kind="stable")
    tier = np.searchsorted([1 / 3, 2 / 3], np.cumsum(liked[order]) / liked.sum())[np.argsort(order)]
    best = np.hstack([np.argsort(np.where(tier == one, -scores, np.inf), axis=1)[:, :PER_TIER] for one in range(3)])
    items = Catalogue(pa.table({"item_id": videos.astype(str).tolist(), "tier": np.array(TIERS)[tier]}))
    batch = Batch.of(best, np.take_along_axis(scores, best, axis=1), items.tie_order, "raw")
    truth = GroundTruth(Users(pa.table({"user_id": users.astype(str).tolist()})), items, history, clicks, None)
    return Sample(truth, ModelOutput(Lists(batch.items, batch.scores)))


@cache
def _python() -> Path:
    return peer_python("rerankers", "FairRankTune==0.0.7", "cvxpy", "tqdm", "pandas", alone=["fairdiverse==1.0.0"])


def _run(method: str, sample: Sample, scale: str, settings: np.ndarray) -> dict[str, np.ndarray]:
    batch = sample.scaled(scale)
    group = sample.truth.items.segments("tier").codes
    given = {"method": method, "items": batch.items, "scores": batch.scaled, "group": group, "settings": settings}
    return run_peer(_python(), "rerankers", given | {"k": K})


def _variants(method: str, tuning: Sample) -> list[tuple[str, np.ndarray]]:
    """Each is a scale, and the settings that trace a curve on it."""
    if method == "DetConstSort":  # it reads only the order
        today = tuning.truth.items.segments("tier").codes[tuning.given.lists.items[:, :K]]
        shares = np.bincount(today.ravel(), minlength=3) / today.size
        return [("raw", np.array([shares + way * (1 / 3 - shares) for way in (0.3, 0.5, 0.7, 0.85, 1, 1.15, 1.3)]))]
    variants = []
    for scale in SCALES:
        spread = tuning.scaled(scale).scaled.std(axis=1).mean()
        if method == "CPFair":
            variants.append((scale, spread * np.geomspace(1, 256, 9)[:, None]))
        else:  # the most that a tier may get, and the learning rate
            variants += [(scale, np.array([(cap, spread * rate) for cap in (0.45, 0.4, 0.34)])) for rate in (0.5, 5)]
    return variants


def _along(curve: list[Point], ratio: float) -> np.ndarray:
    """Each user's ndcg at this ratio, between the two nearest points of the curve."""
    curve = sorted(curve, key=lambda point: point.ratio)
    place = np.interp(ratio, [point.ratio for point in curve], range(len(curve)))
    below = min(int(place), len(curve) - 2)
    return (below + 1 - place) * curve[below].ndcg + (place - below) * curve[below + 1].ndcg


def _halves(seed: int) -> tuple[Sample, ...]:
    whole = kuairec(seed)
    return tuple(map(whole.of, split_users(whole.truth.users, np.ones(len(whole.truth.users), bool))))


def _our_curve(tuning: Sample, judged: Sample) -> list[Point]:
    """The first point is the unrepaired model's."""
    return [judged.point(judged.lists(policy)) for policy in (Policy(), *map(tuning.policy, BOUNDS))]


def curves(results: Results) -> None:
    """The peers run on the first seed."""
    by_seed = [_our_curve(*_halves(seed)) for seed in SEEDS]
    costs = [1 - _along(curve, 0.8).mean() / curve[0].ndcg.mean() for curve in by_seed]
    results.report("KuaiRec, fairrec: cost of a ratio of 0.8, over seeds", f"{min(costs):.1%} to {max(costs):.1%}")
    tuning, judged = _halves(SEEDS[0])
    ours = by_seed[0]
    unrepaired = ours[0]
    results.report("KuaiRec, unrepaired: exposure ratio", unrepaired.ratio)
    results.report("KuaiRec, unrepaired: ndcg@10", unrepaired.ndcg.mean())
    results.report("KuaiRec, fairrec: highest ratio", max(point.ratio for point in ours))
    results.report("KuaiRec, fairrec: ndcg@10 at a ratio of 0.8", _along(ours, 0.8).mean())
    for method in ("DetConstSort", "CPFair", "P-MMF"):

        def traced(sample: Sample, variant: tuple[str, np.ndarray], method: str = method) -> list[Point]:
            return list(map(sample.point, [sample.lists(Policy()), *_run(method, sample, *variant)["lists"]]))

        def area(variant: tuple[str, np.ndarray]) -> float:
            curve = traced(tuning, variant)
            return sum(_along(curve, bound).mean() for bound in BOUNDS if bound <= max(one.ratio for one in curve))

        theirs = traced(judged, max(_variants(method, tuning), key=area))
        leads = [_along(ours, point.ratio) - point.ndcg for point in theirs if point.ratio > unrepaired.ratio]
        results.report(f"KuaiRec, {method}: highest ratio", max(point.ratio for point in theirs))
        results.report(f"KuaiRec, {method}: ndcg@10 at a ratio of 0.8", _along(theirs, 0.8).mean())
        results.report(f"KuaiRec: least lead in ndcg@10 over {method}", min(lead.mean() for lead in leads))
        least = min(lead.mean() / lead.std(ddof=1) * np.sqrt(len(lead)) for lead in leads)
        results.check(f"KuaiRec: least lead over {method}, in standard errors", least, ">=", -2)


def _many_users() -> tuple[Sample, Sample]:
    """KuaiRec's users, drawn with replacement, and the half of them that tunes."""
    whole = kuairec(SEEDS[0])
    drawn = whole.of(np.sort(np.random.default_rng(0).integers(len(whole.truth.users), size=RACE_USERS)))
    users = Users(pa.table({"user_id": list(map(str, range(RACE_USERS)))}))
    sample = replace(drawn, truth=replace(drawn.truth, users=users))
    return sample, sample.of(split_users(users, np.ones(RACE_USERS, bool))[0])


def race(results: Results) -> None:
    """Ours starts from the same arrays, and includes scaling them."""
    sample, tuning = _many_users()
    start = time.process_time()
    policy = tuning.policy(0.8, "interval")
    results.report("10,000 users, fairrec: CPU seconds of the search", time.process_time() - start)
    ours = {name: best_time(lambda: sample.lists(policy), clock, 2)[0] for name, clock in CLOCKS.items()}
    results.report("10,000 users, fairrec: CPU seconds", ours["cpu"])
    theirs = []
    for method, users in TIMED_ON.items():
        scale, settings = _variants(method, tuning)[0]
        reply = _run(method, sample.of(np.arange(users)), scale, settings[[len(settings) // 2] * 2])
        theirs.append({name: reply[name].min() * RACE_USERS / users for name in CLOCKS})
        results.report(f"10,000 users, {method}: CPU seconds", theirs[-1]["cpu"])
    for name in CLOCKS:
        fastest = min(seconds[name] for seconds in theirs)
        results.check(f"times as fast as the fastest peer, by {name} time", fastest / ours[name], ">=", 10)
