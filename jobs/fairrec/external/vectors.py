"""Reads a team's user and item vectors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PrivateAttr
from upath import UPath

from fairrec.external.kinds import Vectors
from fairrec.io.readers import as_text, read_table
from fairrec.io.readers.values import composed
from fairrec_core.cold_start.encoder import with_content_encoder
from fairrec_core.cold_start.rows import item_rows, vectors_of
from fairrec_core.data import Vocabulary
from fairrec_core.errors import InputError
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, TrainingData

FILES = ("users.parquet", "items.parquet")


class _Side(NamedTuple):
    ids: Vocabulary
    vectors: np.ndarray
    offsets: np.ndarray


def read_vectors(folder: UPath) -> Model:
    """In the files' own order. Whoever is not in them gets the mean of those who are."""
    users = _read_side(folder / FILES[0], "user_id")
    items = _read_side(folder / FILES[1], "item_id")
    if users.vectors.shape[1] != items.vectors.shape[1]:
        raise InputError(
            f"{folder}: a user's vector has {users.vectors.shape[1]} numbers, and an item's {items.vectors.shape[1]}. "
            "Export both from one model."
        )
    return Model(VectorScorer.of(users.vectors, items.vectors, users.offsets, items.offsets), users.ids, items.ids)


def _read_side(path: UPath, key: str) -> _Side:
    table = read_table(path, required=[key, "vector"], optional=["offset"])
    ids = composed(as_text(table, key, path))

    def refuse(broken: np.ndarray, problem: str, remedy: str) -> None:
        if broken.any():
            row = int(broken.argmax())
            raise InputError(
                f"{path}, row {row + 1}: {key} {ids[row].as_py()!r} {problem} ({broken.sum():,} such rows). {remedy}."
            )

    refuse(ids.is_null().to_numpy(zero_copy_only=False), "is empty", "Give every row an id")
    refuse(Vocabulary(ids).encode(ids) != np.arange(len(ids)), "stands twice", "Write one row for each id")
    try:
        lists = table["vector"].cast(pa.large_list(pa.float32()), safe=False).combine_chunks()
        offsets = table["offset"].cast(pa.float32(), safe=False) if "offset" in table.column_names else None
    except pa.ArrowException:
        found = ", ".join(f"{field.name} is {field.type}" for field in table.schema)
        raise InputError(f"{path}: {found}. Store vector as a list of floats, and offset as a float.") from None
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = int(lengths.max())
    refuse(lengths < max(width, 1), "has a missing or short vector", "Give all vectors one length")
    vectors = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(ids), width)
    side = _Side(Vocabulary(ids), vectors, np.zeros(len(ids)) if offsets is None else offsets.to_numpy())
    finite = np.isfinite(side.vectors).all(axis=1) & np.isfinite(side.offsets)
    refuse(~finite, "has a number that is missing, NaN or infinite", "Check whether training diverged")
    return side


class GivenVectors(Vectors):
    """The settings together with the vectors, so that the search for remedies can treat them as any model."""

    _given: Model = PrivateAttr()

    @classmethod
    def of(cls, settings: Vectors, given: Model) -> "GivenVectors":
        loaded = cls(**settings.model_dump())
        loaded._given = given
        return loaded

    def fit(self, data: TrainingData, context: Context) -> Model:
        users = self._given.users.encode(data.users.ids.ids)
        items = np.append(self._given.items.encode(data.items.ids.ids), -1)  # the last row is the default
        kept = vectors_of(self._given).keep_users(users)
        model = _with_item_rows(Model(kept, data.users.ids, data.items.ids), item_rows(kept)[items])
        if not self.encodes_items:
            return model
        # The encoder learns from the warm items, and fills in only the new ones that the team gave no vector.
        encoded = with_content_encoder(model, data, context)
        rows = np.where(items[:, None] >= 0, item_rows(vectors_of(model)), item_rows(vectors_of(encoded)))
        return _with_item_rows(encoded, rows)


def _with_item_rows(model: Model, rows: np.ndarray) -> Model:
    return replace(model, scorer=replace(vectors_of(model), item_vectors=rows[:, :-1], item_offsets=rows[:, -1]))
