"""What other tasks and DAGs are told about a champion."""

from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from fairrec.warehouse import Warehouse
from fairrec.warehouse.ledger import Entry


def artifact_uri(warehouse: Warehouse, model_id: str | None) -> str | None:
    return str(warehouse.model_folder(model_id)) if model_id else None


def describe(warehouse: Warehouse, entry: Entry) -> dict[str, Any]:
    """A ledger entry as JSON, with the place of its model."""
    return to_jsonable_python(asdict(entry)) | {"uri": artifact_uri(warehouse, entry.model_id)}
