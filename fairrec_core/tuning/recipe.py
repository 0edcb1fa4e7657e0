"""A model and its remedies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import SerializeAsAny, ValidationInfo, field_validator, model_validator

from fairrec_core.errors import naming_model
from fairrec_core.models import MODELS, ModelSettings
from fairrec_core.registry import Registry
from fairrec_core.remedies import REMEDIES, Remedy, Stage
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, HeldOut, TrainingData


def _of_kind(registry: Registry[Any], given: Any, info: ValidationInfo) -> Any:
    given = {"kind": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        return given
    if "kind" not in given:
        raise ValueError(f"a {registry.noun} needs a `kind`: one of {', '.join(sorted(registry.targets))}.")
    return registry[str(given["kind"])].model_validate(given, context=info.context)


class Recipe(Settings):
    model: SerializeAsAny[ModelSettings]
    remedies: tuple[SerializeAsAny[Remedy], ...] = ()

    @field_validator("model", mode="before")
    @classmethod
    def _model_of_kind(cls, given: Any, info: ValidationInfo) -> Any:
        return _of_kind(MODELS, given, info)

    @field_validator("remedies", mode="before")
    @classmethod
    def _remedies_of_kind(cls, given: Any, info: ValidationInfo) -> Any:
        return [_of_kind(REMEDIES, one, info) for one in given] if isinstance(given, list | tuple) else given

    @model_validator(mode="after")
    def _remedies_suit_the_model(self) -> Self:
        if self.remedies and not self.model.takes_remedies:
            raise ValueError(
                f"a model of the kind {self.model.kind} is served by its own team, so no remedy of ours would reach "
                "its users. Drop `remedies`, and add fairrec.pairwise_regulariser to its loss."
            )
        for remedy in self.remedies:
            remedy.check(self.model)
            if self.model.is_private and remedy.stage != Stage.LOSS:
                raise ValueError(
                    f"the {remedy.kind} remedy reads users' data after private training, so the stated ε would not "
                    "hold. Drop the remedy, or switch privacy off."
                )
        return self

    def train(self, data: TrainingData, strengths: Sequence[float], context: Context) -> Model:
        """The model with its loss remedies. `strengths` has an entry for each of `remedies`."""
        settings = self.model
        penalties = context.penalties
        for remedy, strength in self._active(strengths):
            if remedy.stage == Stage.LOSS:
                settings = remedy.adjust(settings, strength)
                penalties += remedy.penalties(data, strength, context)
        with naming_model(f"model.kind {settings.kind}"):
            return settings.fit(data, replace(context, penalties=penalties))

    def repair(
        self, model: Model, data: TrainingData, tuning: HeldOut, strengths: Sequence[float], context: Context
    ) -> Model:
        """A trained model with the remedies that need no retraining."""
        for remedy, strength in self._active(strengths):
            model = remedy.apply(model, data, tuning, strength, context)
        return model

    def _active(self, strengths: Sequence[float]) -> list[tuple[Remedy, float]]:
        chosen = [(remedy, strength) for remedy, strength in zip(self.remedies, strengths, strict=True) if strength]
        return sorted(chosen, key=lambda entry: entry[0].stage)
