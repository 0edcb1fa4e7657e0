"""A model and its remedies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any, Self

import numpy as np
from pydantic import SerializeAsAny, ValidationInfo, field_validator, model_validator

from fairrec_core.data import Events
from fairrec_core.errors import naming_model
from fairrec_core.models import MODELS, ModelSettings
from fairrec_core.models.auto import Auto, Blend
from fairrec_core.registry import Registry
from fairrec_core.remedies import REMEDIES, Remedy, Stage
from fairrec_core.remedies.tuned_policy import TunedPolicy, require_fit_for_a_policy
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.candidates import candidates


def _of_kind(registry: Registry[Any], given: Any, info: ValidationInfo) -> Any:
    given = {"kind": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        return given
    if "kind" not in given:
        raise ValueError(f"a {registry.noun} needs a `kind`: one of {', '.join(sorted(registry.targets))}.")
    return registry[str(given["kind"])].model_validate(given, context=info.context)


class Choice(Settings):
    """All that tuning decided. With it, `Recipe.fit` repeats the fit on other data, and measures nothing.

    Attributes:
        strengths: One for each of the recipe's remedies.
        model: What `auto` picked, as plain data, so that it opens under any release. None for a named model.
        day: The night on which it was picked. None where there was nothing to pick it on.
    """

    strengths: tuple[float, ...] = ()
    model: dict[str, Any] | None = None
    day: date | None = None


class Recipe(Settings):
    model: SerializeAsAny[ModelSettings] = Auto()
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
        if self.tunes_policy:
            require_fit_for_a_policy(self.remedies)
            return self
        if self.remedies and not self.model.takes_remedies:
            raise ValueError(f"a model of the kind {self.model.kind} takes no remedy. Drop `remedies`.")
        if isinstance(self.model, Auto) and any(isinstance(remedy, TunedPolicy) for remedy in self.remedies):
            TunedPolicy().check(self.model)
        if isinstance(self.model, Auto):
            candidates(self.model, self.remedies)
            return self
        for remedy in self.remedies:
            remedy.check(self.model.base if isinstance(self.model, Blend) else self.model)
            if self.model.is_private and remedy.stage != Stage.LOSS:
                raise ValueError(
                    f"the {remedy.kind} remedy reads users' data after private training, so the stated ε would not "
                    "hold. Drop the remedy, or switch privacy off."
                )
        return self

    @property
    def tunes_policy(self) -> bool:
        """Whether its remedies are one policy after an external model, which the search of `repair` tunes."""
        is_policy = (isinstance(remedy, TunedPolicy) or not self.model.takes_remedies for remedy in self.remedies)
        return self.model.is_external and any(is_policy)

    @property
    def encodes_items(self) -> bool:
        """Whether its model scores new items from their content. Under `auto`, a remedy can ask for that."""
        blend = self.blend()
        return (blend.base if blend else self.model).encodes_items

    def blend(self, choice: Choice | None = None) -> Blend | None:
        """Under `auto`, the model of `choice` if that still suits the remedies, and else the default."""
        if isinstance(self.model, Auto):
            return self._kept_blend(choice) or Blend(base=candidates(self.model, self.remedies)[0])
        return self.model if isinstance(self.model, Blend) else None

    def _kept_blend(self, choice: Choice | None) -> Blend | None:
        if isinstance(self.model, Auto) and choice and choice.model:
            with suppress(ValueError):  # another release stored a setting that this one lacks
                blend = Blend.model_validate(choice.model)
                allowed = [(model.kind, model.encodes_items) for model in candidates(self.model, self.remedies)]
                return blend if (blend.base.kind, blend.base.encodes_items) in allowed else None
        return None

    def chooses_model(self, last: Choice | None, day: date | None) -> bool:
        """Whether `auto` picks anew on the night of `day`. A choice from a later night has seen this one's data."""
        if not isinstance(self.model, Auto):
            return False
        if not (last and last.day and day and self._kept_blend(last)):
            return True
        return not 0 <= (day - last.day).days < self.model.every_days

    def needs_tuning(self, last: Choice | None, day: date) -> bool:
        """Whether the night of `day` needs held-out events to tune on, after the choice of an earlier night."""
        of_remedies = any(remedy.strength == "auto" or remedy.reads_tuning_events for remedy in self.remedies)
        return of_remedies or self.chooses_model(last, day)

    def untuned(self, last: Choice | None) -> Choice:
        """The choice of a night that tunes nothing: the fixed strengths, and the model that `auto` last picked."""
        strengths = tuple(0.0 if remedy.strength == "auto" else remedy.strength for remedy in self.remedies)
        blend = self.blend(last)
        day = last.day if last and self._kept_blend(last) else None
        return Choice(strengths=strengths, model=blend.model_dump(mode="json") if blend else None, day=day)

    def describe(self, choice: Choice) -> str | None:
        """A sentence on the model that `auto` picked. None for a named model."""
        if not (blend := self.blend(choice)):
            return None
        if choice.day is None:
            return f"`auto` had no tuning data to choose on, and uses {blend.describe()}."
        return f"`auto` uses {blend.describe()}, as chosen on the night of {choice.day}."

    def with_model_of(self, choice: Choice) -> Self:
        """The recipe with what `auto` picked in the place of `auto`."""
        blend = self.blend(choice)
        return self.model_copy(update={"model": blend}) if blend else self

    def fit(self, data: TrainingData, choice: Choice, context: Context, tuning: HeldOut | None = None) -> Model:
        """The model with all of its remedies, as `choice` has them.

        Args:
            data: What to train on, which may be more than the choice was made with.
            choice: From `search` or `untuned`.
            context: The seed, the device and where progress goes.
            tuning: What remedies fit on, in the codes of `data`. Of ours only `offset` reads it, and only its pairs.
        """
        recipe = self.with_model_of(choice)
        tuning = tuning or HeldOut(Events.of_clicks(*np.zeros((2, 0), np.int32)))
        return recipe.repair(recipe.train(data, choice.strengths, context), data, tuning, choice.strengths, context)

    def train(self, data: TrainingData, strengths: Sequence[float], context: Context) -> Model:
        """The model with its loss remedies. `strengths` has an entry for each of `remedies`."""
        blend = self.blend()
        settings = blend.base if blend else self.model
        penalties = context.penalties
        for remedy, strength in self._active(strengths):
            if remedy.stage == Stage.LOSS:
                settings = remedy.adjust(settings, strength)
                penalties += remedy.penalties(data, strength, context)
        if blend:
            settings = blend.model_copy(update={"base": settings})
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
