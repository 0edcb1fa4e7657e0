"""ndcg, precision and recall of lists in a frame, by RecTools."""

from typing import Any

import numpy as np
import pandas as pd
from rectools.metrics import NDCG, Precision, Recall, calc_metrics

from benchmarks.timing import CLOCKS, answer, best_time


def measure(lists: np.ndarray, truth: np.ndarray, k: int, **timing: Any) -> dict[str, Any]:
    listed = pd.DataFrame(dict(zip(["user_id", "item_id", "rank"], lists, strict=True)))
    liked = pd.DataFrame(dict(zip(["user_id", "item_id"], truth, strict=True)))
    metrics = {"ndcg": NDCG(k, divide_by_achievable=True), "precision": Precision(k), "recall": Recall(k)}
    seconds, values = best_time(
        lambda: calc_metrics(metrics, listed, liked), CLOCKS[timing["clock"]], timing["repeats"]
    )
    return {"seconds": seconds, **values}


if __name__ == "__main__":
    answer(measure)
