"""The table `nights`, which says for each name and day which of its runs counts."""

from collections.abc import Collection
from datetime import date
from operator import itemgetter
from typing import Any

import pyarrow.dataset as ds

from fairrec.registry.ledger import Ledger, promoted_runs
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import CANDIDATE, CHAMPION

TABLE = "nights"
_ROLE = ("run_id", "model", "model_id")
_BY_DAY = itemgetter("name", "day")


def runs_that_count(warehouse: Warehouse, name: str) -> dict[date, Run]:
    """Oldest first. Of a day's judged runs it is the last to make a champion, or else the last that was planned."""
    judged = {row["run_id"] for row in warehouse.rows("verdicts", columns=["run_id"], name=name)}
    runs = Run.find(warehouse, name=name)
    # `verdicts` spares a look at each run's folder, but a gate without rules leaves no row there.
    decided = {run.run_id: run for run in runs if run.run_id in judged or run.decided_in(warehouse)}
    entered = [entry.run_id for entry in Ledger(warehouse, name).entries() if promoted_runs([entry])]
    return {run.day: run for run in [*decided.values(), *(decided[one] for one in entered if one in decided)]}


def served_roles(warehouse: Warehouse, runs: Collection[Run]) -> dict[str, str]:
    """By run id, the `model` under which `metrics` has the champion that served on the run's day, if it has it."""
    champions = {run.run_id: run.champion_id for run in runs if run.champion_id}
    if not champions:
        return {}
    wanted = ds.field("run_id").isin(list(champions)) & ds.field("model").isin([CANDIDATE, CHAMPION])
    rows = warehouse.rows("metrics", columns=_ROLE, where=wanted & ds.field("attribute").is_null())
    # A model with both roles gets the later, `candidate`, which has every metric.
    measured = sorted(set(map(itemgetter(*_ROLE), rows)), reverse=True)
    return {run_id: role for run_id, role, model_id in measured if model_id == champions[run_id]}


def record_nights(warehouse: Warehouse, name: str) -> None:
    """Writes nothing if the name's rows are up to date."""
    with warehouse.lock(TABLE):
        stored = warehouse.rows(TABLE)
        rows = [*(row for row in stored if row["name"] != name), *_rows(warehouse, name)]
        if sorted(rows, key=_BY_DAY) != sorted(stored, key=_BY_DAY):
            warehouse.overwrite(TABLE, rows)


def _rows(warehouse: Warehouse, name: str) -> list[dict[str, Any]]:
    runs = runs_that_count(warehouse, name).values()
    judged = warehouse.rows("verdicts", columns=["run_id", "verdict"], name=name)
    verdicts = {row["run_id"]: row["verdict"] for row in judged}
    promoted = promoted_runs(Ledger(warehouse, name).entries())
    roles = served_roles(warehouse, runs)
    return [
        run.key
        | {"verdict": verdicts.get(run.run_id), "promoted": run.run_id in promoted, "served_as": roles.get(run.run_id)}
        for run in runs
    ]
