"""The federated model: accuracy, fairness scaling, the price of privacy and the speed of a round.

Every setting was chosen on validation ratings. The test ratings are only reported.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import stats

from benchmarks.harness import Results, research_data
from fairrec_core.data import Catalogue, Events, Users
from fairrec_core.federated.budget import plan_of
from fairrec_core.federated.network import BIAS_PENALTY
from fairrec_core.federated.protocol import OneByOne
from fairrec_core.federated.session import Session
from fairrec_core.federated.settings import FairnessScaling, Federated
from fairrec_core.gate import Gate
from fairrec_core.models.biases import fit_biases
from fairrec_core.simulator.ratings import simulate_ratings
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

SEEDS = range(5)
CENTRAL_BUDGETS = (1, 4, 8)
LOCAL_SETTINGS = ({"epsilon": 8}, {"noise": 1}, {"epsilon": 1000}, {"epsilon": 10_000})  # the paper has λ ≈ clip


@dataclass(frozen=True)
class Split:
    name: str
    data: TrainingData
    validation: Events
    test: Events

    def errors(self, settings: Federated, seeds: Sequence[int] = SEEDS) -> np.ndarray:
        """Squared test errors, a row a seed."""
        return np.array([squared_errors(settings, self.data, seed, self.test)[0] for seed in seeds])


def squared_errors(settings: Federated, data: TrainingData, seed: int, *parts: Events) -> list[np.ndarray]:
    scorer = settings.fit(data, Context(seed)).scorer
    return [(scorer.score_pairs(part.user, part.item) - part.rating) ** 2 for part in parts]


def split_of(name: str, genders: pd.Series, parts: Sequence[np.ndarray]) -> Split:
    """`parts` have rows of user, item and rating. Users are numbered from 1."""
    item_ids = np.unique(np.concatenate([part[:, 1] for part in parts]))
    train, validation, test = (
        Events.of_clicks(part[:, 0] - 1, np.searchsorted(item_ids, part[:, 1]), part[:, 2].astype(np.float32))
        for part in parts
    )
    users = Users(pa.table({"user_id": np.arange(1, len(genders) + 1).astype(str), "gender": genders}))
    items = Catalogue(pa.table({"item_id": item_ids.astype(str)}))
    return Split(name, TrainingData.in_memory(users, items, train), validation, test)


def movielens_100k() -> Split:
    folder = research_data("movielens-100k")
    parts = [np.loadtxt(folder / "federated-split" / f"{part}.tsv", np.int32) for part in ("train", "val", "test")]
    return split_of("100K", pd.read_csv(folder / "u.user", sep="|", header=None)[2], parts)


def movielens_1m() -> Split:
    folder = research_data("movielens-1m")
    rows = pd.read_csv(folder / "ratings.csv.gz").to_numpy(np.int32)
    side = np.digitize(np.random.default_rng(0).random(len(rows)), [0.8, 0.9])
    genders = pd.read_csv(folder / "users.dat", sep="::", header=None, engine="python")[1]
    return split_of("1M", genders, [rows[side == part] for part in range(3)])


def rmse(errors: np.ndarray) -> np.ndarray:
    return np.sqrt(errors.mean(axis=-1))


def gap(errors: np.ndarray, worse: np.ndarray) -> np.ndarray:
    return rmse(errors[..., worse]) - rmse(errors[..., ~worse])


def over_seeds(values: np.ndarray) -> str:
    return f"{values.mean():.4f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.4f}"


def over_users(errors: np.ndarray, worse: np.ndarray, user: np.ndarray) -> str:
    """A bootstrap interval of the gap. Seeds share their test users, so they understate its noise."""
    errors = errors.mean(axis=0)
    size = user.max() + 1
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), 2000)
    first, second = (
        np.sqrt(draws @ np.bincount(user, errors * side, size) / (draws @ np.bincount(user, side, size)))
        for side in (worse, ~worse)
    )
    return "[{:.3f}, {:.3f}]".format(*np.quantile(first - second, [0.025, 0.975]))


def in_segment(data: TrainingData, attribute: str, label: str, events: Events) -> np.ndarray:
    segments = data.users.segments(attribute)
    return segments.codes[events.user] == segments.labels.index(label)


def scaled(by: str, beta: float, **options: object) -> Federated:
    return FairnessScaling(by=f"user.{by}", **options).adjust(Federated(), beta) if beta else Federated()


def tuned(by: str, data: TrainingData, tuning: HeldOut, test: Events, seed: int) -> tuple[float, np.ndarray]:
    """The strength that the remedy's defaults choose on `tuning`, and the squared errors on `test`."""
    recipe = Recipe(model=Federated(), remedies=[FairnessScaling(by=f"user.{by}")])
    found = search(recipe, data, tuning, Gate(mode="observe"), Tuning(), Context(seed), references={})
    return found.chosen.strengths[0], (found.model.scorer.score_pairs(test.user, test.item) - test.rating) ** 2


def bias_errors(data: TrainingData, part: Events, within: str | None = None) -> np.ndarray:
    """Squared errors of plain user and item biases, or of such a model for each group of the attribute `within`."""
    train = data.shards[0]()
    group = data.users.segments(*filter(None, [within])).codes
    predictions = np.empty(len(part))
    for code in np.unique(group):
        scorer = fit_biases(TrainingData.in_memory(data.users, data.items, train[group[train.user] == code])).scorer
        own = group[part.user] == code
        predictions[own] = scorer.score_pairs(part.user[own], part.item[own])
    return (predictions - part.rating) ** 2


def accuracy(results: Results) -> None:
    split = movielens_100k()
    for graph in ("attention", "gcn"):
        for expansion in (True, False):
            name = f"1. RMSE, {graph}, {'with' if expansion else 'without'} expansion"
            values = rmse(split.errors(Federated(graph=graph, expansion=expansion)))
            results.check(name, values.mean(), "<=", 0.98)
            results.report(f"{name}, over seeds", over_seeds(values))


def strengths(results: Results) -> None:
    split = movielens_100k()
    for by, label in (("gender", "F"), ("activity", "light")):
        worse = in_segment(split.data, by, label, split.test)
        for beta, weights in [*((beta, "paper") for beta in (0, 0.1, 0.3, 0.5, 0.7, 0.9)), (0.1, "exact")]:
            errors = split.errors(scaled(by, beta, weights=weights))
            name = f"2. by {by}, β = {beta}, {weights}"
            results.report(f"{name}: RMSE", over_seeds(rmse(errors)))
            intervals = f"{over_seeds(gap(errors, worse))}, over users {over_users(errors, worse, split.test.user)}"
            results.report(f"{name}: {label} minus the rest", intervals)


def planted(results: Results) -> None:
    betas = (0, 0.3, 0.4, 0.5, 0.6, 0.7)
    worlds = [simulate_ratings(seed) for seed in SEEDS]
    figures = np.empty((2, 2, len(betas), len(SEEDS)))  # tuning or test, RMSE or gap
    true_gaps = []
    for seed, world in enumerate(worlds):
        parts = world.tuning.events, world.test.events
        minority = [in_segment(world.data, "group", "minority", part) for part in parts]
        true_gaps.append(gap((world.expected_test_ratings - parts[1].rating) ** 2, minority[1]))
        for index, beta in enumerate(betas):
            for side, errors in enumerate(squared_errors(scaled("group", beta), world.data, seed, *parts)):
                figures[side, :, index, seed] = rmse(errors), abs(gap(errors, minority[side]))
    (tuning_rmse, tuning_gap), (test_rmse, test_gap) = figures.mean(axis=-1) / figures.mean(axis=-1)[..., :1]
    chosen = np.argmin(np.maximum(tuning_gap / 0.5, (tuning_rmse - 1) / 0.03))
    results.report("3. gap of the true model", over_seeds(np.array(true_gaps)))
    for beta, rmses, gaps in zip(betas, *figures[1], strict=True):
        results.report(f"3. β = {beta}: RMSE; gap", f"{over_seeds(rmses)}; {over_seeds(gaps)}")
    results.check("3. planted gap", figures[1, 1, 0].mean(), ">=", 0.15)
    results.report("3. β, chosen on the tuning ratings", betas[chosen])
    results.check("3. share of the gap that is left", test_gap[chosen], "<=", 0.5)
    results.check("3. share of RMSE that it costs", test_rmse[chosen] - 1, "<=", 0.03)


def groups(results: Results) -> None:
    """Each group's error beside that of plain biases."""
    split = movielens_100k()
    biases = bias_errors(split.data, split.test)
    plain = split.errors(Federated())
    for by, labels in (("gender", ("F", "M")), ("activity", ("light", "heavy"))):
        runs = [tuned(by, split.data, HeldOut(split.validation), split.test, seed) for seed in SEEDS]
        results.report(f"6. 100K, by {by}: strengths of auto", ", ".join(f"{beta:g}" for beta, _ in runs))
        for label in labels:
            among = in_segment(split.data, by, label, split.test)
            baseline = rmse(biases[among])
            results.report(f"6. 100K, {label}: plain biases", baseline)
            for name, errors in (("no remedy", plain), ("auto", np.array([errors for _, errors in runs]))):
                own = rmse(errors[:, among])
                results.report(f"6. 100K, {label}, {name}", f"{over_seeds(own)}, {own.min():.4f} to {own.max():.4f}")
                results.check(f"6. 100K, {label}, {name}: gain on plain biases", baseline - own.mean(), ">", 0)


def planted_groups(results: Results) -> None:
    for agreement in (0, 0.5):
        figures: dict[str, list[list[float]]] = defaultdict(list)
        for seed in SEEDS:
            world = simulate_ratings(seed, agreement=agreement)
            test = world.test.events
            minority = in_segment(world.data, "group", "minority", test)
            errors = {"plain biases": bias_errors(world.data, test)}
            errors["no remedy"] = squared_errors(Federated(), world.data, seed, test)[0]
            beta, errors["auto"] = tuned("group", world.data, world.tuning, test, seed)
            results.report(f"6. planted, agreement {agreement}, seed {seed}: strength of auto", beta)
            errors["biases within each group"] = bias_errors(world.data, test, "group")
            for name, own in errors.items():
                figures[name].append([rmse(own[~minority]), rmse(own[minority])])
        for name, rows in figures.items():
            both = "; ".join(map(over_seeds, np.transpose(rows)))
            results.report(f"6. planted, agreement {agreement}, {name}: majority; minority", both)


def with_user_biases(train: Events, item_biases: np.ndarray, part: Events) -> np.ndarray:
    """Squared errors of the middle of the scale, plus an item's bias, plus a bias that each user fits alone."""
    left = np.bincount(train.user, train.rating - 3 - item_biases[train.item])
    user_biases = left / (np.bincount(train.user) + BIAS_PENALTY)
    return (3 + user_biases[part.user] + item_biases[part.item] - part.rating) ** 2


def noisy_item_biases(split: Split, epsilon: float, seed: int) -> np.ndarray:
    """One Gaussian release of each item's sum of residuals and its count. A user's part has an L2 norm of 1 at most."""
    train = split.data.shards[0]()
    items = len(split.data.items)
    rng = np.random.default_rng(seed)
    mechanism = plan_of(Federated(rounds=1, privacy={"mode": "central", "epsilon": epsilon, "clip": 1})).mechanism
    residuals = train.rating - np.bincount(train.user, train.rating)[train.user] / np.bincount(train.user)[train.user]
    columns = np.array([residuals, np.full(len(train), 0.5)])
    columns /= np.sqrt(np.bincount(train.user, (columns**2).sum(axis=0)))[train.user]
    sums, counts = (np.bincount(train.item, one, items) + mechanism.update_noise(rng, items, 1) for one in columns)
    counts = 2 * np.maximum(counts, 0)
    candidates = [sums * counts / (counts**2 + shrinkage) for shrinkage in np.geomspace(0.1, 10_000, 11)]
    candidates += [sums / (counts + shrinkage) for shrinkage in np.geomspace(0.1, 300, 11)]
    best = min(candidates, key=lambda biases: with_user_biases(train, biases, split.validation).mean())
    return with_user_biases(train, best, split.test)


def privacy(results: Results) -> None:
    for split in (movielens_100k(), movielens_1m()):
        train = split.data.shards[0]()
        name = f"4. {split.name}"
        mean_rmse = rmse((split.test.rating - train.rating.mean()) ** 2)
        results.report(f"{name}, training mean", mean_rmse)
        alone = with_user_biases(train, np.zeros(len(split.data.items)), split.test)
        results.report(f"{name}, nothing shared", rmse(alone))
        for epsilon in CENTRAL_BUDGETS:
            released = np.array([noisy_item_biases(split, epsilon, seed) for seed in SEEDS])
            results.report(f"{name}, one release of item biases, ε = {epsilon}", over_seeds(rmse(released)))
            values = rmse(split.errors(Federated(privacy={"mode": "central", "epsilon": epsilon})))
            results.report(f"{name}, central, ε = {epsilon}", over_seeds(values))
        results.check(f"{name}, central, ε = {epsilon}: gain on the mean", 1 - values.mean() / mean_rmse, ">=", 0.1)
        for options in LOCAL_SETTINGS:
            settings = Federated(privacy={"mode": "local", **options})
            values = rmse(split.errors(settings))
            results.report(f"{name}, local, ε = {plan_of(settings).epsilon:.4g}", over_seeds(values))
        results.report(f"{name}, off, no expansion", over_seeds(rmse(split.errors(Federated(expansion=False)))))


def speed(results: Results) -> None:
    """In CPU seconds. Each seed times the second round, because in the first the matcher knows nobody."""
    data = movielens_100k().data
    seconds = np.empty((3, len(SEEDS)))
    for seed in SEEDS:
        for row in (0, 1):
            session = Session(Federated(), data, seed)
            cohort = (
                OneByOne(session.clients, session.rules, data.items.ids.ids.to_pylist()) if row else session.batched
            )
            session.round(cohort)
            start = time.process_time()
            session.round(cohort)
            seconds[row, seed] = time.process_time() - start
        start = time.process_time()
        Federated().fit(data, Context(seed))
        seconds[2, seed] = time.process_time() - start
    for name, values in zip(("a batched round", "a round, client by client", "a training"), seconds, strict=True):
        results.report(f"5. seconds of {name}", over_seeds(values))
    results.report("5. speed of the batch over the protocol", seconds[1].mean() / seconds[0].mean())
    results.check("5. seconds of the slowest training", seconds[2].max(), "<=", 120)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, strengths, planted, privacy, speed, groups, planted_groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    results = Results("federated")
    for name in parser.parse_args().only:
        parts[name](results)
    results.finish()


if __name__ == "__main__":
    main()
