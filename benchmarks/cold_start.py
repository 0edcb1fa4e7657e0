"""Fairness among new items on Zhu et al.'s split of MovieLens 1M. The search sees the validation items alone.

To try the remedies on another model, pass two .npy files whose row numbers are the ids of that split:

    make bench NAME=cold-start ARGS="--user-vectors users.npy --item-vectors items.npy"
"""

import argparse
import resource
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import Results, research_data
from fairrec_core.cold_start.cost import MeasuredNdcg
from fairrec_core.data import Catalogue, Events, Role, Users
from fairrec_core.errors import InputError
from fairrec_core.evaluation import EvalSpec
from fairrec_core.evidence import CANDIDATE, Measure, read
from fairrec_core.gate import Gate
from fairrec_core.metrics import metric_named
from fairrec_core.models import MODELS, ModelSettings
from fairrec_core.remedies import REMEDIES, Remedy
from fairrec_core.remedies.cold_start import Floor
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

K = 30
MDG_K = 100
NDCG = f"ndcg@{K}"
METRICS = {NDCG: f"cold_{NDCG}"} | {name: name for name in ("mdg_all", "mdg_min10", "mdg_min20", "mdg_max10")}
PUBLISHED = {NDCG: 0.533159, "mdg_all": 0.052517, "mdg_max10": 0.227178}
GEN_IN_THE_PAPER = 0.0073
TARGETS = {
    "floor": {NDCG: 0.525, "mdg_min10": 0.0200},
    "gen": {NDCG: 0.515, "mdg_all": 0.067, "mdg_min10": GEN_IN_THE_PAPER},
    "scale": {},
    "noise": {},
}
# For the comparison with the paper alone: the loss that scale's target allows, and the one that noise has there.
BASELINES = {"scale": (0.053, {NDCG: 0.505, "mdg_all": 0.070, "mdg_min10": 0.0015}), "noise": (0.23, {})}
COST = "share of ndcg lost"
SPEC = EvalSpec(k=K, mdg_k=MDG_K)
SEEDS = (0, 1, 2)
OWN_MODELS = ("heater", "dropoutnet", "deepmusic", "content_knn")
MANY_USERS = 1_000_000
MANY_ITEMS = 10_000
MAX_GIGABYTES = 4

Targets: TypeAlias = dict[str, tuple[str, float]]  # by figure, a comparison and a bound


class Trained(ModelSettings):
    """Hands the search a model that exists already."""

    kind: str = "trained"
    model: Any
    encodes_items = True

    def fit(self, data: TrainingData, context: Context) -> Model:
        return self.model


@dataclass(frozen=True)
class Split:
    data: TrainingData
    validation: HeldOut
    test: HeldOut

    @classmethod
    def load(cls, folder: Path) -> "Split":
        tables = [pd.read_csv(folder / f"{name}.csv.gz") for name in ("warm", "cold_validation", "cold_test")]
        warm, *cold = parts = [Events.of_clicks(t.user_id.to_numpy(), t.item_id.to_numpy()) for t in tables]
        films = pd.read_csv(folder / "items.csv", dtype=str, keep_default_na=False)
        roles = np.full(len(films), None, object)
        for events, role in zip(parts, Role, strict=True):
            roles[events.item] = role.value
        columns = {"item_id": films.item_id, "text": films.title, "categories": films.categories.str.split("|")}
        users = numbered("user_id", max(events.user.max() for events in parts) + 1)
        data = TrainingData.in_memory(Users(pa.table(users)), Catalogue(pa.table(columns | {"role": roles})), warm)
        return cls(data, *(HeldOut(e[:0], cold_events=e, cold_items=roles == roles[e.item[0]]) for e in cold))

    def model_of(self, users: np.ndarray, items: np.ndarray) -> Model:
        expected = (len(self.data.users), users.shape[-1]), (len(self.data.items), users.shape[-1])
        if (users.shape, items.shape) != expected:
            raise InputError(f"the vectors have the shapes {users.shape} and {items.shape}. They must be {expected}.")
        return Model(VectorScorer.of(users, items), self.data.users.ids, self.data.items.ids)

    def on_test_items(self, model: Model) -> dict[str, float]:
        evidence = measure(model, self.data, self.test, [Measure(name) for name in METRICS.values()], spec=SPEC)
        return {label: read(evidence, CANDIDATE, metric_named(name)).raw for label, name in METRICS.items()}

    def repair(self, model: Model, remedy: Remedy, seed: int) -> dict[str, float]:
        """The strength that the search picks, and its figures on the test items."""
        recipe = Recipe(model=Trained(model=model), remedies=[remedy])
        given = recipe, self.data, self.validation, Gate(mode="observe"), Tuning(), Context(seed=seed)
        found = search(*given, references={}, spec=SPEC)
        return {"strength": found.chosen.strengths[0]} | self.on_test_items(found.model)

    def strongest_within(self, loss: float, model: Model, remedy: Remedy, seed: int) -> dict[str, float]:
        """The last rung that loses at most `loss` on the validation items, with no allowance for unseen ones."""
        ndcg = MeasuredNdcg(self.data, self.validation, K)
        least = (1 - loss) * ndcg(model)[0]
        for strength in reversed(remedy.ladder):
            repaired = remedy.apply(model, self.data, self.validation, strength, Context(seed=seed))
            if ndcg(repaired)[0] >= least:
                return {"strength": strength} | self.on_test_items(repaired)
        return {"strength": 0} | self.on_test_items(model)


def numbered(column: str, count: int) -> dict[str, pa.Array]:
    return {column: pa.array(np.arange(count)).cast(pa.string())}


def add(results: Results, name: str, runs: Sequence[dict[str, float]], targets: Targets) -> None:
    """Each figure's range over the runs. A target is checked on the worst of them."""
    for metric in runs[0]:
        low = round(min(run[metric] for run in runs), 6)
        high = round(max(run[metric] for run in runs), 6)
        if low != high or metric not in targets:
            results.report(f"{name}: {metric}", low if low == high else f"{low:g} to {high:g}")
        if metric in targets:
            comparison, target = targets[metric]
            label = f"{name}: {metric}" + ("" if low == high else ", worst seed")
            results.check(label, high if comparison == "<=" else low, comparison, target)


def add_remedies(
    results: Results, split: Split, name: str, models: Sequence[Model], targets: Targets, *, published: bool = False
) -> None:
    """`models` has one for each seed. The `targets` hold with and without a remedy."""
    plain = [split.on_test_items(model) for model in models]
    add(results, name, plain, {m: ("==", v) for m, v in PUBLISHED.items()} if published else targets)
    for kind in TARGETS:
        remedy = REMEDIES[kind]()
        runs = [split.repair(model, remedy, seed) for model, seed in zip(models, SEEDS, strict=True)]
        for run, before in zip(runs, plain, strict=True):
            run[COST] = 1 - run[NDCG] / before[NDCG]
        own = {m: (">=", v) for m, v in TARGETS[kind].items() if published}
        if targets:
            own[COST] = ("<=", remedy.max_loss)
        if targets and kind in ("floor", "gen"):
            own.setdefault("mdg_min10", (">=", GEN_IN_THE_PAPER))
        add(results, f"{name} + {kind}", runs, targets | own)


def add_baselines(results: Results, split: Split, model: Model) -> None:
    for kind, (loss, least) in BASELINES.items():
        runs = [split.strongest_within(loss, model, REMEDIES[kind](), seed) for seed in SEEDS]
        add(results, f"Heater's vectors + {kind}, losing {loss:.1%}", runs, {m: (">=", v) for m, v in least.items()})


def random_ranking(split: Split) -> dict[str, float]:
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(len(split.data.items), 64))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return split.on_test_items(split.model_of(rng.normal(size=(len(split.data.users), 64)), directions))


def above_chance(split: Split) -> Targets:
    return {NDCG: (">", random_ranking(split)[NDCG])}


def own_model(results: Results, name: str) -> None:
    split = Split.load(research_data("cold-start-ml1m"))
    models = [MODELS[name]().fit(split.data, Context(seed=seed)) for seed in SEEDS]
    add_remedies(results, split, f"our {name}", models, above_chance(split))


def floor_at_scale() -> dict[str, float]:
    """Synthetic vectors of 64 factors, with as many warm items as new ones and ten clicks a user."""
    rng = np.random.default_rng(0)
    warm = np.arange(2 * MANY_ITEMS) < MANY_ITEMS
    users = Users(pa.table(numbered("user_id", MANY_USERS)))
    items = Catalogue(pa.table(numbered("item_id", len(warm)) | {"role": np.where(warm, "warm", "cold_test")}))
    tastes, traits = (rng.standard_normal((len(side), 64), np.float32) for side in (users, items))
    scorer = VectorScorer.of(tastes, traits, item_offsets=rng.normal(0, 8, len(items)))
    user = np.arange(MANY_USERS, dtype=np.int32).repeat(10)
    offered = rng.integers(MANY_ITEMS, size=(2, len(user)), dtype=np.int32)
    clicked = np.where(scorer.score_pairs(user, offered[0]) > scorer.score_pairs(user, offered[1]), *offered)
    data = TrainingData(users, items, [lambda: Events.of_clicks(user, clicked)])
    start = time.process_time()
    model = Floor().apply(Model(scorer, users.ids, items.ids), data, HeldOut(data.shards[0]()[:0]), 0.5, Context())
    seconds = time.process_time() - start

    def unlisted(of: Any) -> float:
        return 1 - len(np.unique(of.top_k(np.arange(20_000), np.flatnonzero(~warm), MDG_K).items)) / MANY_ITEMS

    figures = {"CPU seconds": seconds, "unlisted share before": unlisted(scorer), "after": unlisted(model.scorer)}
    unit = 1 if sys.platform == "darwin" else 1024
    return figures | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--user-vectors", type=Path)
    parser.add_argument("--item-vectors", type=Path)
    files = list(vars(parser.parse_args()).values())
    if any(files) and not all(files):
        parser.error("--user-vectors and --item-vectors go together.")
    folder = research_data("cold-start-ml1m")
    results = Results("cold-start")
    split = Split.load(folder)
    if all(files):
        try:
            model = split.model_of(*map(np.load, files))
        except (OSError, ValueError) as error:
            parser.error(str(error))
        add_remedies(results, split, "given vectors", [model] * len(SEEDS), {})
    else:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a process of its own, to have its own peak
            figures = pool.submit(floor_at_scale).result()
        add(results, "floor, 1M users × 10,000 new items", [figures], {"peak GB": ("<=", MAX_GIGABYTES)})
        model = split.model_of(np.load(folder / "user_vectors.npy"), np.load(folder / "item_vectors.npy"))
        add(results, "random ranking", [random_ranking(split)], {})
        add_remedies(results, split, "Heater's vectors", [model] * len(SEEDS), above_chance(split), published=True)
        add_baselines(results, split, model)
        for name in OWN_MODELS:
            own_model(results, name)
    results.finish()


if __name__ == "__main__":
    main()
