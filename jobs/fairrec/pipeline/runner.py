"""Runs one step and records how it ended, or runs a whole night."""

import time
from collections.abc import Callable
from datetime import date
from functools import partial
from pkgutil import resolve_name

from upath import UPath

from fairrec.config import Config
from fairrec.config.federation import Federation
from fairrec.decision import Decision
from fairrec.ingest.binding import require_own_sources
from fairrec.io.files import remove, write_json
from fairrec.io.memory import is_out_of_memory, ran_out
from fairrec.pipeline import graph
from fairrec.pipeline.context import Progress, RunContext, StepResult, spark_for
from fairrec.pipeline.external.changed_files import require_same_input
from fairrec.pipeline.graph import STEPS, OutputT, Step, step_named
from fairrec.pipeline.steps.plan import plan
from fairrec.spark.borrowing import borrowing
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError

ON_THE_DECISION = (graph.GATE, graph.PROMOTE, graph.REPORT)  # these need only the decision's folder once it exists


class RunListener:
    """Is told how a night gets on. This one keeps quiet."""

    def started(self, step: Step) -> None: ...

    def progress(self, message: str) -> None: ...

    def finished(self, step: Step, result: StepResult, seconds: float) -> None: ...


def result_path(job: str, config: Config, day: date | None = None) -> UPath:
    """For ingest, monitor and maintain, which belong to no run. `day` is the one that was asked for."""
    warehouse = Warehouse(config.warehouse)
    warehouse.create()  # or a refusal would be recorded in somebody else's folder
    return warehouse.work_folder(job) / config.name / f"{day or 'latest'}.json"


def run_ingest(config: Config, day: date | None, *, reread: bool = False) -> StepResult:
    _require_logs(config)
    warehouse = Warehouse(config.warehouse)
    ingest = resolve_name(graph.INGEST.target)
    with warehouse.lock("ingest"):
        return recorded(
            result_path("ingest", config, day),
            lambda: StepResult(notes=ingest(config, warehouse, lambda: spark_for(config), day, reread=reread)),
        )


def _require_logs(config: Config) -> None:
    if config.federation:
        raise InputError(
            f"{config.name} is a federation, whose server has no logs to read. Its night is `fairrec run`, as a whole."
        )


def run_step(night: RunContext, name: str) -> StepResult:
    """A step after `plan`. One that has finished is not run again, as it would give the same result."""
    step = step_named(name)
    with night.warehouse.lock(f"run-{night.run.run_id}"):
        if step is graph.TRAIN:
            require_same_input(night)
        if step not in ON_THE_DECISION:
            if night.is_done(name):
                return night.result(name) or StepResult()
            if night.is_decided:
                return StepResult()

        def attempt() -> StepResult:
            after = night.lineup_step.name if step.after == "train" else str(step.after)
            if after != "plan" and not (night.is_decided or night.is_done(after)):
                raise InputError(f"{name} needs {after}, which run {night.run.run_id} has not finished. Run it.")
            return resolve_name(step.target)(night)

        return recorded(night.result_path(name), attempt)


def recorded(path: UPath, attempt: Callable[[], StepResult[OutputT]]) -> StepResult[OutputT]:
    """Store at `path` how `attempt` ends."""
    remove(path)  # or a crash would look like the last attempt's end
    try:
        result = attempt()
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(ran_out()) from error
        if isinstance(error, InputError):
            write_json(path, StepResult(status="bad_input", notes=[str(error)]))
        raise
    write_json(path, result)
    return result


@borrowing
def run_night(config: Config, day: date | None = None, listener: RunListener | None = None) -> Decision:
    """Run a whole night in this process, and promote its model if that passes.

    Args:
        config: What `load_config` returns.
        day: The last day of events that is used. By default it is the last finished one.
        listener: Is told when each step starts and ends.

    Returns:
        The gate's decision. A model that fails raises no error, so look at `verdict`.

    Example:
        decision = run_night(load_config("fairrec.yaml"), date(2025, 3, 4))
    """
    listener = listener or RunListener()
    if config.federation:
        night = _measure_on_nodes(config, config.federation, day, listener)
    else:
        night = begin_night(config, day, listener)
        run_until("evaluate", night, listener)
    watch(listener, "gate", partial(run_step, night, "gate"))
    watch(listener, "report", partial(run_step, night, "report"))
    if night.is_done("gate"):
        watch(listener, "promote", partial(run_step, night, "promote"))
    if config.catalog:  # the tables of a first night are there only now
        from fairrec.spark.registering import register

        for note in register(spark_for(config), night.warehouse, config.catalog):
            listener.progress(note)
    return Decision.read(night.decision_folder)


def _measure_on_nodes(config: Config, federation: Federation, day: date | None, listener: RunListener) -> RunContext:
    """A federation's night, up to the gate."""
    from fairrec.pipeline import federated_night

    task = federated_night.task_of(config)
    night = federated_night.plan(config, task, day, listener.progress)
    steps = {graph.TRAIN.name: federated_night.train, graph.EVALUATE.name: federated_night.evaluate}
    with night.warehouse.lock(f"run-{night.run.run_id}"):
        if not night.is_decided and (left := [name for name in steps if not night.is_done(name)]):
            with federated_night.coordinating(night, federation, task) as coordinator:
                for name in left:
                    attempt = partial(steps[name], night, coordinator)
                    watch(listener, name, partial(recorded, night.result_path(name), attempt))
        federated_night.forget_exact_sums(night)
    return night


def begin_night(config: Config, day: date | None, listener: RunListener, *, tunes: bool = False) -> RunContext:
    watch(listener, "ingest", partial(run_ingest, config, day))
    return open_night(config, day, listener.progress, tunes=tunes)


def run_until(last: str, night: RunContext, listener: RunListener, *, after: str = "plan") -> None:
    names = [step.name for step in STEPS]
    for name in names[names.index(after) + 1 : names.index(last) + 1]:
        watch(listener, name, partial(run_step, night, name))


def watch(listener: RunListener, name: str, attempt: Callable[[], StepResult]) -> None:
    step = step_named(name)
    start = time.monotonic()
    listener.started(step)
    result = attempt()
    listener.finished(step, result, time.monotonic() - start)


def open_night(
    config: Config,
    day: date | None,
    progress: Progress = lambda message: None,
    *,
    anew: bool = False,
    tunes: bool = False,
) -> RunContext:
    _require_logs(config)
    warehouse = Warehouse(config.warehouse)
    require_own_sources(config, warehouse)
    return RunContext(warehouse, plan(config, warehouse, day, anew=anew, tunes=tunes), progress, config.spark)
