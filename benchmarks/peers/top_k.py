"""Exact top-k outside each user's seen items, by faiss's flat index and by implicit."""

from typing import Any

import faiss
import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy import sparse

from benchmarks.timing import CLOCKS, answer, best_time


def search(users: np.ndarray, items: np.ndarray, seen: np.ndarray, k: int, **timing: Any) -> dict[str, Any]:
    """`seen` holds the same number of items for each user."""
    faiss.omp_set_num_threads(timing["threads"])
    index = faiss.IndexFlatIP(items.shape[1])
    index.add(items)
    bounds = np.arange(len(seen) + 1) * seen.shape[1]
    mask = sparse.csr_matrix((np.ones(seen.size, bool), seen.ravel(), bounds), (len(users), len(items)))
    model = BayesianPersonalizedRanking(num_threads=timing["threads"])
    model.user_factors, model.item_factors = users, items

    def by_faiss() -> np.ndarray:
        # It cannot mask per user, so it fetches more and the seen items are dropped.
        found = index.search(users, k + seen.shape[1])[1]
        unseen = ~np.asarray(mask[np.arange(len(users)).repeat(found.shape[1]), found.ravel()]).reshape(found.shape)
        return found[unseen & (unseen.cumsum(axis=1) <= k)].reshape(-1, k)

    def by_implicit() -> np.ndarray:
        return model.recommend(np.arange(len(users)), mask, N=k)[0]

    reply = {}
    for name, work in (("faiss", by_faiss), ("implicit", by_implicit)):
        reply[f"{name}_seconds"], reply[name] = best_time(work, CLOCKS[timing["clock"]], timing["repeats"])
    return reply


if __name__ == "__main__":
    answer(search)
