"""The night's steps and their order, declared once for `fairrec run` and for Airflow."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from fairrec.pipeline import outputs
from fairrec_core.errors import InputError, suggest

OutputT = TypeVar("OutputT", bound=outputs.Output, covariant=True)


@dataclass(frozen=True)
class Step(Generic[OutputT]):
    name: str
    output: type[OutputT]
    after: str | None
    doing: str
    stage: str | None = None  # Spark steps have one, and neighbours with the same one can share a task

    @property
    def target(self) -> str:
        """Its function, by name, so that parsing a DAG imports no step."""
        return f"fairrec.pipeline.steps.{self.name}:{self.name}"


INGEST = Step("ingest", outputs.Output, None, "Reading and checking new logs", "ingest")
PLAN = Step("plan", outputs.Output, "ingest", "Planning the night")
SPLIT = Step("split", outputs.SplitOutput, "plan", "Finding warm and cold items", "prepare")
PAIRS = Step("pairs", outputs.PairsOutput, "split", "Pairing randomized traffic", "prepare")
DATASET = Step("dataset", outputs.DatasetOutput, "pairs", "Building the training data", "prepare")
TRAIN = Step("train", outputs.TrainOutput, "dataset", "Training and tuning")
SCORE = Step("score", outputs.ScoreOutput, "train", "Scoring the models", "measure")
EVALUATE = Step("evaluate", outputs.EvaluateOutput, "score", "Measuring accuracy and fairness", "measure")
GATE = Step("gate", outputs.GateOutput, "evaluate", "Applying the rules")
PROMOTE = Step("promote", outputs.PromoteOutput, "gate", "Promoting")
REPORT = Step("report", outputs.Output, "gate", "Publishing the report")  # whatever the verdict
STEPS: tuple[Step, ...] = (INGEST, PLAN, SPLIT, PAIRS, DATASET, TRAIN, SCORE, EVALUATE, GATE, PROMOTE, REPORT)
ENTER = Step("enter", outputs.Lineup, "dataset", "Entering the champion")  # what `monitor` has in place of `train`


def step_named(name: str) -> Step:
    steps = {step.name: step for step in STEPS}
    if name not in steps:
        raise InputError(f"there is no step {name!r}. {suggest(name, steps)}")
    return steps[name]
