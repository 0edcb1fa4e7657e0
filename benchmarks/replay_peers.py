"""The simple peers of a nightly model. Each is tuned on the days that `auto` is, then fitted on all that is known."""

import hashlib
from collections.abc import Callable
from datetime import date, timedelta
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import replay as replay_module
from benchmarks.harness import BUILD, peer_python
from benchmarks.replay import K, Replay
from benchmarks.timing import run_peer
from fairrec_core.models.auto import Auto
from fairrec_core.models.ease import ease_weights

EASE_GRID = [{"l2": l2} for l2 in (30, 150, 750, 4000)]
ALS_GRID = [
    {"factors": factors, "regularization": regularization, "alpha": alpha}
    for factors, regularization, alpha in product((4, 16, 64), (1, 10, 100), (1, 8))
]
YESTERDAY = "yesterday's most clicked"


def ease(history: sparse.csr_array, users: np.ndarray, l2: float) -> np.ndarray:
    clicked = np.unique(history.indices)
    profiles = history[:, clicked].astype(np.float32)
    scores = np.zeros((len(users), history.shape[1]), np.float32)
    scores[:, clicked] = profiles[users] @ ease_weights(profiles, l2)
    return scores


@cache
def implicit_python() -> Path:
    return peer_python("implicit", "implicit")


def als(history: sparse.csr_array, users: np.ndarray, **settings: Any) -> np.ndarray:
    user, item = history.nonzero()
    fitted = run_peer(
        implicit_python(), "implicit_als", {"user": user, "item": item, "shape": history.shape} | settings
    )
    return fitted["users"][users] @ fitted["items"].T


def most_clicked(replay: Replay, night: date, *, yesterday: bool) -> np.ndarray:
    """Ties among yesterday's go to the most clicked of all days."""
    overall = replay.clicks(night).sum(axis=0)
    return replay.clicks(night, night).sum(axis=0) + overall / (overall.max() + 1) if yesterday else overall


def ndcg_of(replay: Replay, night: date, scores: np.ndarray | None, *, yesterday: bool) -> np.ndarray:
    """Users without a history get the most clicked items, and without `scores` all do."""
    history = replay.clicks(night)[replay.judged_users(night)]
    filled = np.tile(most_clicked(replay, night, yesterday=yesterday).astype(np.float32), (history.shape[0], 1))
    if scores is not None:
        known = np.diff(history.indptr) > 0
        filled[known] = scores[known]
    filled[history.nonzero()] = -np.inf
    best = np.argpartition(-filled, K, axis=1)[:, :K]
    order = np.argsort(-np.take_along_axis(filled, best, axis=1), axis=1, kind="stable")
    return replay.ndcg(night, np.take_along_axis(best, order, axis=1))


def replayed(replay: Replay, model: Callable[..., np.ndarray], grid: list[dict[str, Any]]) -> np.ndarray:
    """Each judged user's ndcg, night after night. What new users get is tuned too."""

    def fitted(night: date, settings: dict[str, Any]) -> np.ndarray:
        return model(replay.clicks(night), replay.judged_users(night), **settings)

    found = []
    for number, night in enumerate(replay.nights):
        if number % Auto().every_days == 0:
            earlier = night - timedelta(2)  # whose next day is the night's tuning day
            trials = []
            for settings in grid:
                scores = fitted(earlier, settings)
                trials += [(ndcg_of(replay, earlier, scores, yesterday=y).mean(), settings, y) for y in (False, True)]
            _, chosen, yesterday = max(trials, key=lambda trial: trial[0])
            print(f"{replay.name}, {night}: {model.__name__} with {chosen}, new users by {yesterday=}", flush=True)
        found.append(ndcg_of(replay, night, fitted(night, chosen), yesterday=yesterday))
    return np.concatenate(found)


def peers_ndcg(replay: Replay) -> dict[str, np.ndarray]:
    """By peer. The results are kept until the log or this code changes."""
    digest = hashlib.sha256(replay.events.to_csv().encode())
    for source in (__file__, replay_module.__file__, Path(__file__).parent / "peers" / "implicit_als.py"):
        digest.update(Path(source).read_bytes())
    path = BUILD / "peers" / f"{replay.name}-{digest.hexdigest()[:16]}.npz"
    if not path.exists():
        found = {
            YESTERDAY: np.concatenate([ndcg_of(replay, night, None, yesterday=True) for night in replay.nights]),
            "EASE": replayed(replay, ease, EASE_GRID),
            "implicit's ALS": replayed(replay, als, ALS_GRID),
        }
        np.savez(path, **found)
    with np.load(path) as stored:
        return dict(stored)
