"""What a remedy provides."""

from abc import ABC
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fairrec_core.data import Slicing
from fairrec_core.models import ModelSettings
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, HeldOut, Penalty, TrainingData


class Stage(IntEnum):
    """When a remedy applies. Stages come in this order, and only the first retrains.

    Attributes:
        LOSS: Changes the loss or the settings of the training.
        TRANSFORM: Changes the trained model's scores.
        OFFSET: Adds to the scores of items.
        RERANK: Rebuilds the served lists.
    """

    LOSS = 1
    TRANSFORM = 2
    OFFSET = 3
    RERANK = 4


class Remedy(Settings, ABC):
    """A kind of remedy. Its pydantic fields are the keys of an entry of `remedies:`.

    A subclass sets `stage`, `ladder` and `repairs`, and overrides `apply`, or for `Stage.LOSS` `penalties` or `adjust`.

    Attributes:
        kind: A field, whose default is the class's name under the entry-point group `fairrec.remedies`.
        strength: A field: a number, or "auto" to tune it. At 0 the remedy is switched off.
        max_loss: A field: the share of accuracy that `auto` may give up where no rule guides it.
        stage: When it applies.
        ladder: The strengths that `auto` may try, from mild to strong.
        repairs: How the names of the metrics that it acts on begin. The first is its goal where no rule speaks for it.
        reads_tuning_events: `apply` may fit on `tuning.events`, so a night holds some out even for a fixed strength.

    Example:
        >>> from dataclasses import replace
        >>> class Damping(Remedy):
        ...     kind: str = "damping"
        ...     stage = Stage.OFFSET
        ...     ladder = (0.5, 1.0, 2.0)
        ...     repairs = ("gini", "coverage")
        ...
        ...     def apply(self, model, data, tuning, strength, context):
        ...         return replace(model, scorer=model.scorer.with_item_offsets(-strength * data.items.popularity))
        >>> Damping().strength
        'auto'
    """

    kind: str
    strength: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    max_loss: float = Field(0.02, ge=0, le=1)

    stage: ClassVar[Stage]
    ladder: ClassVar[tuple[float, ...]]
    repairs: ClassVar[tuple[str, ...]]
    reads_tuning_events: ClassVar[bool] = True

    @property
    def slicing(self) -> Slicing:
        """The attributes that it reads."""
        return Slicing()

    @property
    def ladder_without_rule(self) -> tuple[float, ...]:
        """The strengths that `auto` may try where only `max_loss` stops it."""
        return self.ladder

    def loss_against(
        self, before: Model, data: TrainingData, tuning: HeldOut, k: int, seed: int
    ) -> Callable[[Model], float] | None:
        """What estimates the share of accuracy that a model loses against `before`. None trusts the tuning data."""
        return None

    def check(self, model: ModelSettings) -> None:
        """Raise ValueError, when the config is read, if it cannot work on `model`."""

    def adjust(self, model: ModelSettings, strength: float) -> ModelSettings:
        """For `Stage.LOSS`: the settings to train with at this `strength`, in place of `model`."""
        return model

    def penalties(self, data: TrainingData, strength: float, context: Context) -> tuple[Penalty, ...]:
        """For `Stage.LOSS`: terms to add to the loss of every step.

        Args:
            data: What the model will train on.
            strength: Above 0. Use it and not `self.strength`, which may be "auto".
            context: That of the training.

        Returns:
            Functions of `(score, rng)` that return a scalar tensor. `score(users, items)` scores tensors of codes.
        """
        return ()

    def apply(self, model: Model, data: TrainingData, tuning: HeldOut, strength: float, context: Context) -> Model:
        """Repair a trained model. A remedy of `Stage.LOSS` can add its disclosure here.

        Args:
            model: With the remedies before this one applied. Tuning uses it again, so leave its arrays as they are.
            data: What it trained on.
            tuning: Data that the remedy may fit on. After tuning, only its pairs are still held out of `data`.
            strength: Above 0. Use it and not `self.strength`, which may be "auto".
            context: That of the training.

        Returns:
            The repaired model, in the same codes.
        """
        return model
