"""Popularity bias and miscalibration on MovieLens 1M: the paper's five algorithms, EASE, and the re-ranker as shipped.

Every rating is a click. A random 20% is the test data, and a fifth of the rest chooses the settings.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import Results, research_data
from fairrec_core.data import Catalogue, Events, Slicing, Users, incidence
from fairrec_core.evidence import CANDIDATE, Measure, census, collect
from fairrec_core.evidence.correlation import lift_miscalibration_correlation
from fairrec_core.evidence.readings import MetricRow, metric_rows
from fairrec_core.gate import Gate
from fairrec_core.metrics import Lists, Observations, Predictions
from fairrec_core.models import MODELS
from fairrec_core.remedies.tuned_policy import candidates_wanted
from fairrec_core.scoring import Model, TopK
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

K = 10
PRECISION = f"precision@{K}"
LIFT = "popularity_lift"
GAP = "popularity_gap"
MISCALIBRATION = "miscalibration"
TASTES = [f"G{n}" for n in range(1, 11)]
SEEDS = (0, 1, 2)  # of the splits. The first also has the models' table and the curves
MEASURES = [
    *map(Measure, (f"ndcg@{K}", "coverage", "gini", "rmse")),
    *(
        Measure(metric, Slicing.parse(by))
        for metric, by in product((PRECISION, LIFT, GAP, MISCALIBRATION), ([], "user.taste", "user.gender"))
    ),
]
PAPERS_MODELS = ("popular", "user_knn", "item_knn", "biased_mf", "svdpp")
# The rating models keep their defaults, which were chosen by rmse on the validation split of seed 0.
CHOICES = {
    "user_knn": [{"neighbours": count} for count in (25, 50, 100)],
    "item_knn": [{"neighbours": count} for count in (20, 50, 200)],
    "ease": [{"regularization": l2} for l2 in (500, 1000, 2000)],
}
# The config of docs/methods/calibration.md. No rule speaks for a remedy, so `auto` has only its defaults.
EASE = {"regularization": 1000}
SHIPPED = Recipe.model_validate(
    {
        "model": {"kind": "ease", **EASE},
        "remedies": [{"kind": "calibration", "over": over} for over in ("categories", "popularity")],
    }
)
GATE = Gate.model_validate({"rules": [{"metric": f"ndcg@{K}", "against": "baseline", "max_drop": 0}]})
TARGETS = {  # for relative falls from the plain model, on each split
    PRECISION: ("<=", 0.05),
    "lift, highest less lowest group": (">=", 0.5),
    "lift, G1 less G10": (">=", 0.5),
    "lift, G1": (">=", 0.2),
    MISCALIBRATION: (">=", 0.25),
}
CURVES = (("categories", "hellinger"), ("categories", "steck"), ("popularity", "lift"), ("popularity", "hellinger"))
ON_A_CURVE = (PRECISION, f"ndcg@{K}", MISCALIBRATION, "lift, highest less lowest group", "coverage")


@dataclass(frozen=True)
class Figures:
    rows: Sequence[MetricRow]

    def row(self, metric: str, segment: str | None) -> MetricRow:
        return next(row for row in self.rows if (row.metric, row.segment) == (metric, segment))

    def __call__(self, metric: str, segment: str | None = None) -> float:
        return self.row(metric, segment).raw

    def by_taste(self, metric: str) -> np.ndarray:
        return np.array([self(metric, group) for group in TASTES])

    @property
    def summary(self) -> dict[str, float]:
        """What the re-ranker changes. Taste is cut on lift's denominator, so each figure of lift has one without it."""
        figures = {metric: self(metric) for metric in (PRECISION, f"ndcg@{K}", MISCALIBRATION, "coverage")}
        for name, metric in (("lift", LIFT), ("excess popularity", GAP)):
            groups = self.by_taste(metric)
            figures[name] = self(metric)
            figures[f"{name}, G1"] = groups[0]
            figures[f"{name}, G10"] = groups[-1]
            figures[f"{name}, G1 less G10"] = groups[0] - groups[-1]
            figures[f"{name}, highest less lowest group"] = np.ptp(groups)
        return figures | {f"{PRECISION}, {group}": self(PRECISION, group) for group in TASTES}


@dataclass(frozen=True)
class Split:
    data: TrainingData
    held_out: Events
    context: Context

    def fit(self, kind: str, settings: Mapping[str, float]) -> Model:
        return MODELS[kind](**settings).fit(self.data, self.context)

    def best(self, model: Model, k: int) -> TopK:
        return model.rank(self.data.users.ids.ids, self.data.items, self.data.history, k)

    def judge(self, model: Model, lists: TopK | None = None) -> Figures:
        data = self.data
        events = self.held_out
        lists = lists or self.best(model, K)
        truth = incidence(events.user, events.item, data.history.shape)
        seen = Observations(data.users, data.items, Lists(lists.items), truth, data.history, k=K)
        if model.predicts_ratings:
            predicted = model.scorer.score_pairs(events.user, events.item)
            seen = replace(seen, predictions=Predictions(events.user, events.item, events.rating, predicted))
        evidence = collect(seen, MEASURES, CANDIDATE) | census(data.items, data.users, None, MEASURES)
        return Figures(metric_rows(evidence, MEASURES))

    def reranked(self, model: Model, best: TopK, recipe: Recipe, strengths: Sequence[float]) -> Figures:
        """The figures of `model` after the recipe's remedies. `best` are its candidates, so it is scored only once."""
        reranker = recipe.repair(model, self.data, HeldOut(self.held_out[:0]), strengths, self.context).reranker
        return self.judge(model, reranker.rerank(best, K, self.data.history, self.data.items) if reranker else best)


def load() -> tuple[Users, Catalogue, Events]:
    folder = research_data("movielens-1m")

    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / name, sep="::", engine="python", encoding="latin-1", header=None, dtype=str)

    people = read("users.dat")
    movies = read("movies.dat")
    users = Users(pa.table({"user_id": people[0], "gender": people[1]}))
    items = Catalogue(pa.table({"item_id": movies[0], "categories": movies[2].str.split("|")}))
    ratings = read("ratings.dat") if (folder / "ratings.dat").exists() else pd.read_csv(folder / "ratings.csv.gz")
    user, item, rating = (pa.array(ratings.iloc[:, column]) for column in range(3))
    events = Events.of_clicks(users.ids.encode(user), items.ids.encode(item), rating.cast(pa.float32()).to_numpy())
    return users, items, events


def splits(seed: int) -> tuple[Split, Split]:
    """The validation split, which lies inside the training data, and the test split."""
    users, items, events = load()
    draw = np.random.default_rng(seed).random(len(events))

    def split(cut: float, end: float) -> Split:
        data = TrainingData.in_memory(users, items, events[draw < cut])
        return Split(data, events[(draw >= cut) & (draw < end)], Context(seed=seed))

    return split(0.64, 0.8), split(0.8, 1)


def choose_settings(validation: Split, kind: str) -> Mapping[str, float]:
    if kind not in CHOICES:
        return {}
    return max(CHOICES[kind], key=lambda settings: validation.judge(validation.fit(kind, settings))(PRECISION))


def report_model(results: Results, kind: str, model: Model, figures: Figures) -> None:
    for metric in (PRECISION, LIFT, GAP, MISCALIBRATION):
        results.report(f"{kind}: {metric}", figures(metric))
        for label, segments in (("G1 to G10", TASTES), ("women, men", ["F", "M"])):
            results.report(f"{kind}: {metric}, {label}", " ".join(f"{figures(metric, s):.3f}" for s in segments))
    for metric in ["coverage", "gini"] + ["rmse"] * model.predicts_ratings:
        results.report(f"{kind}: {metric}", figures(metric))
    correlation = lift_miscalibration_correlation(figures.rows, CANDIDATE, "user.taste")
    results.report(f"{kind}: correlation of lift and miscalibration over taste groups", correlation)
    for metric in (LIFT, GAP, MISCALIBRATION):
        niche = figures.row(metric, "G1")
        blockbuster = figures.row(metric, "G10")
        answer = (
            "yes" if niche.low > blockbuster.high else "no" if niche.high < blockbuster.low else "intervals overlap"
        )
        results.report(f"{kind}: {metric} is higher for G1 than for G10", answer)


def run_model(results: Results, kind: str, validation: Split, test: Split) -> Figures:
    settings = choose_settings(validation, kind)
    results.report(f"{kind}: settings", str(settings or "defaults"))
    start = time.process_time()
    model = test.fit(kind, settings)
    results.report(f"{kind}: CPU seconds to fit", time.process_time() - start)
    figures = test.judge(model)
    report_model(results, kind, model, figures)
    return figures


def report_models(results: Results, validation: Split, test: Split) -> None:
    found = [run_model(results, kind, validation, test) for kind in PAPERS_MODELS]
    correlation = np.corrcoef([(figures(LIFT), figures(MISCALIBRATION)) for figures in found], rowvar=False)[0, 1]
    results.report("correlation of lift and miscalibration over the five algorithms", correlation)
    results.check(f"best model: {PRECISION}", run_model(results, "ease", validation, test)(PRECISION), ">=", 0.33)


def report_curves(results: Results, test: Split, model: Model, best: TopK) -> None:
    plain = test.judge(model, best).summary
    results.report("curve: each row holds the relative changes in", "; ".join(ON_A_CURVE))
    for (over, objective), strength in product(CURVES, (0.2, 0.4, 0.6)):
        remedy = {"kind": "calibration", "over": over, "objective": objective}
        recipe = Recipe.model_validate({"model": "ease", "remedies": [remedy]})
        after = test.reranked(model, best, recipe, [strength]).summary
        changes = (f"{after[name] / plain[name] - 1:+.1%}" for name in ON_A_CURVE)
        results.report(f"curve: {over}, {objective}, {strength}", " ".join(changes))


def run_shipped(results: Results, seed: int) -> tuple[dict[str, float], dict[str, float]]:
    """The test figures before and after the re-ranker, whose strengths a night's search takes from validation data."""
    validation, test = splits(seed)
    references = {"baseline": validation.fit("popular", {})}
    held_out = HeldOut(validation.held_out)
    found = search(SHIPPED, validation.data, held_out, GATE, Tuning(), validation.context, references=references)
    results.report(f"split {seed}: strengths over categories and popularity", str(found.choice.strengths))
    results.report(f"split {seed}: trials", len(found.trials))
    model = test.fit("ease", EASE)
    best = test.best(model, candidates_wanted(SHIPPED.remedies))
    before = test.judge(model, best).summary
    after = test.reranked(model, best, SHIPPED, found.choice.strengths).summary
    for name, (comparison, target) in TARGETS.items():
        results.check(f"split {seed}: fall in {name}", 1 - after[name] / before[name], comparison, target)
    if seed == SEEDS[0]:
        report_curves(results, test, model, best)
    return before, after


def report_ranges(results: Results, runs: Sequence[tuple[Mapping[str, float], Mapping[str, float]]]) -> None:
    def span(values: np.ndarray, style: str) -> str:
        return f"{values.min():{style}} to {values.max():{style}}"

    results.report("ranges over the splits", "plain; re-ranked; relative change")
    for name in runs[0][0]:
        before, after = np.array([[figures[name] for figures in run] for run in runs]).T
        results.report(name, f"{span(before, '.3f')}; {span(after, '.3f')}; {span(after / before - 1, '+.1%')}")


def shipped_reranker(results: Results) -> None:
    report_ranges(results, [run_shipped(results, seed) for seed in SEEDS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reranker-only", action="store_true", help="leave out the table of the models")
    options = parser.parse_args()
    results = Results("calibration")
    if not options.reranker_only:
        report_models(results, *splits(SEEDS[0]))
    shipped_reranker(results)
    results.report("CPU seconds in all", time.process_time())
    results.finish()


if __name__ == "__main__":
    main()
