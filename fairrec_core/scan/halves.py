"""The two halves of the users, and the observations of some users alone."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from fairrec_core.data import Users
from fairrec_core.data.records import Records
from fairrec_core.evidence import BUCKETS
from fairrec_core.metrics import Lists, Observations

# Each bucket's half. One bit of a CRC is linear in the id's characters, so it could follow a pattern in the ids.
HALF = np.arange(BUCKETS) * 167 % BUCKETS * 2 // BUCKETS


def of_users(seen: Observations, codes: np.ndarray) -> Observations:
    """Only the users at `codes`, coded anew in that order."""
    recoded = np.full(len(seen.users), -1, np.int32)
    recoded[codes] = np.arange(len(codes))

    def taken(value: Any) -> Any:
        if isinstance(value, Users):
            return value.take(codes)
        if isinstance(value, sparse.csr_array):
            return value[codes]
        if isinstance(value, Lists):
            return Lists(value.items[codes], None if value.scores is None else value.scores[codes])
        if isinstance(value, Records):
            own = value[np.flatnonzero(recoded[value.user] >= 0)]
            return replace(own, user=recoded[own.user])
        return value

    return replace(seen, **{field.name: taken(getattr(seen, field.name)) for field in fields(seen)})
