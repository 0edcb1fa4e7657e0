"""Which metrics a scan takes."""

from collections.abc import Iterable, Sequence

from fairrec_core.errors import InputError
from fairrec_core.metrics import ItemMetric, Metric, Observations, metric_named, takes_cut_off
from fairrec_core.metrics.equal_activity import AtEqualActivity
from fairrec_core.metrics.privacy import Fact

USUAL = ("recall", "exposure_ratio", "click_rate", "pairwise_accuracy", "rmse")
WITHOUT_CLICKS = ("miscalibration", "popularity_gap")  # for lists that have only a history beside them


def at_cut_offs(names: str | Iterable[str], cut_offs: Sequence[int]) -> list[str]:
    """A family's name stands for it at each cut-off.

    >>> at_cut_offs(["recall", "rmse", "recall@5"], [5, 10])
    ['recall@5', 'recall@10', 'rmse']
    """
    given = [names] if isinstance(names, str) else names
    return list(dict.fromkeys(f"{name}@{k}" if takes_cut_off(name) else name for name in given for k in cut_offs))


def scannable(name: str) -> Metric:
    """The metric, if a group's value of it can be worse than the rest's."""
    metric = metric_named(name)
    if metric.is_share and type(metric).finish is Metric.finish:  # and not a ratio of two shares
        raise InputError(
            f"{name} cannot be scanned, as a small group has a small share. Scan exposure_ratio@{metric.number or 10}, "
            "which sets a group's share of the slots against its share of the clicks."
        )
    if isinstance(metric, AtEqualActivity) or metric.pools_items:
        raise InputError(f"{name} cannot be scanned, as it takes all groups at once. Slice it with `audit --by`.")
    if isinstance(metric, Fact | ItemMetric) or metric.is_exact or metric.better is None:
        raise InputError(
            f"{name} cannot be scanned, as it does not say how well each user is served. Scan one such as recall@10, "
            "or slice this one with `audit --by`."
        )
    return metric


def metrics_to_scan(names: Iterable[str] | None, seen: Observations, cut_offs: Sequence[int] = ()) -> list[Metric]:
    """Those named, or else the usual ones that `seen` allows, at its list length or at the `cut_offs`."""
    if names is None:
        for families in (USUAL, WITHOUT_CLICKS):
            usual = map(metric_named, at_cut_offs(families, cut_offs or [seen.k]))
            if chosen := [metric for metric in usual if metric.can_read(seen)]:
                return chosen
        raise InputError("lists alone do not show who is badly served. Give the held-out clicks as `truth`.")
    chosen = list(map(scannable, dict.fromkeys(names)))
    if not chosen:
        raise InputError("no metric is named. Name one, such as recall@10, or leave `metrics` out.")
    for metric in chosen:
        if not metric.can_read(seen):
            lacking = " and ".join(need.replace("_", " ") for need in metric.needs if getattr(seen, need) is None)
            raise InputError(f"{metric.name} cannot be scanned without {lacking}. Give them, or scan another metric.")
    return chosen
