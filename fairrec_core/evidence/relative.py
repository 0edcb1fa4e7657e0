"""A drop as a share of the reference model's value, with Fieller's interval.

A ratio ρ is ruled out where the interval of `top - ρ × bottom` rules out 0. So a relative bound is tested just as an
absolute one is, and a reference model with a value near 0 leaves only one end of the interval open.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from fairrec_core.evidence.estimate import Estimate, Spread, pull_growth


@dataclass(frozen=True)
class Quotient:
    """What the lower limit of a ratio follows from: the lower side of its top, and the upper side of its bottom."""

    top: Spread
    bottom: Spread
    covariance: float

    @classmethod
    def of(cls, top: Estimate, bottom: Estimate) -> "Quotient":
        shifts = [side.without_bucket - side.centre for side in (top.lower, bottom.upper)]
        return cls(top.basis.lower, bottom.basis.upper, float(np.dot(*shifts)))

    def least(self, t: float, growth: float) -> float:
        """The first ρ at which the lower limit of `top - ρ × bottom` is 0, which solves a quadratic equation."""
        top = self.top.pulled(growth)
        bottom = self.bottom.pulled(growth)
        if not (top.centre >= 0 and bottom.centre >= 0 and math.isfinite(self.covariance)):
            return math.nan
        if not (top.error or top.pull or bottom.error or bottom.pull):
            return _divided(top.centre, bottom.centre)
        lowered = top.centre - 2 * top.pull
        raised = bottom.centre + 2 * bottom.pull
        constant = top.centre * lowered - (t * top.error) ** 2
        if constant <= 0:
            return 0.0
        linear = top.centre * raised + bottom.centre * lowered - 2 * t**2 * self.covariance
        square = bottom.centre * raised - (t * bottom.error) ** 2
        return _divided(2 * constant, linear + math.sqrt(max(linear**2 - 4 * square * constant, 0)))


@dataclass(frozen=True)
class RelativeBasis:
    """The `Basis` of a relative drop."""

    value: float
    ratio: Quotient  # the candidate over the reference model
    inverse: Quotient
    df: float
    higher_is_better: bool

    def interval(self, confidence: float, *, pull_at: float | None = None) -> tuple[float, float]:
        """Two one-sided limits, each at `confidence`. The worst-case user pulls as at `pull_at`, if that is given."""
        t = float(stdtrit(self.df, confidence))
        growth = pull_growth(pull_at or confidence)
        low = self.ratio.least(t, growth)
        high = _divided(1, self.inverse.least(t, growth))
        if math.isclose(low, high, rel_tol=1e-12):  # of exact figures
            return self.value, self.value
        return (1 - high, 1 - low) if self.higher_is_better else (low - 1, high - 1)


@dataclass(frozen=True)
class RelativeDrop:
    """It stands in for an `Estimate`. Neither of the two values can be negative.

    >>> RelativeDrop(Estimate.exact(0.3), Estimate.exact(0.4), higher_is_better=False).basis.interval(0.95)
    (-0.2500000000000001, -0.2500000000000001)
    """

    own: Estimate
    reference: Estimate
    higher_is_better: bool

    @property
    def value(self) -> float:
        ratio = _divided(self.own.value, self.reference.value)
        return 1 - ratio if self.higher_is_better else ratio - 1

    @cached_property
    def basis(self) -> RelativeBasis:
        quotients = (Quotient.of(self.own, self.reference), Quotient.of(self.reference, self.own))
        return RelativeBasis(self.value, *quotients, float(min(self.own.df, self.reference.df)), self.higher_is_better)

    def uncut_interval(self, confidence: float) -> tuple[float, float]:
        return self.basis.interval(confidence)

    def growth_to_settle(self, bound: float, confidence: float, *, pull_at: float | None = None) -> float:
        """About how many times today's users would put the whole interval on one side of `bound`."""
        allowed = self.reference.times(1 - bound if self.higher_is_better else 1 + bound)
        return (self.own - allowed).growth_to_settle(0, confidence, pull_at=pull_at)


def _divided(top: float, bottom: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.divide(top, bottom))
