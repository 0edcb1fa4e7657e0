"""Does `audit` give the same ndcg, precision and recall as RecTools, on real lists?"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import Results, peer_python, research_data
from benchmarks.timing import run_peer
from fairrec.audit import audit

CUT_OFFS = (1, 10, 30)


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


def main() -> None:
    results = Results("agreement")
    python = peer_python("rectools", "rectools==0.19.0")
    lists, truth = most_popular()
    ragged = lists[lists["rank"] <= lists.user_id % 20].sample(frac=1, random_state=0)
    cases = {"Heater": heater(), "most popular": (lists, truth), "short, missing and shuffled lists": (ragged, truth)}
    for case, frames in cases.items():
        with TemporaryDirectory() as folder:
            paths = Path(folder, "lists.csv"), Path(folder, "truth.csv")
            for frame, path in zip(frames, paths, strict=True):
                frame.to_csv(path, index=False)
            given = {"lists": str(paths[0]), "truth": str(paths[1]), "cut_offs": CUT_OFFS}
            theirs = run_peer(python, "rectools_files", given)
            decision = audit(
                recommendations=paths[0], truth=paths[1], k=CUT_OFFS, metrics=["ndcg", "precision", "recall"]
            )
        ours = {row.metric: row.value for row in decision.metrics}
        difference = max(abs(ours[name] - theirs[name]) for name in ours)
        results.check(f"{case}: largest difference over {len(ours)} metrics", difference, "<=", 1e-9)
        results.report(f"{case}: ndcg@10", ours["ndcg@10"])
        results.report(f"{case}: ndcg@10 by RecTools' default definition", theirs["default ndcg@10"])
    results.finish()


if __name__ == "__main__":
    main()
