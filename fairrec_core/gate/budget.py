"""Shares the gate's error rate among the attempts at one release."""


def pass_confidence(confidence: float, attempt: int | None) -> float:
    """The level at which a pass is judged. Without an attempt, one decision has the whole error rate.

    Attempt j gets the share 7 / ((j + 6)(j + 7)) of it. These shares sum to 1, however the nights depend on each other.

    >>> [round(pass_confidence(0.95, attempt), 5) for attempt in (None, 1, 2, 30)]
    [0.95, 0.99375, 0.99514, 0.99974]
    """
    if attempt is None:
        return confidence
    return 1 - (1 - confidence) * 7 / ((attempt + 6) * (attempt + 7))
