"""Which users tune a repair, and which judge it."""

from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from fairrec_core.data import Users
from fairrec_core.data.records import Records
from fairrec_core.evaluation import GroundTruth, ModelOutput
from fairrec_core.metrics import Lists

MOST_TUNING_USERS = 50_000
MIXER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing, so that a user's side says nothing of their bucket
PerUser = TypeVar("PerUser", GroundTruth, ModelOutput)


def split_users(users: Users, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the tuning users and of the judged ones. A hash of the id decides, so row order does not.

    Args:
        users: Everyone.
        present: A mask of those who have candidates or pairs. About half of them tune, and at most 50,000.
    """
    draw = (users.ids.hashes.astype(np.uint64) * MIXER) / 2.0**64
    tunes = draw < min(0.5, MOST_TUNING_USERS / max(int(present.sum()), 1))
    return np.flatnonzero(tunes), np.flatnonzero(~tunes)


def of_users(whole: PerUser, users: np.ndarray) -> PerUser:
    """The part of a ground truth or of a model's output that is about `users`, whose codes must rise."""
    return replace(whole, **{one.name: _rows(getattr(whole, one.name), users) for one in fields(whole)})


def _rows(part: Any, users: np.ndarray) -> Any:
    if isinstance(part, Users):
        return part.take(users)
    if isinstance(part, Lists):
        return Lists(part.items[users], None if part.scores is None else part.scores[users])
    if isinstance(part, Records):
        own = part[np.isin(part.user, users)]
        return replace(own, user=np.searchsorted(users, own.user))
    return part[users] if sparse.issparse(part) else part
