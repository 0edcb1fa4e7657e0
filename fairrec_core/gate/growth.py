"""The growth of the largest gap between segments, from a reference model to the candidate.

Each ordered pair of the candidate's segments is held against the reference model's largest gap. Noise makes that one
read high, which would flatter the candidate. But it is at least as large as any one of that model's gaps, so each of
those gives an upper limit of the growth. Two are used, and they share the error rate:

- The gap between the same two segments. Nothing was chosen, and the noise that both models have in common cancels.
- The gap that reads largest. Its part of the error rate is split among all pairs that could be the largest.

The lower limit is the least over those pairs.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fairrec_core.evidence.estimate import WORST_CASE_FACTOR, Basis, Estimate, pull_growth

MAX_SEGMENTS = 100  # the work grows with the fourth power of their number
SAME_PAIR = 0.75  # of the error rate
CONTENDS = 0.999  # a segment cannot be the best or the worst if another is ahead of it at this confidence
Segment = str | None
Pair = tuple[Segment, Segment]


def _with_share(confidence: float, share: float) -> float:
    return 1 - (1 - confidence) * share


@dataclass(frozen=True)
class GrowthBasis:
    """The `Basis` of a growth."""

    value: float
    least: Basis  # gives the lower limit
    ceilings: tuple[Basis, ...]  # each gives an upper limit
    shares: tuple[float, ...]  # of the error rate, for each ceiling

    def interval(self, confidence: float, *, pull_at: float | None = None) -> tuple[float, float]:
        """Two one-sided limits, each at `confidence`. The worst-case user pulls as at `pull_at`, if that is given."""
        highs = [
            ceiling.uncut_interval(_with_share(confidence, share), pull_at=pull_at or confidence)[1]
            for ceiling, share in zip(self.ceilings, self.shares, strict=True)
        ]
        return self.least.uncut_interval(confidence, pull_at=pull_at)[0], float(np.min(highs))


@dataclass(frozen=True)
class Growth:
    """One of the candidate's gaps, less the reference model's largest. It stands in for an `Estimate`."""

    value: float
    least: Estimate
    ceilings: tuple[Estimate, ...]
    shares: tuple[float, ...]

    @cached_property
    def basis(self) -> GrowthBasis:
        return GrowthBasis(self.value, self.least.basis, tuple(one.basis for one in self.ceilings), self.shares)

    def uncut_interval(self, confidence: float) -> tuple[float, float]:
        return self.basis.interval(confidence)

    def growth_to_settle(self, bound: float, confidence: float, *, pull_at: float | None = None) -> float:
        """About how many times today's users would put the whole interval on one side of `bound`."""
        if bound <= self.value:
            return self.least.growth_to_settle(bound, confidence, pull_at=pull_at)
        needed = (
            ceiling.growth_to_settle(bound, _with_share(confidence, share), pull_at=pull_at or confidence)
            for ceiling, share in zip(self.ceilings, self.shares, strict=True)
            if ceiling.value < bound
        )
        return min(needed, default=np.inf)


class PairGrowth(NamedTuple):
    pair: Pair  # the candidate's, with the segment first that the other is taken from
    largest: Pair  # the reference model's
    growth: Growth


def growths(
    own: Mapping[Segment, Estimate], reference: Mapping[Segment, Estimate], confidence: float, failing: float
) -> Iterator[PairGrowth]:
    """One for each ordered pair of segments. Lower limits are made for a fail at the level `failing`.

    >>> values = lambda **given: {segment: Estimate.exact(value) for segment, value in given.items()}
    >>> [one.growth.value for one in growths(values(a=1, b=4), values(a=3, b=1), 0.95, 0.975)]
    [-5.0, 1.0]
    """
    if len(own) < 2:
        return
    ranked = sorted(reference, key=lambda segment: reference[segment].value)
    largest = (ranked[-1], ranked[0])
    tops = [one for one in ranked if one == ranked[-1] or not _is_ahead(reference[ranked[-1]], reference[one])]
    bottoms = [one for one in ranked if one == ranked[0] or not _is_ahead(reference[one], reference[ranked[0]])]
    gaps = {
        (top, bottom): reference[top] - reference[bottom] for top, bottom in product(tops, bottoms) if top != bottom
    }
    contenders = _Contenders(list(gaps.values()))
    for pair in permutations(own, 2):
        gap = own[pair[0]] - own[pair[1]]
        same = gap - (reference[pair[0]] - reference[pair[1]])
        plain = gap - gaps[largest]
        least = gap - contenders.hardest_to_exceed(gap, confidence, failing)
        if list(gaps) == [pair]:
            growth = Growth(plain.value, least, (same,), (1.0,))
        else:
            growth = Growth(plain.value, least, (same, plain), (SAME_PAIR, (1 - SAME_PAIR) / len(gaps)))
        yield PairGrowth(pair, largest, growth)


def _is_ahead(one: Estimate, other: Estimate) -> bool:
    return (one - other).basis.uncut_interval(CONTENDS, pull_at=0.95)[0] > 0


class _Contenders:
    """The reference model's gaps that could be its largest, as arrays, since there can be thousands."""

    def __init__(self, gaps: list[Estimate]) -> None:
        self.gaps = gaps
        self.centre = np.array([gap.upper.centre for gap in gaps])
        self.shifts = np.array([gap.upper.without_bucket for gap in gaps]) - self.centre[:, None]
        self.variance = (self.shifts**2).sum(axis=1)
        self.pulled = np.array([gap.upper.with_worst_user for gap in gaps]) - self.centre
        self.df = min(gap.df for gap in gaps)

    def hardest_to_exceed(self, gap: Estimate, confidence: float, failing: float) -> Estimate:
        """The one that leaves the lowest lower limit when it is taken from `gap`."""
        side = gap.lower
        shifts = side.without_bucket - side.centre
        variance = np.maximum(shifts @ shifts + self.variance - 2 * self.shifts @ shifts, 0)
        pull = pull_growth(confidence) * WORST_CASE_FACTOR * np.abs(side.with_worst_user - side.centre - self.pulled)
        reach = pull + np.sqrt(pull**2 + stdtrit(min(gap.df, self.df), failing) ** 2 * variance)
        return self.gaps[int(np.argmax(self.centre + reach))]
