"""Measures a champion's own scores on a day that it never saw, with the night's steps."""

from datetime import date
from functools import partial
from typing import Any

from fairrec.config import Config
from fairrec.decision import Decision
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import RunListener, recorded, run_step, run_until, watch
from fairrec.pipeline.split_choice import SplitChoice
from fairrec.pipeline.steps.enter import enter
from fairrec.pipeline.steps.plan import plan
from fairrec.registry.ledger import Entry
from fairrec.registry.models import StoredModel
from fairrec.registry.monitoring import MonitoredDay
from fairrec.warehouse import Warehouse
from fairrec.warehouse.surfaces import Events
from fairrec_core.models.popular import Popular


def judge_champion(
    config: Config, day: date, entry: Entry, champion: StoredModel, listener: RunListener
) -> MonitoredDay:
    """`champion` is the model of `entry`. Nothing is trained but the baseline."""
    warehouse = Warehouse(config.warehouse)
    origin = champion.manifest.origin
    observing = config.for_purpose("monitor").with_changes(
        gate=config.gate.model_dump() | {"mode": "observe"},
        split=config.split.model_dump() | {"cold_share": config.cold_share} | _unseen(config, day, origin.seen.through),
        evaluation=config.evaluation.model_dump() | {"repeats": origin.repeats},  # as it serves
        model=Popular().model_dump(),
        remedies=[],
        mlflow=None,
    )
    run = plan(observing, warehouse, day, champion_of=config.name, entry=entry)
    night = RunContext(warehouse, run, listener.progress, config.spark)
    run_until("dataset", night, listener)
    with warehouse.lock(f"run-{run.run_id}"):
        if not night.is_decided:
            recorded(night.result_path(graph.ENTER.name), partial(enter, night, config.name))
    run_until("gate", night, listener, after="train")
    watch(listener, "report", partial(run_step, night, "report"))
    return MonitoredDay("champion", run, night.decision_folder, Decision.read(night.decision_folder))


def _unseen(config: Config, day: date, seen_through: date) -> dict[str, Any]:
    """A split by time whose window the champion has not seen, if there is one, however the nights are split."""
    events = Events(Warehouse(config.warehouse), config.surface)
    days = events.days()
    if not days or (unseen := (day - max(seen_through, days[0])).days) < 1:
        return {}
    split = config.split.model_dump() | ({"by": "auto"} if config.split.by == "hash" else {})
    pooling = config.with_changes(split=split, model=Popular().model_dump(), remedies=[], training={})
    cut = SplitChoice(pooling, events, days, day, tunes=False).boundaries(None, has_stand_in=False)
    wanted = (day - cut.tune_until).days if cut.by == "time" else unseen  # no window holds enough users
    return {"by": "time", "gate_days": min(wanted, unseen)}
