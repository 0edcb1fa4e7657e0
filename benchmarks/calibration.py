"""Popularity bias and miscalibration on MovieLens 1M: the paper's five algorithms, EASE, and the re-ranker's curve.

Every rating is a click. A random 20% is the test data, and a fifth of the rest chooses the settings.
"""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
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
from fairrec_core.metrics import Lists, Observations, Predictions
from fairrec_core.models import MODELS
from fairrec_core.remedies.calibration import Calibration
from fairrec_core.scoring import Model, TopK
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.recipe import Recipe

K = 10
PRECISION = f"precision@{K}"
LIFT = "popularity_lift"
GAP = "popularity_gap"
MISCALIBRATION = "miscalibration"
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
TARGETS = {"precision": 0.05, "miscalibration": 0.25, "niche lift": 0.20}  # falls: at most, at least, at least
STRENGTHS = (0.3, 0.4, 0.45, 0.5, 0.55)  # for each of the two remedies, on the validation data

Reranking = Callable[..., dict[str, float]]


@dataclass(frozen=True)
class Figures:
    rows: Sequence[MetricRow]

    def row(self, metric: str, segment: str | None) -> MetricRow:
        return next(row for row in self.rows if (row.metric, row.segment) == (metric, segment))

    def __call__(self, metric: str, segment: str | None = None) -> float:
        return self.row(metric, segment).raw

    def falls_from(self, plain: "Figures") -> dict[str, float]:
        cells = {"precision": (PRECISION,), "miscalibration": (MISCALIBRATION,), "niche lift": (LIFT, "G1")}
        return {name: 1 - self(*cell) / plain(*cell) for name, cell in (cells | {"ndcg": (f"ndcg@{K}",)}).items()}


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

    def reranking(self, model: Model) -> Reranking:
        """From the two strengths to the falls that they bring. The model is scored only once."""
        best = self.best(model, Calibration().candidates)
        plain = self.judge(model, best)

        def falls(categories: float, popularity: float, objective: str = "hellinger") -> dict[str, float]:
            remedies = [Calibration(over=over, objective=objective) for over in ("categories", "popularity")]
            repaired = Recipe(model="ease", remedies=remedies).repair(
                model, self.data, HeldOut(self.held_out[:0]), (categories, popularity), self.context
            )
            lists = repaired.reranker.rerank(best, K, self.data.history, self.data.items)
            return self.judge(model, lists).falls_from(plain)

        return falls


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
        for label, segments in (("G1 to G10", [f"G{n}" for n in range(1, 11)]), ("women, men", ["F", "M"])):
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


def slack(falls: Mapping[str, float]) -> float:
    """The smallest margin to any target, as a share of that target."""
    return min((falls[name] / target - 1) * (-1 if name == "precision" else 1) for name, target in TARGETS.items())


def report_reranker(results: Results, on_validation: Reranking, on_test: Reranking) -> None:
    chosen = max(product(STRENGTHS, repeat=2), key=lambda strengths: slack(on_validation(*strengths)))
    results.report("re-ranked: strengths over categories and popularity", str(chosen))
    falls = on_test(*chosen)
    for name, target in TARGETS.items():
        results.check(f"re-ranked: fall in {name}", falls[name], "<=" if name == "precision" else ">=", target)
    results.report("re-ranked: fall in ndcg", falls["ndcg"])
    results.report("curve: each row holds the falls in", ", ".join(falls))
    curves = {
        "categories": (1, 0, "hellinger"),
        "popularity": (0, 1, "hellinger"),
        "both": (1, 1, "hellinger"),
        "both, Steck's objective": (1, 1, "steck"),
    }
    for (name, (categories, popularity, objective)), strength in product(curves.items(), Calibration.ladder):
        falls = on_test(categories * strength, popularity * strength, objective)
        results.report(f"curve: {name}, {strength}", " ".join(f"{fall:.1%}" for fall in falls.values()))


def run_model(results: Results, kind: str, settings: Mapping[str, float], test: Split) -> tuple[Model, Figures]:
    results.report(f"{kind}: settings", str(settings or "defaults"))
    start = time.process_time()
    model = test.fit(kind, settings)
    results.report(f"{kind}: CPU seconds to fit", time.process_time() - start)
    figures = test.judge(model)
    report_model(results, kind, model, figures)
    return model, figures


def report_papers_models(results: Results, validation: Split, test: Split) -> None:
    found = [run_model(results, kind, choose_settings(validation, kind), test)[1] for kind in PAPERS_MODELS]
    correlation = np.corrcoef([(figures(LIFT), figures(MISCALIBRATION)) for figures in found], rowvar=False)[0, 1]
    results.report("correlation of lift and miscalibration over the five algorithms", correlation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the split and of training")
    parser.add_argument("--ease-only", action="store_true", help="leave out the paper's five algorithms")
    options = parser.parse_args()
    results = Results("calibration")
    validation, test = splits(options.seed)
    if not options.ease_only:
        report_papers_models(results, validation, test)
    settings = choose_settings(validation, "ease")
    model, figures = run_model(results, "ease", settings, test)
    results.check(f"best model: {PRECISION}", figures(PRECISION), ">=", 0.33)
    report_reranker(results, validation.reranking(validation.fit("ease", settings)), test.reranking(model))
    results.report("CPU seconds in all", time.process_time())
    results.finish()


if __name__ == "__main__":
    main()
