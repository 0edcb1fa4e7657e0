"""For a training loop of your own. It has its own module because it imports torch, and lazy exports stay in fairrec."""

from fairrec_core.training.losses import pairwise_regulariser

__all__ = ["pairwise_regulariser"]
