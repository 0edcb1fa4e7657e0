"""implicit's ALS."""

from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.timing import answer


def fit(user: np.ndarray, item: np.ndarray, shape: np.ndarray, seed: int = 0, **settings: Any) -> dict[str, Any]:
    clicks = sparse.csr_matrix((np.ones(len(user), np.float32), (user, item)), shape=tuple(shape))
    with threadpool_limits(1, "blas"):  # as implicit asks, since it runs threads of its own
        model = AlternatingLeastSquares(random_state=seed, **settings)
        model.fit(clicks, show_progress=False)
    return {"users": model.user_factors, "items": model.item_factors}


if __name__ == "__main__":
    answer(fit)
