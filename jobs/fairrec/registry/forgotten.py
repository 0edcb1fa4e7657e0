"""The table `forgotten`, which holds a hash in place of each id, and models without those users."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from fairrec.registry.models import HISTORY, ExternalModel, StoredModel, save_files, save_model, save_private_model
from fairrec.registry.successors import supersede, usable
from fairrec.warehouse.store import Warehouse
from fairrec_core.data import Vocabulary
from fairrec_core.policy.document import POLICY, to_json
from fairrec_core.scoring import Model

TABLE = "forgotten"


def user_hash(user_id: str) -> str:
    """Spark's `sha2(user_id, 256)`."""
    return hashlib.sha256(user_id.encode()).hexdigest()


def forgotten_hashes(warehouse: Warehouse, *, before: datetime | None = None) -> set[str]:
    return {row["user_hash"] for row in warehouse.rows(TABLE) if before is None or row["at"] < before}


def last_forgotten(warehouse: Warehouse) -> datetime | None:
    return max((row["at"] for row in warehouse.rows(TABLE, columns=["at"])), default=None)


def add_forgotten(warehouse: Warehouse, user_ids: Collection[str]) -> None:
    """A user who is forgotten again gets another row, as maintenance goes by the latest time."""
    now = datetime.now(UTC)
    warehouse.append(TABLE, [{"user_hash": user_hash(one), "at": now} for one in user_ids])


def remembered(user_ids: pa.Array | pa.ChunkedArray, hashes: Collection[str]) -> np.ndarray:
    """The places of the ids that are not among the hashes."""
    return np.flatnonzero([user_hash(one) not in hashes for one in user_ids.to_pylist()])


def keep_users(model: Model, kept: np.ndarray) -> Model:
    return replace(model, scorer=model.scorer.keep_users(kept), users=Vocabulary(model.users.decode(kept)))


def without_users(stored: StoredModel, hashes: Collection[str]) -> StoredModel:
    """Its successor, which scores all other users as before, or the model itself if it knows none of these.

    A private model gets one whenever more users were forgotten, or its line would show whether they took part.
    """
    if not hashes:
        return stored
    if isinstance(stored, ExternalModel):
        return _with_policy_without(stored, hashes)
    kept = remembered(stored.user_ids, hashes)
    is_behind = stored.personal is not None and stored.personal.forgotten < len(hashes)
    if len(kept) == len(stored.user_ids) and not is_behind:
        return stored
    origin = stored.manifest.origin.model_copy(update={"parent": stored.model_id})
    model = keep_users(stored.model, kept)
    if stored.personal:
        history = stored.history[kept]
        successor = save_private_model(stored.warehouse, model, origin, stored.catalogue, history, len(hashes))
    else:
        for_serving = (stored.catalogue, stored.history[kept]) if HISTORY in stored.manifest.sha256 else ()
        successor = save_model(stored.warehouse, model, origin, *for_serving)
    supersede(stored, successor)
    return successor


def _with_policy_without(stored: ExternalModel, hashes: Collection[str]) -> StoredModel:
    if not (erased := [user for user in stored.policy.user_ids if user_hash(user) in hashes]):
        return stored
    origin = stored.manifest.origin.model_copy(update={"parent": stored.model_id})
    files = {POLICY: to_json(stored.policy.without_users(erased)).encode()}
    successor = save_files(stored.warehouse, stored.manifest.model_copy(update={"origin": origin}), files)
    supersede(stored, successor)
    return successor


def fit_to_serve(warehouse: Warehouse, model_id: str) -> StoredModel:
    """What may enter the ledger for this model: verified, and without any user who was forgotten since it was made."""
    return without_users(usable(warehouse, model_id), forgotten_hashes(warehouse))
