"""The metrics, one file a family, and their names."""

import re
from typing import NamedTuple

from fairrec_core.errors import InputError, suggest
from fairrec_core.metrics.base import ItemMetric, Metric, Rows
from fairrec_core.metrics.observations import Impressions, Lists, Observations, Predictions, ScoredPairs, Slots
from fairrec_core.registry import Registry

__all__ = [
    "METRICS",
    "Impressions",
    "ItemMetric",
    "Lists",
    "Metric",
    "Observations",
    "Predictions",
    "Rows",
    "ScoredPairs",
    "Slots",
    "metric_named",
    "takes_cut_off",
    "wording_of",
]

METRICS: Registry[Metric] = Registry(
    "metric",
    "fairrec.metrics",
    {
        "pairwise_accuracy": "fairrec_core.metrics.pairwise:PairwiseAccuracy",
        "intra_group_accuracy": "fairrec_core.metrics.pairwise:IntraGroupAccuracy",
        "inter_group_accuracy": "fairrec_core.metrics.pairwise:InterGroupAccuracy",
        "exposure": "fairrec_core.metrics.pairwise:Exposure",
        "mixed_click_share": "fairrec_core.metrics.pairwise:MixedClickShare",
        "pair_tie_rate": "fairrec_core.metrics.pairwise:PairTieRate",
        "ndcg": "fairrec_core.metrics.accuracy:Ndcg",
        "precision": "fairrec_core.metrics.accuracy:Precision",
        "recall": "fairrec_core.metrics.accuracy:Recall",
        "graded_ndcg": "fairrec_core.metrics.ranking:GradedNdcg",
        "map": "fairrec_core.metrics.ranking:MeanAveragePrecision",
        "mrr": "fairrec_core.metrics.ranking:MeanReciprocalRank",
        "hit_rate": "fairrec_core.metrics.ranking:HitRate",
        "equal_activity_ndcg": "fairrec_core.metrics.equal_activity:EqualActivityNdcg",
        "equal_activity_precision": "fairrec_core.metrics.equal_activity:EqualActivityPrecision",
        "equal_activity_recall": "fairrec_core.metrics.equal_activity:EqualActivityRecall",
        "cold_ndcg": "fairrec_core.metrics.accuracy:ColdNdcg",
        "list_tie_rate": "fairrec_core.metrics.accuracy:ListTieRate",
        "no_list_share": "fairrec_core.metrics.accuracy:NoListShare",
        "mdg_all": "fairrec_core.metrics.mdg:MdgAll",
        "mdg_min": "fairrec_core.metrics.mdg:MdgMin",
        "mdg_max": "fairrec_core.metrics.mdg:MdgMax",
        "mdg_zero_share": "fairrec_core.metrics.mdg:MdgZeroShare",
        "miscalibration": "fairrec_core.metrics.calibration:Miscalibration",
        "popularity_lift": "fairrec_core.metrics.calibration:PopularityLift",
        "popularity_gap": "fairrec_core.metrics.calibration:PopularityGap",
        "exposure_share": "fairrec_core.metrics.exposure:ExposureShare",
        "weighted_share": "fairrec_core.metrics.exposure_ratio:WeightedShare",
        "exposure_ratio": "fairrec_core.metrics.exposure_ratio:ExposureRatio",
        "cold_share": "fairrec_core.metrics.exposure:ColdShare",
        "coverage": "fairrec_core.metrics.exposure:Coverage",
        "gini": "fairrec_core.metrics.exposure:Gini",
        "awrf": "fairrec_core.metrics.representation:Awrf",
        "ndkl": "fairrec_core.metrics.representation:Ndkl",
        "creator_gini": "fairrec_core.metrics.creators:CreatorGini",
        "creator_zero_share": "fairrec_core.metrics.creators:CreatorZeroShare",
        "click_rate": "fairrec_core.metrics.traffic:ClickRate",
        "equal_position_click_rate": "fairrec_core.metrics.traffic:EqualPositionClickRate",
        "mean_position": "fairrec_core.metrics.traffic:MeanPosition",
        "engagement": "fairrec_core.metrics.traffic:Engagement",
        "mean_popularity": "fairrec_core.metrics.traffic:MeanPopularity",
        "rmse": "fairrec_core.metrics.rating:Rmse",
        "epsilon": "fairrec_core.metrics.privacy:Epsilon",
    },
    replaceable=True,
)


def takes_cut_off(family: str) -> bool:
    """Such as `ndcg`, which names a metric only as `ndcg@10`."""
    return family in METRICS.targets and METRICS[family].suffix == "@"


def metric_named(name: str) -> Metric:
    """The metric behind a name such as `gini`, `ndcg@10` or `mdg_min20`."""
    if name in METRICS.targets and METRICS[name].suffix is None:
        return METRICS[name](name)
    match = re.fullmatch(r"(.+?)(@?)([1-9]\d*)", name)
    if match and match[1] in METRICS.targets and METRICS[match[1]].suffix == match[2]:
        return METRICS[match[1]](name, int(match[3]))
    number = match[3] if match else "10"
    suffixes = {family: METRICS[family].suffix for family in METRICS.targets}
    valid = [family if suffix is None else f"{family}{suffix}{number}" for family, suffix in suffixes.items()]
    raise InputError(f"unknown metric {name!r}. {suggest(name, valid)}")


class Wording(NamedTuple):
    topic: str
    meaning: str | None


def wording_of(name: str) -> Wording:
    """How a report words the metric `name`. One without wording, or whose package is gone, goes by its name.

    >>> wording_of("gini").topic, wording_of("uninstalled@10").topic
    ('the concentration on a few items', 'uninstalled@10')
    """
    try:
        own = vars(type(metric_named(name)))
    except InputError:
        return Wording(name, None)
    return Wording(own.get("topic") or name, own.get("meaning"))
