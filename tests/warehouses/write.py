"""Packs a tiny simulated warehouse of the present format: `python -m tests.warehouses.write`.

Run it once for each new format, and never again for a released one.
"""

import json
import shutil
import tarfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairrec import load_champion
from fairrec.registry.models import ExternalModel, open_model
from fairrec.warehouse import Warehouse
from fairrec_core.simulator import Simulation

FOLDER = Path("/tmp/fairrec")  # a warehouse stores its logs' paths, so this one must say nothing of the machine
EXPECTED = "expected.json"
SIMULATION = Simulation(users=40, items=30, days=4, requests=2, new_items=3, randomized_share=0.5)
BY = "item.creator_size"
QUICK = {"factors": 4, "epochs": 2}
RECIPES = (  # between them and the nights, every kind of part
    ({"kind": "item_knn"}, []),
    ({"kind": "content_knn", "factors": 4}, ["noise"]),
    ({"kind": "heater", "steps": 3, **QUICK}, ["scale"]),
)


def contents(warehouse):
    """All that a later release must still find: each table's columns and rows, and what each model serves."""
    tables = {log.parent.name: warehouse.read(log.parent.name) for log in warehouse.path.glob("*/_delta_log")}
    models = {path.name: open_model(warehouse, path.name) for path in (warehouse.path / "models").iterdir()}
    items = warehouse.read("items").sort_by("item_id")["item_id"].to_pylist()[::5]
    return {
        "columns": {name: table.column_names for name, table in tables.items()},
        "rows": {name: len(table) for name, table in tables.items()},
        "scores": {
            model_id: np.round(stored.model.score_pairs(["u1"] * len(items), items).astype(float), 6).tolist()
            for model_id, stored in models.items()
            if not isinstance(stored, ExternalModel)
        },
        "served": [item for item, _ in load_champion(warehouse.path, "demo").recommend("u1")],
    }


def pack(warehouse, stem):
    (FOLDER / EXPECTED).write_text(json.dumps(contents(warehouse), indent=1))
    with tarfile.open(Path(__file__).with_name(f"{stem}.tar.xz"), "x:xz") as archive, chdir(FOLDER):
        for name in ("warehouse", "fairrec.yaml", EXPECTED):
            archive.add(name)
    shutil.rmtree(FOLDER)


def main():
    from fairrec import load_config, run_night
    from fairrec.demo import write_demo
    from fairrec.operations.changes import override
    from fairrec.pipeline.runner import open_night
    from fairrec.registry.forgotten import add_forgotten
    from fairrec.registry.models import Origin, save_model
    from fairrec.warehouse.store import FORMAT
    from fairrec_core.simulator.scenarios import SMALL
    from fairrec_core.training import Context
    from fairrec_core.tuning.recipe import Recipe

    scenario = replace(
        SMALL,
        simulation=SIMULATION,
        model={"kind": "ranker", "new_items": "content", **QUICK},
        remedies=[{"kind": kind, "by": BY, "strength": 0.1} for kind in ("pairwise", "offset")]
        + [{"kind": kind, "strength": 0.5} for kind in ("floor", "calibration")],
    )
    FOLDER.mkdir()
    config = load_config(write_demo(FOLDER, scenario, evaluation={"by": [], "k": 5, "mdg_k": 2}).repaired)
    run_id = run_night(config).run_id
    warehouse = Warehouse(config.warehouse)
    night = open_night(config, None)
    for model, remedies in RECIPES:
        recipe = Recipe(model=model, remedies=remedies)
        data = night.dataset.training()
        strengths = [1] * len(remedies)
        fitted = recipe.repair(
            recipe.train(data, strengths, Context()), data, night.dataset.tuning(), strengths, Context()
        )
        save_model(warehouse, fitted, Origin(recipe=recipe.model_dump(mode="json"), seen=night.seen))
    add_forgotten(warehouse, ["nobody"])
    override(config, run_id, "Forty users settle no rule.")
    pack(warehouse, f"v{FORMAT}")


if __name__ == "__main__":
    main()
