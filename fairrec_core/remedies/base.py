"""What a remedy provides."""

from abc import ABC
from enum import IntEnum
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fairrec_core.data import Slicing
from fairrec_core.models import ModelSettings
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, HeldOut, Penalty, TrainingData


class Stage(IntEnum):
    """Remedies apply in this order. Only the first retrains."""

    LOSS = 1
    TRANSFORM = 2
    OFFSET = 3
    RERANK = 4


class Remedy(Settings, ABC):
    """An entry of `remedies:`. Strength 0 is the remedy switched off, and then none of its methods is called."""

    kind: str
    strength: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    max_loss: float = Field(0.02, ge=0, le=1)  # the share of accuracy that `auto` may give up where no rule guides it

    stage: ClassVar[Stage]
    ladder: ClassVar[tuple[float, ...]]  # the strengths that `auto` may try, from mild to strong
    repairs: ClassVar[tuple[str, ...]]  # how the names of the metrics that it acts on begin. The first is its goal

    @property
    def slicing(self) -> Slicing:
        """The attributes that it reads."""
        return Slicing()

    def check(self, model: ModelSettings) -> None:
        """Raise ValueError, when the config is read, if it cannot work on this kind of model."""

    def adjust(self, model: ModelSettings, strength: float) -> ModelSettings:
        """For `Stage.LOSS`: the settings to train with."""
        return model

    def penalties(self, data: TrainingData, strength: float, context: Context) -> tuple[Penalty, ...]:
        """For `Stage.LOSS`: terms to add to the loss."""
        return ()

    def apply(self, model: Model, data: TrainingData, tuning: HeldOut, strength: float, context: Context) -> Model:
        """The repaired model, in the same codes. A loss remedy can add its disclosure here."""
        return model
