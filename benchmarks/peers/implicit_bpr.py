"""implicit's BPR, at its defaults but for the factors."""

from typing import Any

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy import sparse

from benchmarks.timing import CLOCKS, answer


def fit(
    user: np.ndarray, item: np.ndarray, shape: np.ndarray, factors: int, threads: int, clock: str
) -> dict[str, Any]:
    clicks = sparse.csr_matrix((np.ones(len(user), np.float32), (user, item)), shape=tuple(shape))
    model = BayesianPersonalizedRanking(factors=factors, num_threads=threads, random_state=0)
    seconds, users, items, start = [], [], [], CLOCKS[clock]()

    def after_epoch(*_: object) -> None:
        seconds.append(CLOCKS[clock]() - start)
        users.append(model.user_factors.copy())
        items.append(model.item_factors.copy())

    model.fit(clicks, show_progress=False, callback=after_epoch)
    return {"seconds": seconds[1::2], "users": users[1::2], "items": items[1::2]}


if __name__ == "__main__":
    answer(fit)
