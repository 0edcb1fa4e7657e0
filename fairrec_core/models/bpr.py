"""Bayesian personalized ranking."""

from pydantic import Field

from fairrec_core.models.factors import FactorSettings
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData


class Bpr(FactorSettings):
    """Matrix factorization that sets each click above sampled items (Rendle et al. 2009). It reads clicks alone."""

    kind: str = "bpr"
    factors: int = Field(64, ge=1)
    epochs: int = Field(8, ge=1)
    learning_rate: float = Field(0.25, gt=0)

    def fit(self, data: TrainingData, context: Context) -> Model:
        return self._fit(data, context, clicks_only=True)
