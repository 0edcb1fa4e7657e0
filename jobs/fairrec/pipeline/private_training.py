"""What a night does for a private model, so that the data reaches its folder only through the noised sums."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fairrec.pipeline.context import RunContext
from fairrec.registry.forgotten import forgotten_hashes
from fairrec.registry.models import Origin, ScorableModel, save_private_model
from fairrec.warehouse.surfaces import listable
from fairrec_core.data import Catalogue, Vocabulary
from fairrec_core.errors import InputError
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import TrainingData

UNLISTED = "Items in the logs that private training left out, as `sources.items` does not list them: {count:,}."


def require_catalogue(night: RunContext) -> pa.ChunkedArray:
    """The ids of the items that `sources.items` lists as out by the night's day, whatever the events say."""
    version = night.run.items_version
    items = None if version is None else night.warehouse.read("items", version=version)
    if items is not None:
        items = items.filter(listable(items, night.run.day, night.config.surface))
    if items is None or not len(items):
        raise InputError(
            f"model.privacy is on, but no catalogue lists an item for {night.run.day}. A list of items that came from "
            "the logs would show whether an item's only rater took part. Name a catalogue under `sources.items`."
        )
    return items["item_id"]


def _unlisted(night: RunContext) -> np.ndarray:
    return Vocabulary(require_catalogue(night)).encode(night.dataset.items.ids.ids) < 0


def with_unlisted_items(night: RunContext, data: TrainingData) -> TrainingData:
    return replace(data, unlisted=_unlisted(night))


def unlisted_notes(night: RunContext) -> list[str]:
    return [UNLISTED.format(count=count)] if (count := np.count_nonzero(_unlisted(night))) else []


def save_private(
    night: RunContext, model: Model, origin: Origin, data: TrainingData, catalogue: Catalogue
) -> ScorableModel:
    """The night's codes put the rated items first, so the stored model gets codes of its own."""
    assert isinstance(model.scorer, VectorScorer)
    items = data.public_items
    public = replace(model, scorer=model.scorer.keep_items(items), items=Vocabulary(model.items.decode(items)))
    forgotten = len(forgotten_hashes(night.warehouse, before=night.run.planned_at))
    return save_private_model(night.warehouse, public, origin, catalogue, night.dataset.clicks, forgotten)
