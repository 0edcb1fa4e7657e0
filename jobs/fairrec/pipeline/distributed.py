"""Runs `train` in several of Spark's executors, through TorchDistributor.

The first process leads: it runs the whole step, and calls on the others for each fit. So only one process takes the
search's decisions, and machines that round differently cannot fall out of step.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import NamedTuple

from fairrec.config import Config
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.spark.devices import resolve_device
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.errors import InputError
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData

PATIENCE = timedelta(hours=12)  # the others wait while the leader measures a trial. Spark notices a death sooner
Step = Callable[[RunContext], StepResult]


class Order(NamedTuple):
    strengths: Sequence[float]
    start_from: Model | None


def train_distributed(night: RunContext, step: Step) -> StepResult:
    from pyspark.ml.torch.distributor import TorchDistributor

    processes, spark = night.config.training.processes, night.spark
    master, cores = str(spark.sparkContext.master), spark.sparkContext.defaultParallelism
    if master.startswith("local") and cores < processes:  # Spark would wait ten minutes for more
        raise InputError(
            f"training.processes is {processes}, but spark.master ({master}) runs {cores} at a time. "
            "Lower it, or give Spark more cores."
        )
    use_gpu = night.config.training.device != "cpu" and bool(spark.conf.get("spark.task.resource.gpu.amount", ""))
    night.progress(f"training in {processes} processes")
    distributor = TorchDistributor(processes, local_mode=False, use_gpu=use_gpu)
    result = distributor.run(_member, step, str(night.warehouse), night.run.run_id)
    assert isinstance(result, StepResult)
    if result.status == "bad_input":
        raise InputError(*result.notes)
    return result


def _member(step: Step, location: str, run_id: str) -> StepResult | None:
    from torch import distributed

    warehouse = Warehouse(location)
    night = LeadingRunContext(warehouse, Run.load(warehouse, run_id), partial(print, flush=True))
    distributed.init_process_group("gloo", timeout=PATIENCE)
    result = None
    if distributed.get_rank() == 0:
        result = _lead(night, step)
        result.facts["processes"] = distributed.get_world_size()
    else:
        _follow(RunContext(warehouse, night.run))
    distributed.destroy_process_group()
    return result


def _lead(night: RunContext, step: Step) -> StepResult:
    try:
        result = step(night)
    except InputError as error:  # raised here, it would reach the user inside Spark's stack trace
        result = StepResult(status="bad_input", notes=[str(error)])
    _broadcast(None)
    return result


def _follow(night: RunContext) -> None:
    config, data = night.config, night.dataset.training()
    while order := _broadcast(None):
        context = Context(config.seed, device=resolve_device(config.training.device), start_from=order.start_from)
        with suppress(InputError):  # the leader meets the same one, and reports it
            config.train(data, order.strengths, context)


def _broadcast(order: Order | None) -> Order | None:
    """The leader's order, in every process. None dismisses the team."""
    from torch import distributed

    box = [order]
    distributed.broadcast_object_list(box, src=0)
    return box[0]


class LeadingConfig(Config):
    def train(self, data: TrainingData, strengths: Sequence[float], context: Context) -> Model:
        _broadcast(Order(strengths, context.start_from))
        return super().train(data, strengths, context)


class LeadingRunContext(RunContext):
    @cached_property
    def config(self) -> Config:
        return LeadingConfig.model_validate_json(self.run.config_json)
