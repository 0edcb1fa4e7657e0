"""How a setting stands with the rules, and which of several settings is best.

The gate will judge other data, and passes only if its whole interval is inside the bound. So a value is placed by
its headroom: the distance to the bound, in units of its own interval's reach. It passes on tuning data from 1.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from scipy.special import log_ndtr, ndtri

from fairrec_core.gate import Check, Outcome, Rule, RuleResult

Setting: TypeAlias = tuple[float, ...]  # a strength for each remedy
HOPELESS = -100.0  # the headroom of a rule without a value
EXACT_REACH = 0.01  # of the bound: stands in for the interval of an exact value, so that misses can be compared
PARITY = {"max_gap": 0, "min_ratio": 1}  # the value at which two segments are equal
NOISE = 0.3  # of a reach, so about half a standard error
TOLERANCE = 0.03  # shortfalls this close are about 3% apart in their chance to pass, and accuracy decides


@dataclass(frozen=True)
class ConstraintStatus:
    """One rule, on tuning data."""

    rule: Rule
    result: RuleResult
    shortfall: float  # 0 with the whole margin. Near there, about the chance of a pass that is lost

    @classmethod
    def of(cls, rule: Rule, result: RuleResult, confidence: float, margin: float) -> "ConstraintStatus":
        least = min((headroom(rule, check) for check in result.checks), default=HOPELESS)
        # The gate's value differs from ours by √2 standard errors, and a reach is z of them.
        scale = ndtri(confidence) / math.sqrt(2)
        lost = log_ndtr(scale * (margin - 1)) - log_ndtr(scale * (min(least, margin) - 1))
        # Damped, so that a rule far out of reach does not drown those that can be met.
        return cls(rule, result, math.log1p(lost))

    @property
    def passes(self) -> bool:
        return self.result.outcome == Outcome.PASS

    @property
    def worst(self) -> Check | None:
        return min(self.result.checks, key=lambda check: check.slack, default=None)

    @property
    def inside(self) -> bool:
        """Whether the value is within the bound, whatever its interval."""
        return self.worst is not None and self.worst.slack >= 0

    def sets_back(self, before: "ConstraintStatus", *, allow_noise: bool) -> bool:
        """Whether it left the bound or lost its pass. With `allow_noise`, a loss of less than a reach is forgiven."""
        now = self.worst
        then = before.worst
        is_noise = allow_noise and now is not None and then is not None and then.slack - now.slack <= _reach(now)
        return self.inside < before.inside or (self.passes < before.passes and not is_noise)

    def overshoots(self, before: "ConstraintStatus") -> bool:
        """Whether more strength did harm: a gap changed sign, or the worst check grew worse by more than noise."""
        now = self.worst
        then = before.worst
        if now is None or then is None:
            return False
        if _place(now) == _place(then):
            return then.slack - now.slack > _reach(now)
        return any(_place(check) == _place(now) and check.slack > now.slack for check in before.result.checks)


def _place(check: Check) -> tuple[object, ...]:
    return check.kind, check.segment, check.other_segment, check.level


def _reach(check: Check) -> float:
    return math.nan if check.reach is None else check.reach


def headroom(rule: Rule, check: Check) -> float:
    reach = _reach(check)
    if check.kind in PARITY and check.slack >= max(0, abs(check.bound - PARITY[check.kind]) - NOISE * reach):
        return math.inf  # as good as equal: to look further would be to chase noise
    if reach > 0:
        # A rule on the value alone does not have to fit its interval inside the bound.
        return check.slack / reach + (rule.evidence == "point")
    if check.outcome == Outcome.PASS:
        return math.inf
    if check.value is None or check.slack >= 0:
        return HOPELESS
    return check.slack / (EXACT_REACH * max(abs(check.bound), abs(check.value)))


@dataclass(frozen=True)
class TrialResult:
    """A setting, with all that is known of it."""

    setting: Setting
    statuses: tuple[ConstraintStatus, ...]  # one for each of the gate's rules
    merits: Mapping[str, float]  # accuracy metrics by name, negated where lower is better. NaN without evidence
    unfairness: Mapping[int, float]  # by the index of a remedy, the distance to its goal. NaN without evidence

    def shortfall(self, rules: Iterable[int]) -> float:
        return sum(self.statuses[index].shortfall for index in rules)


def best_of(candidates: Sequence[TrialResult], priorities: Sequence[Sequence[int]], objective: str) -> TrialResult:
    """The most accurate of those that clear the rules, or else come closest. Then the mildest.

    `priorities` lists groups of rules, the most important first.
    """
    for rules in priorities:
        least = min(one.shortfall(rules) for one in candidates)
        candidates = [one for one in candidates if one.shortfall(rules) <= (least + TOLERANCE if least else 0)]
    return min(candidates, key=lambda one: (0 if math.isnan(merit := one.merits[objective]) else -merit, one.setting))
