"""AWRF and NDKL of some rankings, by FairRankTune."""

import numpy as np
import pandas as pd
from FairRankTune.Metrics import AWRF, NDKL

from benchmarks.timing import answer


def measure(rankings: np.ndarray, groups: np.ndarray, attention: float) -> dict[str, float]:
    """`rankings` has a row of items for each user, and `groups` the group of each item."""
    group_of = dict(enumerate(groups.tolist()))
    awrf, _ = AWRF(pd.DataFrame(rankings.T), group_of, attention, "MinMaxRatio")
    return {"awrf": awrf, "ndkl": np.mean([NDKL(pd.DataFrame(one), group_of) for one in rankings])}


if __name__ == "__main__":
    answer(measure)
