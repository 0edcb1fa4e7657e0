"""What other tasks and DAGs are told about a champion."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from fairrec.warehouse import Warehouse
from fairrec.warehouse.artifacts import Artifact
from fairrec.warehouse.ledger import Entry
from fairrec.warehouse.models import StoredModel
from fairrec_core.errors import InputError


def _artifact(warehouse: Warehouse, model_id: str | None) -> Artifact | None:
    with suppress(InputError):  # an old entry's model may be past its retention, and must still be announced
        return StoredModel(warehouse, model_id).manifest.artifact if model_id else None
    return None


def artifact_uri(warehouse: Warehouse, model_id: str | None) -> str | None:
    """The team's own address for a model that it keeps, and otherwise the model's folder."""
    if artifact := _artifact(warehouse, model_id):
        return artifact.uri
    return str(warehouse.model_folder(model_id)) if model_id else None


def describe(warehouse: Warehouse, entry: Entry) -> dict[str, Any]:
    """A ledger entry as JSON, with the place of its model."""
    artifact = _artifact(warehouse, entry.model_id)
    place = {"uri": artifact_uri(warehouse, entry.model_id), "digest": artifact.digest if artifact else None}
    return to_jsonable_python(asdict(entry)) | place
