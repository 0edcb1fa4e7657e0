"""Shares the gate's error rate among the attempts at one release."""

from scipy.special import ndtri

from fairrec_core.evidence.estimate import POWER_Z, pull_growth


def pass_confidence(confidence: float, attempt: int | None) -> float:
    """The level at which a pass is judged. Without an attempt, one decision has the whole error rate.

    Attempt j gets the share 7 / ((j + 6)(j + 7)) of it. These shares sum to 1, however the nights depend on each other.

    >>> [round(pass_confidence(0.95, attempt), 5) for attempt in (None, 1, 2, 30)]
    [0.95, 0.99375, 0.99514, 0.99974]
    """
    if attempt is None:
        return confidence
    return 1 - (1 - confidence) * 7 / ((attempt + 6) * (attempt + 7))


def users_needed(confidence: float, attempt: int) -> float:
    """About how many times the users of a single decision give this attempt the same chance to pass.

    >>> [round(users_needed(0.95, attempt), 1) for attempt in (1, 30, 1000)]
    [1.8, 3.0, 5.5]
    """
    level = pass_confidence(confidence, attempt)
    for_noise = ((ndtri(level) + POWER_Z) / (ndtri(confidence) + POWER_Z)) ** 2
    return float(max(for_noise, pull_growth(level) / pull_growth(confidence)))


def explain_attempt(confidence: float, attempt: int, *, passed: bool) -> str:
    """What a verdict says of its level, and of the evidence that the next pass will need."""
    following = 1 if passed else attempt + 1
    lead = "After a promotion the count starts again, and the next" if passed else "The next"
    return (
        f"This is attempt {attempt} at this release, so a pass is judged at "
        f"{as_percent(pass_confidence(confidence, attempt))} confidence, and a fail at {as_percent(confidence)}. "
        f"{lead} pass will need {as_percent(pass_confidence(confidence, following))}, which takes about "
        f"{users_needed(confidence, following):.1f} times the users of a single decision at {as_percent(confidence)}."
    )


def as_percent(confidence: float) -> str:
    """
    >>> [as_percent(confidence) for confidence in (0.95, 0.99375, 0.99999965)]
    ['95%', '99.375%', '99.999965%']
    """
    missing = float(f"{100 * (1 - confidence):.3g}")
    return f"{100 - missing:.15g}%"
