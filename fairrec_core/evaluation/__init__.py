"""The one way from a model's output to what the metrics read, under `audit`, Spark's executors and tuning."""

from fairrec_core.evaluation.observing import GroundTruth, ModelOutput, observe
from fairrec_core.evaluation.spec import EvalSpec

__all__ = ["EvalSpec", "GroundTruth", "ModelOutput", "observe"]
