"""Remedies for new items. Each leaves the scores of warm items as they are, and reaches items added later too."""

from abc import abstractmethod

from pydantic import Field

from fairrec_core.cold_start.cost import NewItemCost
from fairrec_core.cold_start.floor import with_floor
from fairrec_core.cold_start.noise import with_noise
from fairrec_core.cold_start.scale import with_scale
from fairrec_core.cold_start.share import with_share
from fairrec_core.metrics.base import MAX_CUT_OFF
from fairrec_core.models import ModelSettings
from fairrec_core.remedies.base import Remedy, Stage
from fairrec_core.scoring import Model
from fairrec_core.training import Context, HeldOut, TrainingData


class NewItemRemedy(Remedy):
    min_share: float = Field(0.02, ge=0, le=1)  # of the first ten served slots, for all new items together

    reads_tuning_events = False
    stage = Stage.TRANSFORM
    repairs = ("mdg_",)

    def check(self, model: ModelSettings) -> None:
        if not model.encodes_items:
            raise ValueError(
                f"the {self.kind} remedy needs a model that scores new items from their content, and {model.kind} "
                "does not. Use a model such as heater, or bpr with `new_items: content`."
            )

    def loss_against(self, before: Model, data: TrainingData, tuning: HeldOut, k: int, seed: int) -> NewItemCost:
        return NewItemCost(before, data, tuning, k, seed)

    def apply(self, model: Model, data: TrainingData, tuning: HeldOut, strength: float, context: Context) -> Model:
        return with_share(self._reorder(model, data, strength, context), data, self.min_share, context)

    @abstractmethod
    def _reorder(self, model: Model, data: TrainingData, strength: float, context: Context) -> Model:
        """The model with a fairer order among its new items."""


class Floor(NewItemRemedy):
    """Lifts every new item to an expected MDG of `strength` times the base model's mean."""

    kind: str = "floor"
    max_loss: float = Field(0.015, ge=0, le=1)
    k: int | None = Field(None, ge=1, le=MAX_CUT_OFF)  # MDG's cut-off; None is the one that the model is measured at

    stage = Stage.OFFSET
    ladder = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

    def _reorder(self, model: Model, data: TrainingData, strength: float, context: Context) -> Model:
        return with_floor(model, data, strength, self.k or context.mdg_k, context.seed)


class Scale(NewItemRemedy):
    """Zhu et al.'s score scaling. The strength is the exponent β."""

    kind: str = "scale"

    ladder = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0)

    def _reorder(self, model: Model, data: TrainingData, strength: float, context: Context) -> Model:
        return with_scale(model, data, strength, context.seed)


class Gen(NewItemRemedy):
    """Zhu et al.'s joint-learning generative method. The strength is the weight α of the MMD."""

    kind: str = "gen"

    ladder = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 5.6, 8.0)

    def _reorder(self, model: Model, data: TrainingData, strength: float, context: Context) -> Model:
        from fairrec_core.cold_start.gen import with_gen

        return with_gen(model, data, strength, context)


class Noise(NewItemRemedy):
    """Random noise on the scores. The strength is its standard deviation, in units of the user's own."""

    kind: str = "noise"

    ladder = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0)

    def _reorder(self, model: Model, data: TrainingData, strength: float, context: Context) -> Model:
        return with_noise(model, data.items, strength, context.seed)
