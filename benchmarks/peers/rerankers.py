"""FairRankTune's DetConstSort, and fairdiverse's CPFair and P-MMF."""

import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from FairRankTune.Rankers import DETCONSTSORT

from benchmarks.timing import answer

NO_CANDIDATE = -1e6  # below the penalty that P-MMF gives a group whose budget is spent


def _fairdiverse(name: str, group: np.ndarray) -> Any:
    """Its packages' `__init__` import torch and every model, and its helper reads the groups from a file."""
    spec = importlib.util.find_spec("fairdiverse") if "fairdiverse" not in sys.modules else None
    if spec is not None:
        root = Path(spec.origin).parents[1]
        for package in ("fairdiverse", "fairdiverse.recommendation", "fairdiverse.recommendation.rerank_model"):
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(root / package.replace(".", "/"))]
        helpers = sys.modules["fairdiverse.recommendation.utils"] = ModuleType("utils")
        helpers.Build_Adjecent_Matrix = lambda config: (np.eye(group.max() + 1)[group], dict(enumerate(group)))
    return getattr(importlib.import_module(f"fairdiverse.recommendation.rerank_model.{name}"), name)


def _prepared(
    method: str, items: np.ndarray, scores: np.ndarray, group: np.ndarray, setting: np.ndarray, k: int
) -> Callable[[], Any]:
    """The input is put in each peer's own form here, which is not timed."""
    groups = group.max() + 1
    if method == "DetConstSort":
        requests = [(pd.DataFrame(own), pd.DataFrame(values)) for own, values in zip(items, scores, strict=True)]
        of_item = dict(enumerate(group.tolist()))
        shares = dict(enumerate(setting))
        return lambda: [DETCONSTSORT(own, of_item, values, shares, k)[0].to_numpy()[:, 0] for own, values in requests]
    dense = np.full((len(items), len(group)), NO_CANDIDATE)
    np.put_along_axis(dense, items, scores, axis=1)
    config = {"item_num": len(group), "group_num": groups}
    if method == "CPFair":
        reranker = _fairdiverse("CPFair", group)(config | {"lambda": setting[0]})
    else:
        reranker = _fairdiverse("PMMF", group)(config | {"lambda": 1.0, "learning_rate": setting[1], "gamma": 0.1})
        reranker.weights = np.full(groups, setting[0])
    return lambda: [own.copy() for own in reranker.rerank(dense, k)]


def rerank(
    method: str, items: np.ndarray, scores: np.ndarray, group: np.ndarray, settings: np.ndarray, k: int
) -> dict[str, Any]:
    """The lists under each of the `settings`, and the seconds that each took."""
    os.environ["TQDM_DISABLE"] = "1"
    found: dict[str, list[Any]] = {"lists": [], "wall": [], "cpu": []}
    for setting in settings:
        work = _prepared(method, items, scores, group, setting, k)
        wall = time.perf_counter()
        cpu = time.process_time()
        found["lists"].append(work())
        found["wall"].append(time.perf_counter() - wall)
        found["cpu"].append(time.process_time() - cpu)
    return found


if __name__ == "__main__":
    answer(rerank)
