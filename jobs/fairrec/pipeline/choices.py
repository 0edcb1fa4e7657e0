"""What earlier nights of a name chose in tuning, promoted or not."""

from collections.abc import Sequence
from datetime import datetime

from fairrec.config import Config
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.warehouse import Warehouse
from fairrec.warehouse.boundaries import SplitBoundaries
from fairrec.warehouse.runs import Run
from fairrec_core.tuning.recipe import Choice

RUNS_LOOKED_AT = 10


def last_choice(warehouse: Warehouse, config: Config, tonight: SplitBoundaries, planned_at: datetime) -> Choice | None:
    """That of the latest run which was planned before this one, unless it rests on events that tonight's gate holds."""
    runs = [run for run in Run.find(warehouse, name=config.name) if run.day <= tonight.day]
    runs = [run for run in runs if run.planned_at < planned_at]
    outputs = (RunContext(warehouse, run).find_output(graph.TRAIN) for run in reversed(runs[-RUNS_LOOKED_AT:]))
    choice = next((output.choice for output in outputs if output and output.choice), None)
    if choice is None:
        return None
    choosers = [run for run in runs if run.day == choice.day]  # any run of that night may have made it
    tuned_on = [run.boundaries.coverage(run.stored_config["split"]["gate_share"]) for run in choosers]
    allowed = tonight.coverage(config.split.gate_share)
    return None if any(seen.saw_the_events(allowed) for seen in tuned_on) else choice


def last_strengths(night: RunContext) -> Sequence[float] | None:
    """Those of the last earlier night that tuned these remedies."""
    rows = night.warehouse.rows("trials", name=night.run.name, chosen=True)
    chosen = [row for row in rows if row["strengths"]]  # a policy has none
    earlier = [row for row in chosen if row["day"] < night.run.day and row["remedies"] == night.config.remedy_labels]
    return max(earlier, key=lambda row: (row["day"], row["run_id"]))["strengths"] if earlier else None
