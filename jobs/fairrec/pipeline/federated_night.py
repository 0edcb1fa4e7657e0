"""The night of a federation. Its nodes train and measure, and the gate and the ledger are those of any night."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa

from fairrec.config import Config
from fairrec.config.federation import Federation
from fairrec.config.stored import without_secrets
from fairrec.federation.files import read_catalogue
from fairrec.federation.models import open_shared, save_shared
from fairrec.io.files import remove
from fairrec.io.installation import FLOWER, naming_extras
from fairrec.pipeline.context import Progress, RunContext, StepResult
from fairrec.pipeline.outputs import EvaluateOutput, TrainOutput
from fairrec.registry.ledger import Ledger, promoted_runs
from fairrec.registry.models import Origin, open_model
from fairrec.registry.successors import usable
from fairrec.warehouse import Warehouse
from fairrec.warehouse.boundaries import TrainingCoverage
from fairrec.warehouse.checkpoints import CHECKPOINTS, FolderCheckpoints
from fairrec.warehouse.runs import Run, id_of
from fairrec.warehouse.tables import TABLES
from fairrec_core.data import Slicing
from fairrec_core.errors import InputError, NotYetError
from fairrec_core.evidence import CANDIDATE, CHAMPION, Evidence, metric_rows, read
from fairrec_core.evidence.arrow import to_table
from fairrec_core.evidence.withholding import publish
from fairrec_core.federated.coordinator import Coordinator
from fairrec_core.federated.disclosures import of_a_federation
from fairrec_core.federated.task import Task
from fairrec_core.metrics import metric_named
from fairrec_core.training import Context

ONLY_USER_BIASES = "The baseline has only the users' own biases, as exact sums for each item would lie outside the ε."


def task_of(config: Config) -> Task:
    assert config.federation and config.sources.items
    groups = config.federation.groups
    sliced = (by.user for metric, by in config.measures if metric == "rmse" and not by.item)
    return Task.model_validate(
        {
            "model": config.model,
            "scaling": next(iter(config.remedies), None),
            "items": read_catalogue(config.sources.items),
            "groups": groups,
            "slicings": list(dict.fromkeys([(), *(names for names in sliced if set(names) <= groups.keys())])),
            "seed": config.seed,
            "gate_share": config.split.gate_share,
        }
    )


def plan(config: Config, task: Task, day: date | None, progress: Progress) -> RunContext:
    """The server cannot see the nodes' data change, so a day has one run until the config or the champion does.

    Without a `day`, an unfinished run goes on whatever the date, as a new one would spend its ε anew.
    """
    warehouse = Warehouse(config.warehouse)
    warehouse.create()
    today = config.sources.today()
    if day and day > today:
        raise InputError(f"the day {day} is still to come: today is {today}. Check the day.")

    def inputs_of(day: date) -> str:
        return id_of(config.name, day, config.fingerprint, task.model_dump_json())

    with warehouse.lock(f"plan-{config.name}"):
        ledger = Ledger(warehouse, config.name)
        runs = Run.find(warehouse, name=config.name)
        if not day and runs and runs[-1].inputs_id == inputs_of(runs[-1].day) and not runs[-1].decided_in(warehouse):
            day = runs[-1].day
        day = day or today - timedelta(1)
        entry = ledger.champion(day)
        number = entry.entry if entry else 0
        promoted = promoted_runs(ledger.entries())
        inputs_id = inputs_of(day)
        for run in reversed(runs):
            if run.inputs_id == inputs_id and (run.run_id in promoted or run.champion_entry == number):
                return RunContext(warehouse, run, progress)
        run = Run(
            name=config.name,
            day=day,
            run_id=id_of(inputs_id, number),
            inputs_id=inputs_id,
            planned_at=datetime.now(UTC),
            config_json=json.dumps(without_secrets(config.model_dump(mode="json"))),
            config_path=config.path,
            events_version=None,
            items_version=None,
            users_version=None,
            split="hash",
            train_from=None,
            train_until=day,
            tune_until=day,
            champion_entry=number,
            champion_id=usable(warehouse, entry.model_id).model_id if entry and entry.model_id else None,
            fingerprint=config.fingerprint,
        )
        run.save(warehouse)
    return RunContext(warehouse, run, progress)


@contextmanager
def coordinating(night: RunContext, settings: Federation, task: Task) -> Iterator[Coordinator]:
    """`settings` are today's and not the planned ones, which may be why an attempt failed."""
    with naming_extras("a federation", FLOWER):
        from fairrec.federation.grid import open_grid
        from fairrec.federation.secure_sum import FlowerSum

    context = Context(checkpoints=FolderCheckpoints(night.folder / CHECKPOINTS), progress=night.progress)
    with open_grid(settings) as grid:
        yield Coordinator(task, FlowerSum(grid, settings, task, night.progress), context)


def train(night: RunContext, coordinator: Coordinator) -> StepResult[TrainOutput]:
    task = coordinator.task
    training = coordinator.train()
    seen = TrainingCoverage(by="hash", through=night.run.day, gate_share=task.gate_share)
    recipe = night.config.model_dump(mode="json", include={"model", "remedies"})
    origin = Origin(recipe=recipe, seen=seen, settings={"seed": task.seed})
    disclosures = of_a_federation(task.settings, training.plan, training.rounds)
    models = {
        CANDIDATE: save_shared(night.warehouse, training.model, origin, training.plan.facts, disclosures).model_id
    }
    refused = {}
    if champion := night.champion:
        why = champion.manifest.origin.seen.saw_the_events(seen)
        if (shared := open_shared(champion)) is None:
            why = "was not trained by a federation, so the nodes cannot measure it"
        elif shared.layout.model.scale != task.model.scale:
            why = "was trained on another scale of ratings"
        if why:
            refused[CHAMPION] = f"the champion {why}"
        else:
            models[CHAMPION] = champion.model_id
    lineage = {
        "Model": "federated, on Flower with SecAgg+",
        "Trained on": f"the nodes' own ratings, in {training.rounds} rounds of {training.fewest_nodes} nodes or more",
        "Split": "by hash, on the nodes",
    }
    return StepResult(
        facts=TrainOutput(models=models, refused=refused, without_cold_lists=[], lineage=lineage, trials=[])
    )


def evaluate(night: RunContext, coordinator: Coordinator) -> StepResult[EvaluateOutput]:
    config = night.config
    stored = {role: open_model(night.warehouse, model_id) for role, model_id in night.models.items()}
    shared = {role: model for role, one in stored.items() if (model := open_shared(one))}
    evidence, nodes = coordinator.measure(shared)
    assert config.federation
    if nodes < config.federation.nodes:
        _require_each_group(coordinator.task, evidence, nodes)
    for role, one in stored.items():
        evidence |= Evidence.of_facts(role, one.manifest.facts)
    night.store_rows("evidence", to_table(evidence))
    published = publish(metric_rows(evidence, config.measures, config.gate.confidence))
    rows = [asdict(row) | {"model_id": night.models.get(row.model)} for row in published.rows]
    night.store_rows("metrics", pa.Table.from_pylist(rows, TABLES["metrics"].own_schema))
    notes = [f"The evidence is the sum of {nodes} nodes' errors on their held-out ratings."]
    if unlisted := read(evidence, CANDIDATE, metric_named("rmse")).left_out:
        notes.append(
            f"Held-out ratings that were left out, as `sources.items` does not list their items: {unlisted:,}."
        )
    return StepResult(notes=[*notes, *[ONLY_USER_BIASES] * config.model.is_private], facts=EvaluateOutput())


def forget_exact_sums(night: RunContext) -> None:
    """A private night's checkpoint has none, and stays as the count of what was spent."""
    if not night.config.model.is_private:
        remove(night.folder / CHECKPOINTS)


def _require_each_group(task: Task, evidence: Evidence, nodes: int) -> None:
    """A rule would pass over a group whose users are all on the nodes that did not answer."""
    counted = {(key.attribute, key.segment) for key in evidence.facts}
    for name in (by[0] for by in task.slicings if len(by) == 1):
        if absent := [label for label in task.groups[name] if (Slicing(user=(name,)).name, label) not in counted]:
            raise NotYetError(
                f"the {nodes} nodes that answered have no user whose {name} is {absent[0]}. Start the others, and run "
                "the night again. If no node has one, take the label out of federation.groups."
            )
