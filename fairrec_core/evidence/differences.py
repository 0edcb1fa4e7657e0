"""A treatment's values less its control's, with two-sided intervals."""

from dataclasses import dataclass

import numpy as np

from fairrec_core.evidence.readings import defined, read
from fairrec_core.evidence.store import CANDIDATE, CONTROL, Evidence
from fairrec_core.evidence.withholding import Place, Published
from fairrec_core.metrics import metric_named


@dataclass(frozen=True)
class Difference:
    """`low` and `high` bound `difference`, which is `treatment` less `control`. They hold for one look at one row."""

    metric: str
    attribute: str | None
    segment: str | None
    treatment: float
    control: float
    difference: float
    low: float | None
    high: float | None


def difference_of(
    evidence: Evidence, metric: str, attribute: str | None = None, segment: str | None = None, confidence: float = 0.95
) -> Difference:
    """`confidence` is that of both limits together. A metric without an interval gets no limits."""
    found = metric_named(metric)
    own, theirs = (read(evidence, role, found, attribute, segment).estimate for role in (CANDIDATE, CONTROL))
    with np.errstate(invalid="ignore"):  # a ratio can be infinite without one bucket
        basis = (own - theirs).basis
    limits = map(defined, basis.interval((1 + confidence) / 2, pull_at=confidence))
    low, high = (None, None) if found.is_exact else limits
    return Difference(metric, attribute, segment, own.value, theirs.value, basis.value, low, high)


def arm_differences(evidence: Evidence, metrics: Published, confidence: float) -> tuple[Difference, ...]:
    """One for each row, over all levels, that is shown exactly for both arms."""
    shown = [Place.of(row) for row in metrics.rows if row.value is not None and row.level is None]
    exact = set(shown) - set(metrics.complements)
    return tuple(
        difference_of(evidence, place.metric, place.attribute, place.segment, confidence)
        for place in shown
        if place.model == CANDIDATE and exact.issuperset([place, place._replace(model=CONTROL)])
    )
