"""KuaiRand and MovieLens 1M as `audit`'s files, with the scored candidates of models that fairrec did not train.

`python -m benchmarks.outside_models` makes them all. They are kept under build/outside-models.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.extmath import randomized_svd

from benchmarks.harness import BUILD, peer_python, research_data
from benchmarks.timing import run_peer

DEPTH = 100  # candidates a user
FACTORS = 32
USERS_AT_ONCE = 2_000
Scored = tuple[np.ndarray, np.ndarray]  # items and scores, as users × DEPTH


@dataclass(frozen=True)
class Logs:
    """Ids are row numbers. Each click has a period: 0 and 1 are the history, and 2 is held out."""

    users: pd.DataFrame
    items: pd.DataFrame
    clicks: pd.DataFrame
    by: str  # the items' attribute that the boosted trees read

    @property
    def reach(self) -> np.ndarray:
        """The most clicked items that hold a fifth of the history are the head, and the next fifth is the middle."""
        clicks = self.matrix(0, 1).sum(axis=0)
        order = np.argsort(-clicks, kind="stable")
        tier = np.searchsorted([0.2, 0.4], np.cumsum(clicks[order]) / clicks.sum())
        return np.array(["head", "middle", "tail"])[tier[np.argsort(order)]]

    def matrix(self, *periods: int) -> sparse.csr_array:
        own = self.clicks[self.clicks.period.isin(periods)]
        cells = (own.user_id.to_numpy(np.int32), own.item_id.to_numpy(np.int32))
        return sparse.csr_array((np.ones(len(own), np.float32), cells), (len(self.users), len(self.items)))


def kuairand() -> Logs:
    """The last 4 of 14 days are held out. A video is short up to 20 seconds, and long from 2 minutes."""
    folder = research_data("kuairand")
    log = pd.read_csv(next(folder.glob("log_standard_*")), usecols=["user_id", "video_id", "date", "is_click"])
    log["period"] = np.searchsorted(np.unique(log.date)[[-7, -4]], log.date, "right")
    clicks = log[log.is_click == 1].sort_values("date").rename(columns={"video_id": "item_id"})
    videos = pd.read_csv(next(folder.glob("video_features_basic_*")), dtype={"tag": str})
    length = pd.cut(videos.video_duration / 1000, [0, 20, 120, np.inf], labels=["short", "medium", "long"])
    items = pd.DataFrame(
        {
            "item_id": videos.video_id,
            "length": length.astype(object),
            "upload_type": videos.upload_type,
            "categories": videos.tag.str.replace(",", "|"),
        }
    )
    wanted = ["user_id", "user_active_degree", "is_video_author", "follow_user_num_range", "register_days_range"]
    users = pd.read_csv(next(folder.glob("user_features_*")), usecols=wanted)
    return Logs(users, items, clicks.drop_duplicates(["user_id", "item_id"]), "length")


def movielens() -> Logs:
    """A rating from 4 is a click, and a random fifth of them is held out."""
    folder = research_data("movielens-1m")
    read = {"sep": "::", "engine": "python", "encoding": "latin-1"}
    users = pd.read_csv(folder / "users.dat", names=["user_id", "gender", "age", "occupation", "zip"], **read)
    movies = pd.read_csv(folder / "movies.dat", names=["movie_id", "title", "categories"], **read)
    ratings = pd.read_csv(folder / "ratings.csv.gz").query("rating >= 4")
    clicks = pd.DataFrame(
        {
            "user_id": pd.Index(users.user_id).get_indexer(ratings.user_id),
            "item_id": pd.Index(movies.movie_id).get_indexer(ratings.movie_id),
            "period": np.random.default_rng(0).choice(3, len(ratings), p=[0.64, 0.16, 0.2]),
        }
    )
    year = movies.title.str.extract(r"\((\d{4})\)\s*$")[0].astype(int)
    era = pd.cut(year, [0, 1969, 1989, np.inf], labels=["before 1970", "1970 to 1989", "from 1990"])
    items = pd.DataFrame({"item_id": movies.index, "era": era.astype(object), "categories": movies.categories})
    return Logs(users.drop(columns="zip").assign(user_id=users.index), items, clicks, "era")


def best_unseen(users: np.ndarray, items: np.ndarray, history: sparse.csr_array) -> Scored:
    """By the product of their vectors. A user with no history gets the most clicked items."""
    popularity = history.sum(axis=0) / history.shape[0]
    parts = []
    for start in range(0, len(users), USERS_AT_ONCE):
        seen = history[start : start + USERS_AT_ONCE]
        scores = users[start : start + USERS_AT_ONCE] @ items.T
        scores[np.diff(seen.indptr) == 0] = popularity
        scores[seen.nonzero()] = -np.inf
        best = np.argpartition(-scores, DEPTH, axis=1)[:, :DEPTH].copy()
        parts.append((best, np.take_along_axis(scores, best, axis=1)))
    return np.vstack([best for best, _ in parts]), np.vstack([scores for _, scores in parts])


def _svd(history: sparse.csr_array, seed: int) -> Scored:
    items = randomized_svd(history, FACTORS, random_state=seed)[2].T
    return best_unseen(history @ items, items, history)


def svd(logs: Logs, seed: int) -> Scored:
    """A truncated SVD of the clicks. Its scores grow with a user's activity."""
    return _svd(logs.matrix(0, 1), seed)


def als(logs: Logs, seed: int) -> Scored:
    """implicit's ALS."""
    history = logs.matrix(0, 1)
    user, item = history.nonzero()
    given = {"user": user, "item": item, "shape": history.shape, "factors": FACTORS, "regularization": 10, "alpha": 5}
    fitted = run_peer(peer_python("implicit", "implicit"), "implicit_als", given | {"seed": seed})
    return best_unseen(fitted["users"], fitted["items"], history)


def trees(logs: Logs, seed: int) -> Scored:
    """Boosted trees give the SVD's candidates a probability of a click. They learn from the history's last part."""
    attribute = pd.factorize(logs.items[logs.by])[0]

    def retrieved(history: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        items, scores = _svd(history, seed)
        popularity = history.sum(axis=0) / history.nnz
        activity = history.sum(axis=1)[:, None] / history.nnz
        rank = np.argsort(np.argsort(-scores, axis=1), axis=1)
        columns = np.broadcast_arrays(scores, rank, popularity[items], activity, attribute[items])
        return items, np.stack(columns, axis=-1, dtype=np.float32)

    items, features = retrieved(logs.matrix(0))
    later = logs.matrix(1)
    active = np.flatnonzero(np.diff(later.indptr))
    clicked = later[active.repeat(DEPTH), items[active].ravel()]
    ranker = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=15, min_samples_leaf=500, random_state=seed)
    ranker.fit(features[active].reshape(len(clicked), -1), clicked)
    items, features = retrieved(logs.matrix(0, 1))
    return items, ranker.predict_proba(features.reshape(items.size, -1))[:, 1].reshape(items.shape)


DATA: dict[str, Callable[[], Logs]] = {"kuairand": kuairand, "movielens-1m": movielens}
MODELS: dict[str, Callable[[Logs, int], Scored]] = {"svd": svd, "als": als, "trees": trees}
BY = {"kuairand": "item.length", "movielens-1m": "item.era"}


def files(data: str, model: str, seed: int = 0) -> dict[str, Path]:
    """The keyword arguments of `audit`. Every user with a click has candidates, with a score and no rank."""
    folder = BUILD / "outside-models" / data
    paths = {kind: folder / f"{kind}.parquet" for kind in ("truth", "history", "items", "users")}
    paths["recommendations"] = folder / f"{model}-{seed}.parquet"
    if not paths["recommendations"].exists():
        logs = DATA[data]()
        items, scores = MODELS[model](logs, seed)
        served = np.unique(logs.clicks.user_id)
        columns = {"user_id": served.repeat(DEPTH), "item_id": items[served].ravel(), "score": scores[served].ravel()}
        tables = {
            "truth": logs.clicks.loc[logs.clicks.period == 2, ["user_id", "item_id"]],
            "history": logs.clicks.loc[logs.clicks.period < 2, ["user_id", "item_id"]],
            "items": logs.items.assign(reach=logs.reach),
            "users": logs.users,
            "recommendations": pd.DataFrame(columns),
        }
        folder.mkdir(parents=True, exist_ok=True)
        for kind, table in tables.items():
            table.to_parquet(paths[kind], index=False)
    return paths


if __name__ == "__main__":
    for name in DATA:
        for kind in MODELS:
            print(files(name, kind)["recommendations"])
