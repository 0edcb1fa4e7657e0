"""Reads a metric's value off the evidence: for one segment, or as the rows of the `metrics` table."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fairrec_core.evidence.collect import COLD_ITEMS, CREATORS, ITEM_SHARE, ITEMS, Measure
from fairrec_core.evidence.creators import of_creators
from fairrec_core.evidence.equal_activity import at_equal_activity
from fairrec_core.evidence.estimate import Estimate, of_means
from fairrec_core.evidence.store import Cell, Evidence, Key
from fairrec_core.evidence.tails import of_items
from fairrec_core.metrics import ItemMetric, Metric, metric_named
from fairrec_core.metrics.creators import CreatorMetric
from fairrec_core.metrics.equal_activity import AtEqualActivity
from fairrec_core.metrics.privacy import Fact
from fairrec_core.metrics.representation import Awrf

UNDEFINED = Estimate.exact(math.nan)


@dataclass(frozen=True)
class Reading:
    estimate: Estimate
    raw: float = math.nan  # without the cap on one user's weight, as the papers define it
    n: int = 0
    users: int = 0
    left_out: int = 0


@dataclass(frozen=True)
class MetricRow:
    """`attribute`, `segment` and `level` are None where the row covers everything."""

    model: str
    metric: str
    attribute: str | None
    segment: str | None
    level: int | None
    value: float | None
    raw: float | None
    low: float | None
    high: float | None
    n: int
    users: int


def defined(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def levels_of(evidence: Evidence, model: str, metric: Metric, attribute: str | None) -> list[int]:
    """The engagement levels that occur in any segment."""
    wanted = (model, *metric.statistics[:1], attribute)
    found = {level for key, levels in evidence.cells.items() if key[:3] == wanted for level in levels}
    return sorted(level for level in found if level is not None)


def segments_of(evidence: Evidence, model: str, metric: Metric, attribute: str | None) -> list[str | None]:
    return evidence.segments(model, metric.name if isinstance(metric, Fact) else metric.statistics[0], attribute)


def read(
    evidence: Evidence,
    model: str,
    metric: Metric,
    attribute: str | None = None,
    segment: str | None = None,
    level: int | None = None,
    *,
    capped: bool = True,
) -> Reading:
    """One segment's value, at one level or averaged over all. It is NaN if a level, or all evidence, is missing.

    Without `capped`, the estimate is that of the plain mean, in which a user weighs as much as all their rows.
    """
    if isinstance(metric, Fact):
        value = evidence.facts.get(Key(model, metric.name), math.nan)
        return Reading(Estimate.exact(value), value)
    keys = [Key(model, statistic, attribute, segment) for statistic in metric.statistics]
    cells = [evidence.cells.get(key, {}) for key in keys]
    if level not in cells[0]:
        return Reading(UNDEFINED)
    pooled = cells[0][level]
    n, users, left_out = (round(sums.sum()) for sums in (pooled.raw_count, pooled.users, pooled.left_out))
    # Fewer users click than are served.
    users = min([users, *(int(cell[level].users.sum()) for cell in cells if level in cell)])
    averages_levels = level is None and len(cells[0]) > 1
    levels: Sequence[int | None] = levels_of(evidence, model, metric, attribute) if averages_levels else [level]

    if not n or any(one not in cell for cell in cells for one in levels):
        return Reading(UNDEFINED, math.nan, n, users, left_out)
    if isinstance(metric, ItemMetric | AtEqualActivity):
        estimate = _of_item_sums(evidence, metric, keys[0], pooled)
        return Reading(estimate, estimate.value, n, users, left_out)
    chosen = [[cell[one] for one in levels] for cell in cells]
    with np.errstate(divide="ignore", invalid="ignore"):
        raw_means = [np.array([sums.raw_total.sum() / sums.raw_count.sum() for sums in row]) for row in chosen]
        raw = float(metric.finish(raw_means).mean())
    if not capped:
        chosen = [list(map(_uncapped, row)) for row in chosen]
    estimate = of_means(chosen, metric.finish)
    if isinstance(metric, Awrf):
        scale = 1 / (evidence.facts.get(Key(None, ITEM_SHARE, attribute, segment)) or math.nan)
        return Reading(estimate.times(scale), raw * scale, n, users, left_out)
    return Reading(estimate, raw, n, users, left_out)


def _of_item_sums(evidence: Evidence, metric: ItemMetric | AtEqualActivity, key: Key, pooled: Cell) -> Estimate:
    if isinstance(metric, AtEqualActivity):
        return at_equal_activity(evidence, key)
    counted = CREATORS if isinstance(metric, CreatorMetric) else COLD_ITEMS if metric.of_cold_items else ITEMS
    if not (size := int(evidence.facts.get(key._replace(model=None, statistic=counted), 0))):
        return UNDEFINED
    if isinstance(metric, CreatorMetric):
        return of_creators(metric, evidence.items[key], pooled, size)
    return of_items(metric, evidence.items[key], pooled, size)


def _uncapped(sums: Cell) -> Cell:
    """The users' plain counts are not kept. Taking each bucket for one user can only widen the interval."""
    return sums._replace(total=sums.raw_total, count=sums.raw_count, count_squares=sums.raw_count**2)


def metric_rows(evidence: Evidence, measures: Iterable[Measure], confidence: float = 0.95) -> list[MetricRow]:
    """A row for each model, measure and segment with evidence, and for each level where there are several."""
    rows = []
    for model, (name, by) in product(evidence.models, dict.fromkeys(measures)):
        metric = metric_named(name)
        levels = levels_of(evidence, model, metric, by.name)
        for segment in segments_of(evidence, model, metric, by.name):
            for level in [None, *levels] if len(levels) > 1 else [None]:
                reading = read(evidence, model, metric, by.name, segment, level)
                limits = (math.nan, math.nan) if metric.is_exact else reading.estimate.interval(confidence)
                value, raw, low, high = map(defined, (reading.estimate.value, reading.raw, *limits))
                where = (model, name, by.name, segment, level)
                rows.append(MetricRow(*where, value, raw, low, high, reading.n, reading.users))
    return rows
