"""What earlier nights of a name chose in tuning, promoted or not."""

from collections.abc import Sequence
from datetime import date, datetime

from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.tuning.recipe import Choice

RUNS_LOOKED_AT = 10


def last_choice(warehouse: Warehouse, name: str, day: date, planned_at: datetime) -> Choice | None:
    """That of the latest run up to `day` which was planned before this one."""
    runs = [run for run in Run.find(warehouse, name=name) if run.day <= day and run.planned_at < planned_at]
    outputs = (RunContext(warehouse, run).find_output(graph.TRAIN) for run in reversed(runs[-RUNS_LOOKED_AT:]))
    return next((output.choice for output in outputs if output and output.choice), None)


def last_strengths(night: RunContext) -> Sequence[float] | None:
    """Those of the last earlier night that tuned these remedies."""
    chosen = night.warehouse.rows("trials", name=night.run.name, chosen=True)
    earlier = [row for row in chosen if row["day"] < night.run.day and row["remedies"] == night.config.remedy_labels]
    return max(earlier, key=lambda row: (row["day"], row["run_id"]))["strengths"] if earlier else None
