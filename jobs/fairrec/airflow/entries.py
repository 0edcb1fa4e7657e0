"""What other tasks and DAGs are told about a champion."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from fairrec.registry.ledger import Entry
from fairrec.registry.models import open_model
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError


def place_of(warehouse: Warehouse, model_id: str | None) -> dict[str, str | None]:
    """The team's own `uri` and `digest` for a model that it keeps, and otherwise the model's folder."""
    if model_id is None:
        return {"uri": None, "digest": None}
    with suppress(InputError):  # an old entry's model may be past its retention, and must still be announced
        if artifact := open_model(warehouse, model_id).manifest.artifact:
            return {"uri": artifact.uri, "digest": artifact.digest}
    return {"uri": str(warehouse.model_folder(model_id)), "digest": None}


def describe(warehouse: Warehouse, entry: Entry) -> dict[str, Any]:
    """A ledger entry as JSON, with the place of its model."""
    return to_jsonable_python(asdict(entry)) | place_of(warehouse, entry.model_id)
