"""The two-headed ranker."""

from pydantic import Field, field_validator

from fairrec_core.data import Slicing
from fairrec_core.models.factors import FactorSettings
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData


class Ranker(FactorSettings):
    """Predicts a click, and the engagement after one (Beutel et al. 2019). It ranks by a weighted sum of the logits.

    Where the logs hold only clicks, the click head learns from sampled items, as BPR does.
    """

    kind: str = "ranker"
    features: tuple[str, ...] = ()  # attributes for the towers, such as item.categories or user.gender
    engagement_weight: float = Field(0.5, ge=0)  # in the ranking score, where the click's logit has weight 1

    @field_validator("features")
    @classmethod
    def _name_attributes(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        Slicing.parse(features)
        return features

    @property
    def attributes_read(self) -> tuple[str, ...]:
        return self.features

    def fit(self, data: TrainingData, context: Context) -> Model:
        return self._fit(data, context, clicks_only=False, engagement_weight=self.engagement_weight)
