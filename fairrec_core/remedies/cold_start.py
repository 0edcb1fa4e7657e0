"""Remedies for new items. Each leaves the scores of warm items as they are, and reaches items added later too."""

from pydantic import Field

from fairrec_core.cold_start.floor import with_floor
from fairrec_core.models import ModelSettings
from fairrec_core.remedies.base import Remedy, Stage
from fairrec_core.scoring import Model
from fairrec_core.training import Context, HeldOut, TrainingData


class NewItemRemedy(Remedy):
    max_loss: float = Field(0.015, ge=0, le=1)  # the share of accuracy on the tuning items that `auto` may give up

    repairs = ("mdg_",)

    def check(self, model: ModelSettings) -> None:
        if not model.encodes_items:
            raise ValueError(
                f"the {self.kind} remedy needs a model that scores new items from their content, and {model.kind} "
                "does not. Use a model such as heater, or drop the remedy."
            )


class Floor(NewItemRemedy):
    """Lifts every new item to an expected MDG of `strength` times the base model's mean."""

    kind: str = "floor"
    k: int = Field(100, ge=1, le=1000)  # the places among new items that count as exposure

    stage = Stage.OFFSET
    ladder = (0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.25)

    def apply(self, model: Model, data: TrainingData, tuning: HeldOut, strength: float, context: Context) -> Model:
        return with_floor(model, data, strength, self.k, context.seed)
