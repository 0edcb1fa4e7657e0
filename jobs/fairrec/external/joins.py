"""Whether vectors from outside have the ids of the logs. Whoever they lack gets a default, which hides the fault."""

import numpy as np
import pyarrow as pa
from upath import UPath

from fairrec_core.data import Catalogue, Users, Vocabulary
from fairrec_core.data.spelling import respelled
from fairrec_core.data.vocabulary import Strings, as_strings
from fairrec_core.errors import InputError
from fairrec_core.evidence import Evidence
from fairrec_core.evidence.joins import Lack, stated
from fairrec_core.gate.doubts import MOST_UNKNOWN
from fairrec_core.gate.explain import percent
from fairrec_core.scoring import Model


def _respelled(own: pa.Array, logged: pa.Array) -> np.ndarray:
    """Only an id of the logs that has no vector can be what one of `own` stands for."""
    unknown = Vocabulary(logged).encode(own) < 0
    return unknown & respelled(own, logged.filter(Vocabulary(own).encode(logged) < 0))


def require_join(path: UPath, own: pa.Array, logged: Strings) -> None:
    """Either side may hold many more ids than the other, so the share is that of the smaller."""
    logged = as_strings(logged)
    joined = Vocabulary(logged).encode(own) >= 0
    share = joined.sum() / min(len(own), len(logged)) if len(logged) and len(own) else 1.0
    numbers = _respelled(own, logged)
    if numbers.any() or share < 1 - MOST_UNKNOWN:
        examples = ", ".join(map(repr, own.filter(numbers if numbers.any() else ~joined)[:3].to_pylist()))
        cause = (
            f"{numbers.sum():,} are there as the same number in another spelling" if numbers.any() else "others do not"
        )
        raise InputError(
            f"{path}: {percent(share)} of its ids join the events, and {cause}, such as {examples}. "
            "Export the ids as text, exactly as the logs have them."
        )


def vector_joins(role: str, model: Model, users: Users, items: Catalogue) -> Evidence:
    """The counts from which the gate sees whether `model` knows tonight's users and items."""
    active = users.ids.ids.filter(users.table["taste"].combine_chunks().is_valid())
    warm = items.ids.ids.filter(items.warm)
    numbers = _respelled(model.users.ids, users.ids.ids).sum() + _respelled(model.items.ids, items.ids.ids).sum()
    return (
        stated(role, Lack.USERS_WITHOUT_VECTOR, np.count_nonzero(model.users.encode(active) < 0), len(active))
        | stated(role, Lack.ITEMS_WITHOUT_VECTOR, np.count_nonzero(model.items.encode(warm) < 0), len(warm))
        | stated(role, Lack.RESPELLED_VECTORS, numbers, len(model.users) + len(model.items))
    )
