"""Intervals for the metrics over creators.

Both depend on the number of users, so an interval is for the mean value over other samples of as many users. Leaving
users out also shifts the value, which is no noise, so the jackknife is taken around the mean of its own replicates.
By the inequality of Efron and Stein it then errs on the wide side.
"""

import numpy as np

from fairrec_core.data import Vocabulary
from fairrec_core.evidence.estimate import Estimate, Side, degrees_of_freedom
from fairrec_core.evidence.store import BUCKETS, Cell, ItemSums
from fairrec_core.metrics.creators import FOLDS, CreatorMetric, CreatorZeroShare

UNSEEN_CREATORS = 0.5  # what the worst-case user does to the count of creators without a slot


def of_creators(metric: CreatorMetric, sums: ItemSums, pooled: Cell, creators: int) -> Estimate:
    """`sums` has the slots of those among the `creators` who got any, for each fold of the users."""
    ids = Vocabulary(sums.item.unique())
    slots = np.zeros((FOLDS, len(ids)))
    slots[sums.bucket, ids.encode(sums.item)] = sums.total
    totals = slots.sum(axis=0)
    value = metric.over_items(totals, totals, creators)
    with np.errstate(invalid="ignore"):
        replicates = np.array([metric.over_items(rest, rest, creators) for rest in totals - slots])
    # Each fold's deviation is spread over its buckets, so that two models on the same users stay paired.
    deviations = (replicates - replicates.mean()) * np.sqrt((FOLDS - 1) / BUCKETS)
    without_bucket = value + np.tile(deviations, BUCKETS // FOLDS)
    step = UNSEEN_CREATORS / creators if isinstance(metric, CreatorZeroShare) else 1 / (pooled.users.sum() + 1)
    lower, upper = (Side(value, without_bucket, value + pull) for pull in (-step, step))
    return Estimate(value, lower, upper, degrees_of_freedom(slots.sum(axis=1)), metric.bounds)
