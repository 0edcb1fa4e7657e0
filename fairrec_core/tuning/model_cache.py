"""Builds the model of a setting, without repeating the work that it shares with earlier settings."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fairrec_core.remedies import Stage
from fairrec_core.scoring import Model
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.training.context import Checkpoints
from fairrec_core.tuning.constraints import Setting
from fairrec_core.tuning.recipe import Recipe

REPAIRS_KEPT = 4


@dataclass(frozen=True)
class Labelled:
    """Keeps one training from resuming another's checkpoint."""

    checkpoints: Checkpoints
    label: str

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        self.checkpoints.save(f"{name}-{self.label}", arrays)

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        return self.checkpoints.load(f"{name}-{self.label}")


class ModelCache:
    def __init__(self, recipe: Recipe, data: TrainingData, held_out: HeldOut, context: Context) -> None:
        self.recipe = recipe
        self.data = data
        self.held_out = held_out
        self.context = context
        self.order = sorted(range(len(recipe.remedies)), key=lambda index: recipe.remedies[index].stage)
        self.trained: dict[Setting, Model] = {}
        self._repaired = lru_cache(REPAIRS_KEPT)(self._repair)

    def model(self, setting: Setting) -> Model:
        retraining = [index for index in self.order if self.recipe.remedies[index].stage == Stage.LOSS]
        return self._repaired(_only(setting, retraining), setting)

    def _repair(self, base: Setting, setting: Setting) -> Model:
        """The model trained with `base`, after the remedies of `setting`: all but the last, and then that."""
        active = [index for index in self.order if setting[index]]
        if not active:
            return self._train(base)
        model = self._repaired(base, _only(setting, active[:-1]))
        return self.recipe.repair(model, self.data, self.held_out, _only(setting, active[-1:]), self.context)

    def _train(self, base: Setting) -> Model:
        if base not in self.trained:
            context = self.context
            if context.checkpoints is not None and any(base):
                context = replace(context, checkpoints=Labelled(context.checkpoints, "-".join(map(str, base))))
            self.trained[base] = self.recipe.train(self.data, base, context)
        return self.trained[base]


def _only(setting: Setting, kept: list[int]) -> Setting:
    return tuple(strength if index in kept else 0.0 for index, strength in enumerate(setting))
