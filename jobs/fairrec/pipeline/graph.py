"""The night's steps and their order, declared once for `fairrec run` and for Airflow."""

from typing import NamedTuple

from fairrec_core.errors import InputError, suggest


class Step(NamedTuple):
    name: str
    after: str | None
    doing: str
    stage: str | None = None  # Spark steps have one, and neighbours with the same one can share a task

    @property
    def target(self) -> str:
        return f"fairrec.pipeline.steps.{self.name}:{self.name}"


STEPS = (
    Step("ingest", None, "Reading and checking new logs", "ingest"),
    Step("plan", "ingest", "Planning the night"),
    Step("split", "plan", "Finding warm and cold items", "prepare"),
    Step("pairs", "split", "Pairing randomized traffic", "prepare"),
    Step("dataset", "pairs", "Building the training data", "prepare"),
    Step("train", "dataset", "Training and tuning"),
    Step("score", "train", "Scoring the models", "measure"),
    Step("evaluate", "score", "Measuring accuracy and fairness", "measure"),
    Step("gate", "evaluate", "Applying the rules"),
    Step("promote", "gate", "Promoting"),
    Step("report", "gate", "Publishing the report"),  # whatever the verdict
)


def step_named(name: str) -> Step:
    steps = {step.name: step for step in STEPS}
    if name not in steps:
        raise InputError(f"there is no step {name!r}. {suggest(name, steps)}")
    return steps[name]
