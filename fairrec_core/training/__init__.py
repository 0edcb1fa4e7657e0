"""What training is given. The loop and the losses, which need torch, are in modules of their own."""

from fairrec_core.training.context import Context, PairScorer, Penalty
from fairrec_core.training.data import HeldOut, TrainingData

__all__ = ["Context", "HeldOut", "PairScorer", "Penalty", "TrainingData"]
