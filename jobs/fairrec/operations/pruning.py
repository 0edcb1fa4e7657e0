"""Removes the models and work folders that nothing needs, and the forgotten users from those that stay."""

from collections.abc import Iterable

from upath import UPath

from fairrec.external.handover import Handover
from fairrec.io.files import children, exists, remove
from fairrec.operations.retention import RetentionPlan, last_written
from fairrec.pipeline.context import RunContext
from fairrec.registry.forgotten import forgotten_hashes, without_users
from fairrec.registry.models import PERSONAL, model_ids_in, open_model, personal_folder
from fairrec.registry.successors import clear_superseded, current_form
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.errors import InputError


def prune_models(warehouse: Warehouse, plan: RetentionPlan) -> tuple[int, list[str]]:
    """Returns how many were removed, and a sentence for each that stays but cannot be read."""
    hashes = forgotten_hashes(warehouse)
    damaged = []
    # A save that was cut off can leave a personal folder without its model.
    stored = model_ids_in(warehouse.path / "models") | model_ids_in(warehouse.path / PERSONAL)
    # A run names its models only when `train` ends, a while after it has stored them.
    nights = (RunContext(warehouse, run) for run in plan.unfinished)
    training = [night.run.planned_at for night in nights if night.result(night.lineup_step.name) is None]
    since = min([plan.at, *training])
    young = {one for one in stored if max(map(last_written, _folders(warehouse, one))) >= since}
    untouched = plan.champions | plan.in_use | young

    for model_id in {current_form(warehouse, one) for one in plan.models & stored} if hashes else ():
        try:
            without_users(open_model(warehouse, model_id), hashes)
        except InputError as error:
            damaged.append(f"A model that stays may still hold a forgotten user: {error}")
    living = {current_form(warehouse, one) for one in plan.models | untouched}
    removed = 0
    for model_id in stored - living - untouched:
        if current_form(warehouse, model_id) in living:
            clear_superseded(warehouse, model_id)
        else:
            removed += 1
            for folder in _folders(warehouse, model_id):
                remove(folder)
    return removed, damaged


def _folders(warehouse: Warehouse, model_id: str) -> list[UPath]:
    return [personal_folder(warehouse, model_id), warehouse.model_folder(model_id)]


def prune_work(warehouse: Warehouse, plan: RetentionPlan, stale: Iterable[Run]) -> None:
    """A stale run that is kept loses only its data, and not the outcomes of its steps."""
    # The runs on the same inputs share one handover, which lies in the folder of the first.
    busy = {Handover.of(warehouse, run).folder.path for run in plan.unfinished}
    expired = set(plan.expired)
    for run in expired.union(stale):
        folder = warehouse.work_folder(run.run_id)
        own = [path for path in children(folder) if run in expired or path.suffix != ".json"]
        if paths := [path for path in (*own, Handover.of(warehouse, run).folder) if exists(path)]:
            with warehouse.lock(f"run-{run.run_id}"):
                for path in paths:
                    if path.path not in busy:
                        remove(path)
        if not children(folder):
            remove(folder)
