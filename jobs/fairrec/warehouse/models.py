"""Stored models: safetensors and Parquet files, named by their checksum, with the manifest written last."""

import hashlib
import json
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from pydantic import BaseModel
from scipy import sparse

from fairrec.files import exists, from_parquet_bytes, parquet_bytes, require_format, write_whole
from fairrec.warehouse.artifacts import Artifact
from fairrec.warehouse.cuts import Seen
from fairrec.warehouse.store import Warehouse
from fairrec_core.data import Catalogue, Vocabulary
from fairrec_core.errors import InputError
from fairrec_core.scoring import Model
from fairrec_core.scoring.parts import pack, unpack

FORMAT = 1
MANIFEST = "manifest.json"
ARRAYS, USERS, ITEMS = "arrays.safetensors", "users.parquet", "items.parquet"
CATALOGUE, HISTORY = "catalogue.parquet", "history.safetensors"
PARTS = ("scorer", "encoder", "reranker")


class Origin(BaseModel, frozen=True):
    """Where a model comes from."""

    recipe: dict[str, Any]  # the config's `model` and `remedies`
    seen: Seen
    strengths: tuple[float, ...] = ()
    parent: str | None = None  # the model that it was derived from without training


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT
    origin: Origin
    artifact: Artifact | None = None  # set for a model that its team keeps, of which we hold no files
    parts: dict[str, Any] = {}
    predicts_ratings: bool = False
    facts: dict[str, float] = {}
    disclosures: tuple[str, ...] = ()
    sha256: dict[str, str] = {}


@dataclass(frozen=True)
class StoredModel:
    """Each file is read when it is first needed, and checked against the id."""

    warehouse: Warehouse
    model_id: str

    @cached_property
    def manifest(self) -> Manifest:
        content = json.loads(self._read(MANIFEST, self.model_id))
        require_format(content["format"], FORMAT, self.warehouse.model_folder(self.model_id) / MANIFEST)
        return Manifest.model_validate(content)

    @property
    def uri(self) -> str:
        """The team's own address for a model that it keeps, and otherwise the model's folder."""
        artifact = self.manifest.artifact
        return artifact.uri if artifact else str(self.warehouse.model_folder(self.model_id))

    @cached_property
    def model(self) -> Model:
        arrays, manifest = safetensors.numpy.load(self._file(ARRAYS)), self.manifest
        return Model(
            users=Vocabulary(self.user_ids),
            items=Vocabulary(self._table(ITEMS)["id"]),
            **{name: unpack(description, arrays) for name, description in manifest.parts.items()},
            **{one.name: getattr(manifest, one.name) for one in fields(Model) if one.name in Manifest.model_fields},
        )

    @cached_property
    def user_ids(self) -> pa.ChunkedArray:
        return self._table(USERS)["id"]

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self._table(CATALOGUE))

    @cached_property
    def history(self) -> sparse.csr_array:
        """The training clicks, as the model's users × the catalogue."""
        arrays = safetensors.numpy.load(self._file(HISTORY))
        cells = (np.ones(len(arrays["indices"]), bool), arrays["indices"], arrays["indptr"])
        return sparse.csr_array(cells, shape=(len(self.model.users), len(self.catalogue)))

    def verify(self) -> None:
        for name in self.manifest.sha256:
            self._file(name)
        if self.manifest.artifact:
            self.manifest.artifact.verify()

    def _table(self, name: str) -> pa.Table:
        return from_parquet_bytes(self._file(name))

    def _file(self, name: str) -> bytes:
        if artifact := self.manifest.artifact:
            raise InputError(
                f"the model {self.model_id} is kept by its team at {artifact.uri}, so fairrec cannot score with it. "
                "`fairrec.champion_artifact` gives serving code the champion's URI and digest."
            )
        return self._read(name, self.manifest.sha256[name])

    def _read(self, name: str, checksum: str) -> bytes:
        path = self.warehouse.model_folder(self.model_id) / name
        content = path.read_bytes() if exists(path) else b""
        if not _sha256(content).startswith(checksum):
            raise InputError(
                f"{path} is missing, cut short or changed, so the model {self.model_id} cannot be used. Restore the "
                "file from a backup. If this is the champion, `fairrec rollback` or `fairrec retire` replaces it."
            )
        return content


def save_model(
    warehouse: Warehouse,
    model: Model,
    origin: Origin,
    catalogue: Catalogue | None = None,
    history: sparse.csr_array | None = None,
) -> StoredModel:
    """Only a model that will be served needs `catalogue` and `history`."""
    arrays: dict[str, np.ndarray] = {}
    parts = {name: pack(getattr(model, name), name, arrays) for name in PARTS}
    files = {
        ARRAYS: safetensors.numpy.save(arrays),
        USERS: parquet_bytes(pa.table({"id": model.users.ids})),
        ITEMS: parquet_bytes(pa.table({"id": model.items.ids})),
    }
    if catalogue is not None and history is not None:
        history = history.sorted_indices()
        files[CATALOGUE] = parquet_bytes(catalogue.table)
        files[HISTORY] = safetensors.numpy.save({"indices": history.indices, "indptr": history.indptr})
    stated = {name: getattr(model, name) for name in ("predicts_ratings", "facts", "disclosures")}
    return save_files(warehouse, Manifest(origin=origin, parts=parts, **stated), files)


def save_files(warehouse: Warehouse, manifest: Manifest, files: dict[str, bytes]) -> StoredModel:
    checksums = {name: _sha256(content) for name, content in files.items()}
    stated = manifest.model_copy(update={"sha256": checksums}).model_dump_json(indent=1).encode()
    model_id = _sha256(stated)[:20]
    for name, content in (files | {MANIFEST: stated}).items():
        write_whole(warehouse.model_folder(model_id) / name, content)
    return StoredModel(warehouse, model_id)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
