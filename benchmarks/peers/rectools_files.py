"""The accuracy of lists in a CSV file, by RecTools, at several cut-offs."""

import numpy as np
import pandas as pd
from rectools.metrics import MAP, MRR, NDCG, HitRate, Precision, Recall, calc_metrics

from benchmarks.timing import answer


def measure(lists: str, truth: str, cut_offs: np.ndarray, ranking: bool = False) -> dict[str, float]:
    metrics = {"default ndcg@10": NDCG(10)}
    chosen = {"precision": Precision, "recall": Recall}
    if ranking:
        chosen |= {"map": MAP, "mrr": MRR, "hit_rate": HitRate}
    for k in cut_offs.tolist():
        metrics[f"ndcg@{k}"] = NDCG(k, divide_by_achievable=True)
        for name, metric in chosen.items():
            metrics[f"{name}@{k}"] = metric(k)
    return calc_metrics(metrics, pd.read_csv(lists), pd.read_csv(truth))


if __name__ == "__main__":
    answer(measure)
