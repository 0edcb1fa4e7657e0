"""Turns a rule's readings into comparisons with its bound."""

import math
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

from fairrec_core.evidence import Estimate, Reading
from fairrec_core.evidence.estimate import Basis
from fairrec_core.evidence.readings import defined
from fairrec_core.gate.outcomes import Check, Outcome
from fairrec_core.gate.rules import Rule
from fairrec_core.metrics import metric_named

Readings = Mapping[tuple[str | None, int | None], Reading]  # by segment and level
LOWER_BOUNDS = ("min", "min_ratio")
TOO_CLOSE = 100  # times today's users
ROUNDING = 1e-12  # bounds are inclusive, and 0.8 - 0.75 is a hair above 0.05 in floating point


class Comparison(NamedTuple):
    kind: str
    estimate: Estimate
    readings: tuple[Reading, ...]
    segment: str | None
    level: int | None
    other_segment: str | None = None


def _comparisons(rule: Rule, candidate: Readings, reference: Readings) -> Iterator[Comparison]:
    for kind in rule.bounds:
        if kind in ("min", "max"):
            yield from (Comparison(kind, own.estimate, (own,), *where) for where, own in candidate.items())
        elif kind == "max_drop":
            higher = metric_named(rule.metric).better == "higher"
            for where, own in candidate.items():
                drop = reference[where].estimate - own.estimate if higher else own.estimate - reference[where].estimate
                yield Comparison(kind, drop, (own, reference[where]), *where)
        else:
            for ((segment, level), own), ((other, other_level), theirs) in permutations(candidate.items(), 2):
                # A ratio over zero is far above any bound, and its mirror image decides.
                over_zero = kind == "min_ratio" and theirs.estimate.value == 0 < own.estimate.value
                if level == other_level and not over_zero:
                    estimate = own.estimate - theirs.estimate if kind == "max_gap" else own.estimate / theirs.estimate
                    yield Comparison(kind, estimate, (own, theirs), segment, level, other)


def run_checks(rule: Rule, candidate: Readings, reference: Readings, confidence: float) -> list[Check]:
    comparisons = list(_comparisons(rule, candidate, reference))
    fail_confidence = shared_confidence(confidence, len(comparisons))
    return [_check(rule, comparison, confidence, fail_confidence) for comparison in comparisons]


def shared_confidence(confidence: float, checks: int) -> float:
    """A pass needs every check to pass, so each gets the full error rate. A fail needs one, so they share it."""
    return 1 - (1 - confidence) / max(checks, 1)


def outcome_of(rule: Rule, kind: str, basis: Basis, confidence: float, fail_confidence: float) -> Outcome:
    bound = rule.bounds[kind]
    at_least = kind in LOWER_BOUNDS
    passing = failing = (basis.value, basis.value)
    if rule.evidence == "interval":
        passing = basis.interval(confidence)
        failing = basis.interval(fail_confidence)
    if passing[0] >= bound - ROUNDING if at_least else passing[1] <= bound + ROUNDING:
        return Outcome.PASS
    if failing[1] < bound if at_least else failing[0] > bound:
        return Outcome.FAIL
    return Outcome.INCONCLUSIVE


def _check(rule: Rule, comparison: Comparison, confidence: float, fail_confidence: float) -> Check:
    estimate = comparison.estimate
    bound = rule.bounds[comparison.kind]
    at_least = comparison.kind in LOWER_BOUNDS
    low, high = estimate.interval(confidence)
    outcome = outcome_of(rule, comparison.kind, estimate.basis, confidence, fail_confidence)

    users = min(reading.users for reading in comparison.readings)
    more_users = None
    if outcome == Outcome.INCONCLUSIVE:
        inside = estimate.value >= bound if at_least else estimate.value <= bound
        growth = estimate.growth_to_settle(bound, confidence if inside else fail_confidence)
        if growth <= TOO_CLOSE:
            more_users = max(1, math.ceil((growth - 1) * users))
    return Check(
        outcome,
        comparison.kind,
        "at least" if at_least else "at most",
        bound,
        defined(estimate.value),
        defined(low),
        defined(high),
        segment=comparison.segment,
        other_segment=comparison.other_segment,
        level=comparison.level,
        compared=tuple(defined(reading.estimate.value) for reading in comparison.readings),
        users=users,
        more_users=more_users,
        reach=defined(abs(estimate.uncut_interval(confidence)[0 if at_least else 1] - estimate.value)),
        basis=estimate.basis,
    )
