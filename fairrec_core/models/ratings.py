"""Models that predict ratings: biased matrix factorization, and SVD++ (Koren 2008)."""

from typing import ClassVar

from pydantic import Field

from fairrec_core.models.base import ModelSettings
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData


class BiasedMf(ModelSettings):
    """mean + user bias + item bias + user vector · item vector, fitted by squared error.

    On a log without ratings it predicts whether a shown item is clicked.
    """

    kind: str = "biased_mf"
    factors: int = Field(32, ge=1)
    epochs: int = Field(15, ge=1)
    learning_rate: float = Field(0.02, gt=0)
    regularization: float = Field(0.07, ge=0)

    takes_penalties = True
    reads_history: ClassVar[bool] = False

    def fit(self, data: TrainingData, context: Context) -> Model:
        from fairrec_core.models.rating_network import fit_ratings

        return fit_ratings(self, data, context)


class SvdPlusPlus(BiasedMf):
    """Biased MF in which a user's vector also holds Σ y_j / √n over the n items that they rated, or else clicked."""

    kind: str = "svdpp"

    reads_history = True
