"""Which users tune a repair, and which judge it."""

import numpy as np

from fairrec_core.data import Users

MOST_TUNING_USERS = 50_000
MIXER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing, so that a user's side says nothing of their bucket


def split_users(users: Users, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the tuning users and of the judged ones. A hash of the id decides, so row order does not.

    Args:
        users: Everyone.
        present: A mask of those who have candidates or pairs. About half of them tune, and at most 50,000.
    """
    draw = (users.ids.hashes.astype(np.uint64) * MIXER) / 2.0**64
    tunes = draw < min(0.5, MOST_TUNING_USERS / max(int(present.sum()), 1))
    return np.flatnonzero(tunes), np.flatnonzero(~tunes)
