"""GrowthBook's two-sided t-test of a ratio metric, from each user's numerator and denominator."""

from typing import Any

import numpy as np
from gbstats.frequentist.tests import FrequentistConfig, TwoSidedTTest
from gbstats.models.statistics import RatioStatistic, SampleMeanStatistic

from benchmarks.timing import answer


def _statistic(top: np.ndarray, bottom: np.ndarray) -> RatioStatistic:
    sums = [SampleMeanStatistic(n=len(one), sum=one.sum(), sum_squares=one @ one) for one in (top, bottom)]
    return RatioStatistic(n=len(top), m_statistic=sums[0], d_statistic=sums[1], m_d_sum_of_products=top @ bottom)


def differences(case: np.ndarray, arm: np.ndarray, top: np.ndarray, bottom: np.ndarray) -> dict[str, Any]:
    """A row of difference, low and high for each case."""
    rows = []
    for number in range(case.max() + 1):
        arms = (_statistic(top[mask], bottom[mask]) for mask in ((case == number) & (arm == one) for one in (0, 1)))
        result = TwoSidedTTest(*arms, FrequentistConfig(difference_type="absolute")).compute_result()
        rows.append([result.expected, *result.ci])
    return {"rows": np.array(rows)}


if __name__ == "__main__":
    answer(differences)
