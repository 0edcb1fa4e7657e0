"""The champion as files for a vector index such as faiss."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from upath import UPath

from fairrec.config import Config
from fairrec.io.files import digest_of, write_json
from fairrec.io.store_errors import accessing
from fairrec.registry.models import ExternalModel, ScorableModel, open_model
from fairrec.serving.audience import Audience
from fairrec.serving.champion import PLACES_AT_ONCE, champion_id, padded_history
from fairrec.serving.export_folder import KIND, MANIFEST, PERSONAL, replacing, target_folder
from fairrec.serving.inner_products import require_exportable, vectors_of
from fairrec.warehouse import Warehouse
from fairrec.warehouse.tables import columns
from fairrec_core.errors import InputError
from fairrec_core.scoring.topk import blocks

FORMAT = 1
HISTORIES = columns("user_id item_id")


def export(config: Config, out: str | PathLike[str]) -> dict[str, Any]:
    """Write the champion's vectors, its id maps and its users' histories. It needs neither Spark nor torch.

    Args:
        config: What `load_config` returns.
        out: A local folder that is new or empty, or holds an earlier export, which is replaced.

    Returns:
        What `manifest.json` says.

    Raises:
        InputError: If the champion's lists are not those of an inner product, or `out` holds other things.

    Example:
        export(load_config("fairrec.yaml"), "exports/home_feed")
    """
    warehouse = Warehouse(config.warehouse)
    folder = target_folder(out, warehouse)
    stored = open_model(warehouse, champion_id(warehouse, config.name))
    if isinstance(stored, ExternalModel):
        raise InputError(
            f"the champion {stored.model_id} cannot be exported: it is of the kind 'scores', and its team keeps it at "
            f"{stored.uri}. The table `served` has its lists."
        )
    require_exportable(stored)
    audience = Audience.of(warehouse, config.name, config)
    with accessing(UPath(folder)), replacing(folder) as draft:
        manifest = {"kind": KIND, "format": FORMAT, "name": config.name} | _write(draft, stored, audience)
        write_json(UPath(draft / MANIFEST), manifest)
    return manifest


def _write(folder: Path, stored: ScorableModel, audience: Audience) -> dict[str, Any]:
    model = stored.model
    catalogue = stored.catalogue
    order = catalogue.tie_order
    is_private = stored.manifest.keeps_users_apart
    if is_private:  # an item that only the logs know would show that its rater took part
        order = order[model.items.encode(catalogue.ids.decode(order)) >= 0]
    items = catalogue.ids.decode(order)
    users = audience.without_forgotten(model.users.ids).ids
    vectors = vectors_of(model.scorer, np.append(model.users.encode(users), -1), model.items.encode(items))

    np.save(folder / "items.npy", vectors.items)
    pq.write_table(pa.table({"item_id": items}), folder / "items.parquet")
    personal = folder / PERSONAL
    personal.mkdir()
    if isinstance(vectors.users, np.ndarray):
        np.save(folder / "default_user.npy", vectors.users[-1:])
        np.save(personal / "users.npy", vectors.users[:-1])
    else:
        np.save(folder / "default_user.npy", vectors.users[[-1]].toarray())
        sparse.save_npz(personal / "users.npz", vectors.users[:-1])
    pq.write_table(pa.table({"user_id": users}), personal / "users.parquet")
    _write_histories(personal / "histories.parquet", stored, audience)

    checksums = _checksums(folder, "*.*")
    if is_private:  # ε covers what lies outside the personal folder, so nothing there may depend on it
        write_json(UPath(personal / MANIFEST), {"model_id": stored.model_id, "sha256": _checksums(personal, "*")})
    else:
        checksums |= _checksums(folder, f"{PERSONAL}/*")
    return {
        "model_id": stored.model_id,
        "night": audience.night and audience.night.day.isoformat(),
        "similarity": "inner_product",
        "dimensions": vectors.items.shape[1],
        "items": len(items),
        "k": audience.evaluation.k,
        "private": is_private,
        "disclosures": list(stored.manifest.disclosures),
        "sha256": checksums,
    }


def _write_histories(path: Path, stored: ScorableModel, audience: Audience) -> None:
    """What each user's list must leave out."""
    users = audience.users(stored.model.users.ids)
    items = stored.catalogue.ids
    repeats = stored.manifest.origin.repeats
    clicks = audience.to_leave_out(users, items, repeats=repeats)
    if not repeats:
        clicks += padded_history(stored)[stored.model.users.encode(users.ids)]
    owners, clicked = clicks.tocoo().coords
    with pq.ParquetWriter(path, HISTORIES) as writer:
        for block in blocks(len(owners), PLACES_AT_ONCE):
            writer.write_table(pa.table([users.decode(owners[block]), items.decode(clicked[block])], schema=HISTORIES))


def _checksums(folder: Path, pattern: str) -> dict[str, str | None]:
    return {path.relative_to(folder).as_posix(): digest_of(path) for path in sorted(folder.glob(pattern))}
