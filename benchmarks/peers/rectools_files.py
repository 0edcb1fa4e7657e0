"""ndcg, precision and recall of lists in a CSV file, by RecTools, at several cut-offs."""

import numpy as np
import pandas as pd
from rectools.metrics import NDCG, Precision, Recall, calc_metrics

from benchmarks.timing import answer


def measure(lists: str, truth: str, cut_offs: np.ndarray) -> dict[str, float]:
    metrics = {"default ndcg@10": NDCG(10)}
    for k in cut_offs.tolist():
        metrics[f"ndcg@{k}"] = NDCG(k, divide_by_achievable=True)
        metrics[f"precision@{k}"], metrics[f"recall@{k}"] = Precision(k), Recall(k)
    return calc_metrics(metrics, pd.read_csv(lists), pd.read_csv(truth))


if __name__ == "__main__":
    answer(measure)
