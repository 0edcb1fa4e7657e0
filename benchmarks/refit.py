"""How often a night promotes a release that breaks a rule, and how far sound refits lie from broken ones."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from benchmarks.gate import PROMISE
from benchmarks.gate_scenarios import PAST, items_of, users_of
from benchmarks.harness import Results, research_data
from fairrec_core.data import Catalogue, Events, Users, Vocabulary
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evidence import CANDIDATE, RELEASE, census, collect
from fairrec_core.evidence.joins import tally, tally_of
from fairrec_core.gate import Gate, Rule
from fairrec_core.gate.release import UNSHARED, count_overlap, decide_release
from fairrec_core.metrics import Lists, Observations
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData
from fairrec_core.tuning.recipe import Recipe

K = 10
USERS = 4_000
ITEMS = 200
ACTIVE = 1_000  # the users whom the gate sees on a night
DAYS = 5
INSIDE = 0.8  # a clearly good recipe's bound, as a share of its true value
MODELS = ("auto", "bpr", "ranker", "item_knn", "popular")


def fitted(recipe: Recipe, data: TrainingData, seed: int = 0) -> Model:
    return recipe.fit(data, recipe.untuned(None), Context(seed))


def observed(
    model: Model, data: TrainingData, users: np.ndarray, clicks: sparse.csr_array | None = None
) -> Observations:
    history = data.history[users]
    own = data.users.take(users)
    best = model.recommend(own.ids.ids, data.items, history, K)
    truth = GroundTruth(own, data.items, history, clicks, None)
    return observe(EvalSpec(), truth, ModelOutput(Lists(best.items, best.scores)))


@dataclass(frozen=True)
class World:
    """Each user clicks each item with a known chance a day, so the true value of any lists can be worked out."""

    chances: np.ndarray
    is_small: np.ndarray  # of each item's creator

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "World":
        appeal = rng.normal(size=(USERS, 4)) @ rng.normal(size=(4, ITEMS)) * 0.6 + rng.normal(size=ITEMS) * 0.5
        weights = np.exp(appeal)
        chances = weights / weights.sum(axis=1, keepdims=True) * rng.gamma(4, 0.4, (USERS, 1))
        return cls(np.minimum(chances, 0.5).astype(np.float32), np.arange(ITEMS) % 3 == 0)

    def clicks(self, rng: np.random.Generator, days: int) -> np.ndarray:
        return rng.random(self.chances.shape, np.float32) < 1 - (1 - self.chances) ** days

    def data(self, clicks: np.ndarray) -> TrainingData:
        items = items_of(ITEMS, creator=np.where(self.is_small, "small", "large"))
        return TrainingData.in_memory(users_of(USERS), items, Events.of_clicks(*np.nonzero(clicks)))

    def true_rules(self, release: Observations) -> dict[str, Rule]:
        """Floors at the release's values over all users, on the day that it will serve."""
        assert release.lists is not None and release.history is not None
        listed = release.lists.items
        chances = np.where(release.history.toarray(), 0, self.chances)
        with_a_positive = 1 - np.prod(1 - chances, axis=1)
        precision = np.take_along_axis(chances, listed, axis=1).sum() / K / with_a_positive.sum()
        share = self.is_small[listed].mean()
        return {
            "precision": Rule(metric=f"precision@{K}", min=float(precision)),
            "exposure": Rule(metric=f"exposure_share@{K}", by="item.creator", min=float(min(share, 1 - share))),
        }


def promotions(world: World, rng: np.random.Generator) -> Iterator[tuple[str, float, bool]]:
    """One night: both fits, and then a verdict for each rule at each bound."""
    recipe = Recipe(model="ease")
    before = world.clicks(rng, DAYS - 1)
    last_day = world.clicks(rng, 1)
    earlier = world.data(before)
    later = world.data(before | last_day)
    release = fitted(recipe, later)
    active = np.sort(rng.choice(USERS, ACTIVE, replace=False))
    seen = {
        CANDIDATE: observed(fitted(recipe, earlier), earlier, active, sparse.csr_array(last_day[active])),
        RELEASE: observed(release, later, active),
    }
    for name, rule in world.true_rules(observed(release, later, np.arange(USERS))).items():
        measures = Gate(rules=(rule,)).measures
        evidence = census(earlier.items, seen[CANDIDATE].users, None, measures) | tally(seen, measures)
        evidence |= count_overlap(seen[CANDIDATE], seen[RELEASE])
        for role, own in seen.items():
            evidence |= collect(own, measures, role)
        for factor in (1 + PAST, INSIDE):
            gate = Gate(
                rules=(rule.model_copy(update={"min": rule.bounds["min"] * factor}),), error_budget="per_decision"
            )
            yield name, factor, decide_release(gate, evidence).promotes


def error_rates(results: Results, nights: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    world = World.drawn(rng)
    verdicts = pd.DataFrame([row for _ in range(nights) for row in promotions(world, rng)])
    rates = verdicts.groupby([0, 1])[2].mean()
    allowed = round(PROMISE + 2 * np.sqrt(PROMISE * (1 - PROMISE) / nights), 3)  # two standard errors
    results.report("refit: simulated nights", nights)
    for name in ("precision", "exposure"):
        results.check(
            f"refit: promoted, though the release just breaks a rule on {name}", rates[name, 1 + PAST], "<=", allowed
        )
        results.check(f"refit: promoted, with {name} a fifth inside its bound", rates[name, INSIDE], ">=", 0.8)


def real_logs() -> Iterator[tuple[str, pd.DataFrame]]:
    """With `late` for the events that only the release learns from, as in each preset's split."""
    ratings = pd.read_csv(
        research_data("movielens-100k") / "u.data", sep="\t", names=["user", "item", "rating", "time"]
    )
    late = np.random.default_rng(0).random(len(ratings)) < 0.1
    yield "MovieLens 100K", ratings.assign(clicked=ratings["rating"] >= 4, late=late)
    shown = pd.concat(map(pd.read_csv, sorted(research_data("kuairand").glob("log_standard_*"))))
    columns = {"user": shown["user_id"], "item": shown["video_id"], "clicked": shown["is_click"] == 1}
    yield (
        "KuaiRand",
        pd.DataFrame(columns | {"time": shown["time_ms"] / 1000, "late": shown["date"] == shown["date"].max()}),
    )


def both_fits(log: pd.DataFrame) -> tuple[TrainingData, TrainingData]:
    user, user_ids = pd.factorize(log["user"].astype(str))
    item, item_ids = pd.factorize(log["item"].astype(str))
    age = ((log["time"].max() - log["time"]) / 86_400).to_numpy(np.float32)
    events = replace(Events.of_clicks(user, item), clicked=log["clicked"].to_numpy(), age=age)
    users = Users(pa.table({"user_id": pa.array(list(user_ids))}))

    def data_of(events: Events) -> TrainingData:
        is_new = np.bincount(events.item, minlength=len(item_ids)) == 0
        items = Catalogue(pa.table({"item_id": list(item_ids), "role": pa.array(["warm"] * len(is_new), mask=is_new)}))
        return TrainingData.in_memory(users, items, events)

    return data_of(events[~log["late"].to_numpy()]), data_of(events)


def overlaps(results: Results) -> None:
    rng = np.random.default_rng(0)
    found: dict[str, list[float]] = {}

    def shuffled(ids: Vocabulary) -> Vocabulary:
        return Vocabulary(ids.ids.take(rng.permutation(len(ids))))

    for source, log in real_logs():
        earlier, later = both_fits(log)
        everyone = np.arange(len(earlier.users))
        for kind in MODELS:
            recipe = Recipe(model=kind)
            judged = observed(fitted(recipe, earlier), earlier, everyone)
            release = fitted(recipe, later, seed=1)  # new users and items shift every random draw
            releases = {
                "sound": release,
                "items mixed up": replace(release, items=shuffled(release.items)),
                "users mixed up": replace(release, users=shuffled(release.users)),
            }
            if kind in ("bpr", "ranker"):
                releases["untrained"] = fitted(
                    Recipe(model={"kind": kind, "epochs": 1, "learning_rate": 1e-9}), later, 1
                )
            for name, model in releases.items():
                overlap = 1 - tally_of(count_overlap(judged, observed(model, later, everyone)), RELEASE, UNSHARED).share
                results.report(f"refit: overlap on {source}, {kind}, {name}", overlap)
                found.setdefault(name, []).append(overlap)
    bound = Gate.model_fields["min_overlap"].default
    results.check("refit: least overlap of a sound refit", min(found["sound"]), ">=", bound)
    results.check("refit: most overlap of a broken one", max(found["items mixed up"] + found["untrained"]), "<", bound)


def run(results: Results, nights: int = 500, seed: int = 0) -> None:
    error_rates(results, nights, seed)
    overlaps(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = Results("refit")
    run(results, options.nights, options.seed)
    results.finish()
