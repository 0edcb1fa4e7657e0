"""The scales on which a policy adds its offsets. None of them changes the order of a request's scores.

raw        s                           any scores that mean the same for every user
logit      ln(s / (1 - s))             probabilities
logistic   1 / (1 + exp(-s))           logits
log        ln(s)                       amounts, such as watch time
range      (s - min) / (max - min)     scores whose spread differs between users
rank       -ln(1 + the number above)   ranks, and scores of which only the order counts
"""

from functools import lru_cache

import numpy as np

from fairrec_core.errors import InputError

SCALES = ("raw", "logit", "logistic", "log", "range", "rank")
POINTWISE = SCALES[:4]  # these read no other score of the request
LIMITS = {"logit": 1.0, "log": np.inf}  # the highest score that each takes. The lowest is 0
NEAREST_TO_0 = 1e-15  # keeps the logarithms finite
LARGEST_EXPONENT = 700.0  # and the powers
_ONE = np.array(1.0)  # NumPy takes a third longer with a plain number


def scales_for(scores: np.ndarray) -> tuple[str, ...]:
    """The scales that can take all the finite ones of these scores.

    >>> scales_for(np.array([0.2, 7.0, -np.inf]))
    ('raw', 'logistic', 'log', 'range', 'rank')
    """
    scores = scores[np.isfinite(scores)]
    return tuple(scale for scale in SCALES if scale not in LIMITS or not _outside(scale, scores).any())


def _outside(scale: str, scores: np.ndarray) -> np.ndarray:
    return (scores < 0) | (scores > LIMITS[scale])


def require_within(scale: str, lowest: float, highest: float) -> None:
    """Refuse scores that the model which the policy was tuned for cannot have given."""
    if highest == np.inf:
        raise InputError("a score is infinite. Give each candidate a finite score, or NaN to leave it out.")
    if scale in LIMITS and (lowest < 0 or highest > LIMITS[scale]):
        wanted = "probabilities, from 0 to 1" if scale == "logit" else "scores of at least 0"
        raise InputError(
            f"a score is {lowest if lowest < 0 else highest:g}, but this policy was tuned for {wanted}. "
            "Pass the scores as `fairrec repair` got them, or repair this model again."
        )


def pointwise(scale: str, scores: np.ndarray) -> np.ndarray:
    """The scales that read one score at a time."""
    if scale == "raw":
        return scores
    if scale == "logistic":
        return 1 / (1 + np.exp(np.minimum(-scores, LARGEST_EXPONENT)))
    above = np.maximum(scores, NEAREST_TO_0)
    return np.log(above if scale == "log" else above / np.maximum(1 - scores, NEAREST_TO_0))


def scale_best(scale: str, scores: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """Scale the best `scores` of one request, in any order. `lowest` and `highest` are those of all its scores."""
    if scale == "range":
        return (scores - lowest) / (highest - lowest or 1)
    if scale == "rank":
        ordered = scores.copy()
        ordered.sort()
        return _rank_scores(len(scores))[ordered.searchsorted(scores, "right")]
    if scale == "logit" and lowest >= NEAREST_TO_0 and 1 - highest >= NEAREST_TO_0:
        return np.log(scores / (_ONE - scores))
    return pointwise(scale, scores)


@lru_cache(maxsize=64)
def _rank_scores(count: int) -> np.ndarray:
    """By how many of `count` scores are no higher."""
    return 0 - np.log(count + 1.0 - np.arange(count + 1))


def from_0_to_1(scores: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Each row from 0 to 1, with -inf where there is no candidate."""
    scores = np.where(filled, scores, 0).astype(float)
    above = np.where(filled, scores - scores.min(axis=1, where=filled, initial=np.inf, keepdims=True), 0)
    span = above.max(axis=1, keepdims=True, initial=0)
    return np.where(filled, above / np.where(span > 0, span, 1), -np.inf)


def scale_rows(scale: str, scores: np.ndarray) -> np.ndarray:
    """Scale requests × candidates. Each row is in falling order, and -inf is no candidate."""
    filled = scores > -np.inf
    require_within(scale, scores.min(where=filled, initial=np.inf), scores.max(initial=-np.inf))
    if scale == "range":
        return from_0_to_1(scores, filled)
    if scale == "rank":
        falls = np.ones(scores.shape, bool)
        falls[:, 1:] = scores[:, 1:] < scores[:, :-1]
        above = np.maximum.accumulate(falls * np.arange(scores.shape[1]), axis=1)
        return np.where(filled, 0 - np.log(1.0 + above), -np.inf)
    return np.where(filled, pointwise(scale, np.where(filled, scores, 0)), -np.inf)


def scale_pairs(scale: str, pairs: np.ndarray, users: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Scale pairs × 2 scores as their users' requests are. `candidates` is as for `scale_rows`, a row for each user.

    A pair keeps its order even where both items lie outside the candidates. For a user without candidates the pair
    is the request.
    """
    require_within(scale, pairs.min(initial=np.inf), pairs.max(initial=-np.inf))
    if scale == "range":
        lowest = candidates.min(axis=1, where=candidates > -np.inf, initial=np.inf)[users]
        highest = candidates.max(axis=1, initial=-np.inf)[users]
        alone = lowest > highest
        lowest = np.where(alone, pairs.min(axis=1), lowest)
        span = np.where(alone, pairs.max(axis=1), highest) - lowest
        return (pairs - lowest[:, None]) / np.where(span > 0, span, 1)[:, None]
    if scale == "rank":
        above = np.zeros(pairs.shape)
        for column in candidates.T:
            above += column[users, None] > pairs
        above += (above == above[:, ::-1]) & (pairs < pairs[:, ::-1])
        return 0 - np.log(1 + above)
    return pointwise(scale, pairs)
