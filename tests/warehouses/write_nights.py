"""Packs a warehouse that has been lived in: `python -m tests.warehouses.write_nights`.

It has nights that promote their release, a monitored day, a rollback, and a champion that enters as scores.
Like `write`, run it once for each new format, and never again for a released one.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tests.warehouses.write import BY, FOLDER, SIMULATION, pack

RULES = [
    {"metric": "exposure_share@10", "by": BY, "min": 0.001, "evidence": "point"},
    {"metric": "ndcg@10", "against": "champion", "max_drop": 0.05, "severity": "warn"},
]


def answer_as(model, handover):
    users = handover.read("users")["user_id"]
    items = handover.read("items")
    ranked = {"lists": items["item_id"], "cold_lists": items.filter(items["cold"])["item_id"]}
    for name in handover.request.answers:
        if name in ranked:
            user, item = np.divmod(np.arange(len(users) * len(ranked[name])), len(ranked[name]))
            rows = pa.table({"user_id": users.take(user), "item_id": ranked[name].take(item)})
        else:
            rows = handover.read(name)
        scores = pa.array(model.score_pairs(rows["user_id"], rows["item_id"]))
        handover.answer(handover.to_score()[0], name, rows.append_column("score", scores))


def main():
    from fairrec import Handover, InputError, load_config, run_night
    from fairrec.demo import write_demo
    from fairrec.pipeline.runner import open_night
    from fairrec.registry.models import open_model
    from fairrec.warehouse import Warehouse
    from fairrec.warehouse.store import FORMAT
    from fairrec_core.simulator.scenarios import SMALL
    from tests.operations_support import fairrec

    simulation = SIMULATION.model_copy(update={"users": 60, "days": 5})
    scenario = replace(SMALL, simulation=simulation, model={"kind": "ease"}, remedies=[], gate={"rules": RULES})
    FOLDER.mkdir()
    sections = {"split": {"by": "time", "min_users": 10}, "evaluation": {"by": [], "mdg_k": 2}}
    path = write_demo(FOLDER, scenario, **sections).repaired
    config = load_config(path)
    warehouse = Warehouse(config.warehouse)
    days = simulation.world().dates
    for day in days[-3:-1]:
        decision = run_night(config, day)
    fairrec(path, "monitor", "--day", days[-1])
    fairrec(path, "rollback", "--reason", "The lists felt stale.")

    external = config.with_changes(name="ranker", model={"kind": "scores"})
    with suppress(InputError):  # it waits for the model
        run_night(external)
    handover = Handover.of(warehouse, open_night(external, None).run)
    handover.state("models:/ranker/1", digest="a" * 64, trained_through=handover.request.last_day, left_out=True)
    answer_as(open_model(warehouse, decision.release_id).model, handover)
    assert run_night(external).verdict.promotes

    pack(warehouse, f"v{FORMAT}-nights")


if __name__ == "__main__":
    main()
