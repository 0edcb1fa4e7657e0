"""How many users an experiment needs, so that a treatment which equals its control passes.

With g times today's users, an error shrinks by √g and the worst-case user's pull by g. The chances that the checks
against the control miss their bounds are added, which can only ask for too many.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from fairrec_core.evidence import CONTROL
from fairrec_core.evidence.estimate import pull_growth
from fairrec_core.evidence.relative import RelativeBasis
from fairrec_core.gate.experiment import UNDATED_LOOK, Experiment
from fairrec_core.gate.growth import GrowthBasis
from fairrec_core.gate.outcomes import Check, Verdict
from fairrec_core.gate.rules import Gate

MISS = 0.05  # half of what is promised, as today's errors are themselves estimates
RETURNING = 2  # users return, so g times as many are taken to need this many times g the days
GROWTHS = np.geomspace(1e-2, 1e6, 800)


class Margin(NamedTuple):
    """What an upper limit rests on, where the true change is 0."""

    room: float  # up to the bound
    error: float
    pull: float
    share: float = 1.0  # of the error rate


def users_needed(gate: Gate, verdict: Verdict, experiment: Experiment) -> int | None:
    """In all arms together, rounded up to two digits.

    It is None if no blocking rule allows a change from the control, or if one has too little evidence to tell.
    """
    margins: list[Margin] = []
    for rule, result in zip(gate.rules, verdict.results, strict=True):
        if result.blocking and rule.against == CONTROL and min(rule.bounds.values()) > 0:
            if not result.checks:
                return None
            margins += map(_margin, result.checks)
    margins = [one for one in margins if one.error or one.pull]
    if not margins:
        return None
    room, error, pull, share = np.array(margins).T
    for growth in GROWTHS:
        confidence = experiment.confidence(gate.confidence, _look_at(experiment, growth))
        pulled = pull_growth(confidence) * pull / growth
        spread = error / math.sqrt(growth)
        reach = pulled + np.hypot(pulled, ndtri((1 - confidence) * share) * spread)
        with np.errstate(divide="ignore", invalid="ignore"):
            if ndtr((reach - room) / spread).sum() <= MISS:
                users = growth * sum(experiment.sizes.values())
                step = 10 ** max(math.floor(math.log10(users)) - 1, 0)
                return math.ceil(users / step) * step
    return None


def _look_at(experiment: Experiment, growth: float) -> int | None:
    if experiment.look is None or growth <= 1:
        return experiment.look
    if not experiment.days and experiment.look == UNDATED_LOOK:
        return UNDATED_LOOK
    return math.ceil(RETURNING * growth * experiment.look)


def _margin(check: Check) -> Margin:
    basis = check.basis
    assert basis is not None
    if isinstance(basis, GrowthBasis):
        same_pair = basis.ceilings[0].upper
        return Margin(check.bound, same_pair.error, same_pair.pull, basis.shares[0])
    if isinstance(basis, RelativeBasis):
        own = basis.ratio.top
        control = basis.ratio.bottom
        factor = 1 - check.bound if basis.higher_is_better else 1 + check.bound
        error = math.hypot(own.error, factor * control.error)
        return Margin(check.bound * control.centre, error, own.pull + factor * control.pull)
    return Margin(check.bound, basis.upper.error, basis.upper.pull)
