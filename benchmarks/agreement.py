"""Does `audit` give the same metrics as RecTools, FairRankTune and scikit-learn, on real lists?"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import ndcg_score

from benchmarks.harness import Results, peer_python, research_data
from benchmarks.timing import run_peer
from fairrec.audit import audit
from fairrec_core.metrics.representation import FIRST_ATTENTION

CUT_OFFS = (1, 10, 30)
ACCURACY = ("ndcg", "precision", "recall", "map", "mrr", "hit_rate")
USERS = 300  # FairRankTune takes one list at a time
FILMS = 500


def best(scores: np.ndarray, items: np.ndarray) -> pd.DataFrame:
    chosen = np.argsort(-scores, axis=1)[:, : max(CUT_OFFS)]
    user, place = np.indices(chosen.shape).reshape(2, -1)
    return pd.DataFrame({"user_id": user, "item_id": items[chosen.ravel()], "rank": place + 1})


def heater() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The published model of Zhu et al. on their test items."""
    folder = research_data("cold-start-ml1m")
    truth = pd.read_csv(folder / "cold_test.csv.gz")
    cold = np.unique(truth.item_id)
    return best(np.load(folder / "user_vectors.npy") @ np.load(folder / "item_vectors.npy")[cold].T, cold), truth


def most_popular() -> tuple[pd.DataFrame, pd.DataFrame]:
    """On a random 80/20 split of MovieLens 1M."""
    ratings = pd.read_csv(research_data("movielens-1m") / "ratings.csv.gz").rename(columns={"movie_id": "item_id"})
    held_out = np.random.default_rng(0).random(len(ratings)) < 0.2
    seen = np.zeros((ratings.user_id.max() + 1, ratings.item_id.max() + 1), bool)
    seen[ratings.user_id[~held_out], ratings.item_id[~held_out]] = True
    lists = best(np.where(seen, -1, seen.sum(axis=0)), np.arange(seen.shape[1]))
    return lists, ratings.loc[held_out, ["user_id", "item_id"]]


def against_rectools(results: Results) -> None:
    python = peer_python("rectools", "rectools==0.19.0")
    lists, truth = most_popular()
    ragged = lists[lists["rank"] <= lists.user_id % 20].sample(frac=1, random_state=0)
    cases = {"Heater": heater(), "most popular": (lists, truth), "short, missing and shuffled lists": (ragged, truth)}
    for case, frames in cases.items():
        with TemporaryDirectory() as folder:
            paths = Path(folder, "lists.csv"), Path(folder, "truth.csv")
            for frame, path in zip(frames, paths, strict=True):
                frame.to_csv(path, index=False)
            given = {"lists": str(paths[0]), "truth": str(paths[1]), "cut_offs": CUT_OFFS, "ranking": True}
            theirs = run_peer(python, "rectools_files", given)
            decision = audit(recommendations=paths[0], truth=paths[1], k=CUT_OFFS, metrics=ACCURACY)
        ours = {row.metric: row.value for row in decision.metrics}
        difference = max(abs(ours[name] - theirs[name]) for name in ours)
        results.check(f"{case}: largest difference over {len(ours)} metrics", difference, "<=", 1e-9)
        results.report(f"{case}: ndcg@10", ours["ndcg@10"])
        results.report(f"{case}: ndcg@10 by RecTools' default definition", theirs["default ndcg@10"])


def rated_films() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of a part of MovieLens 1M: held-out ratings, an SVD's scores, and the films' groups of popularity."""
    ratings = pd.read_csv(research_data("movielens-1m") / "ratings.csv.gz")
    stars = ratings.pivot(index="user_id", columns="movie_id", values="rating").fillna(0).to_numpy()
    rng = np.random.default_rng(0)
    stars = stars[:, rng.permutation(np.flatnonzero(np.count_nonzero(stars, axis=0) >= 100))[:FILMS]]
    held_out = stars * (rng.random(stars.shape) < 0.2)
    seen = ((stars > 0) & (held_out == 0)).astype(float)
    factors = np.linalg.eigh(seen.T @ seen)[1][:, -10:]
    users = np.flatnonzero(held_out.any(axis=1) & seen.any(axis=1))[:USERS]
    groups = np.searchsorted(np.quantile(seen.sum(axis=0), [0.5, 0.8]), seen.sum(axis=0))
    return held_out[users], (seen @ factors @ factors.T - 10 * seen)[users], groups


def as_lists(rankings: np.ndarray) -> pd.DataFrame:
    user, place = np.indices(rankings.shape).reshape(2, -1)
    return pd.DataFrame({"user_id": user, "item_id": rankings.ravel(), "rank": place + 1})


def against_fairranktune(results: Results, rankings: np.ndarray, groups: np.ndarray) -> None:
    """Its NDKL compares with the mix of the list itself, which is the catalogue's only for a whole ranking."""
    python = peer_python("fairranktune", "FairRankTune==0.0.7", "numpy", "pandas")  # it declares neither
    items = pd.DataFrame({"item_id": np.arange(len(groups)), "group": groups})
    for k in (10, FILMS):
        given = {"rankings": rankings[:, :k], "groups": groups, "attention": FIRST_ATTENTION}
        theirs = run_peer(python, "fairranktune_lists", given)
        lists = as_lists(rankings[:, :k])
        rows = audit(recommendations=lists, items=items, by="item.group", k=k, metrics=["awrf", "ndkl"]).metrics
        *attention, ndkl = (row.raw for row in rows)
        awrf = min(attention) / max(attention)
        results.report(f"awrf@{k}, lowest over highest", awrf)
        results.check(f"awrf@{k}: difference from FairRankTune", abs(awrf - theirs["awrf"]), "<=", 1e-9)
        results.report(f"ndkl@{k}", ndkl)
        if k == FILMS:  # it adds 1e-7 to each share
            results.check(f"ndkl@{k}: difference from FairRankTune", abs(ndkl - theirs["ndkl"]), "<=", 1e-5)
        else:
            results.report(f"ndkl@{k} by FairRankTune, against each list's own mix", theirs["ndkl"])


def against_sklearn(results: Results, rankings: np.ndarray, gains: np.ndarray) -> None:
    """RecTools' gains are binary."""
    theirs = {f"graded_ndcg@{k}": ndcg_score(gains, -np.argsort(rankings, axis=1), k=k) for k in CUT_OFFS}
    user, item = np.nonzero(gains)
    truth = pd.DataFrame({"user_id": user, "item_id": item, "gain": gains[user, item]})
    rows = audit(recommendations=as_lists(rankings), truth=truth, k=CUT_OFFS, metrics="graded_ndcg").metrics
    difference = max(abs(row.value - theirs[row.metric]) for row in rows)
    results.check("graded_ndcg: largest difference from scikit-learn", difference, "<=", 1e-9)
    results.report("graded_ndcg@10", theirs["graded_ndcg@10"])


def main() -> None:
    results = Results("agreement")
    against_rectools(results)
    gains, scores, groups = rated_films()
    rankings = np.argsort(-scores, axis=1)
    against_fairranktune(results, rankings, groups)
    against_sklearn(results, rankings, gains)
    results.finish()


if __name__ == "__main__":
    main()
