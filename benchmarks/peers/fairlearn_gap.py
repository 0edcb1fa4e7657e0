"""Fairlearn's gap in accuracy between groups, as its guide computes it."""

import time
from typing import Any

import numpy as np
from fairlearn.metrics import MetricFrame
from sklearn.metrics import accuracy_score

from benchmarks.timing import answer, best_time


def gap(won: np.ndarray, group: np.ndarray) -> dict[str, Any]:
    def work() -> float:
        frame = MetricFrame(metrics=accuracy_score, y_true=np.ones_like(won), y_pred=won, sensitive_features=group)
        return frame.difference()

    seconds, difference = best_time(work, time.process_time, repeats=1)
    return {"seconds": seconds, "gap": difference}


if __name__ == "__main__":
    answer(gap)
