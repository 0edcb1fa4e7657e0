"""Between nights, the champion's item encoder takes in the items that have arrived."""

from collections.abc import Sequence

import pyarrow as pa
from scipy import sparse

from fairrec.config import Config
from fairrec.operations.changes import ChampionChange, followed
from fairrec.registry.forgotten import fit_to_serve
from fairrec.registry.ledger import CHAMPIONS_LOCK, Entry, Ledger
from fairrec.registry.models import ScorableModel, save_model
from fairrec.warehouse import Warehouse
from fairrec.warehouse.surfaces import listable
from fairrec_core.data import Catalogue
from fairrec_core.errors import InputError


def extend(config: Config) -> ChampionChange:
    warehouse = Warehouse(config.warehouse)

    def propose(entries: Sequence[Entry]) -> Entry | None:
        if not entries or (model_id := entries[-1].model_id) is None:
            raise InputError(f"{config.name} has no champion to extend. A night that passes its gate promotes one.")
        parent = fit_to_serve(warehouse, model_id)
        if not isinstance(parent, ScorableModel) or parent.model.encoder is None:
            raise InputError(
                f"the champion {model_id} has no item encoder, so only a night can give it new items. Train a "
                "cold-start model such as heater, or set `new_items: content` on a ranker or bpr."
            )
        new = _new_items(warehouse, parent.catalogue, config)
        if not len(new):
            return None
        child = _with_items(parent, new)
        reason = "Took in 1 new item." if len(new) == 1 else f"Took in {len(new):,} new items."
        return Entry(config.name, entries[-1].day, "extend", child.model_id, entries[-1].run_id, reason=reason)

    with warehouse.lock(CHAMPIONS_LOCK):
        entry = Ledger(warehouse, config.name).append(propose)
    return followed(config, entry)


def _new_items(warehouse: Warehouse, known: Catalogue, config: Config) -> pa.Table:
    items = warehouse.read("items")
    if items is None:
        raise InputError(f"{warehouse} has no table `items`. Name a catalogue under `sources.items`, and ingest it.")
    items = items.filter(listable(items, config.sources.today(), config.surface))
    columns = [name for name in items.column_names if name in known.table.column_names]
    return items.filter(known.ids.encode(items["item_id"]) < 0).select(columns).sort_by("item_id")


def _with_items(parent: ScorableModel, new: pa.Table) -> ScorableModel:
    """They go last in the catalogue, with no role and no popularity, so the history only gains empty columns."""
    catalogue = Catalogue(pa.concat_tables([parent.catalogue.table, new], promote_options="permissive"))
    old = parent.history
    history = sparse.csr_array((old.data, old.indices, old.indptr), shape=(old.shape[0], len(catalogue)))
    origin = parent.manifest.origin.model_copy(update={"parent": parent.model_id})
    return save_model(parent.warehouse, parent.model.with_new_items(catalogue), origin, catalogue, history)
