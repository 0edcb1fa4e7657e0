"""What a trained model is, and how it scores."""

from fairrec_core.scoring.model import ItemEncoder, Model, Reranker
from fairrec_core.scoring.scorer import Scorer
from fairrec_core.scoring.topk import TopK
from fairrec_core.scoring.vectors import VectorScorer

__all__ = ["ItemEncoder", "Model", "Reranker", "Scorer", "TopK", "VectorScorer"]
