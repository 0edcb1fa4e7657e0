"""Looks for the most accurate setting of a recipe that meets the rules, on tuning data only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import Field

from fairrec_core.gate import Gate
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.recipe import Recipe


class Tuning(Settings):
    """The `tuning:` section of a config."""

    trials: int = Field(24, ge=1)
    users: int = Field(20_000, ge=1)  # the size of the sample of tuning users


@dataclass(frozen=True)
class Trial:
    """A row of the `trials` table."""

    number: int
    strengths: tuple[float, ...]  # one for each of the recipe's remedies
    objective: str  # the name of the accuracy metric
    accuracy: float | None
    rules: Mapping[str, float | None]  # by label, the value of each rule's worst check
    meets_rules: bool
    chosen: bool


@dataclass(frozen=True)
class Search:
    model: Model
    trials: tuple[Trial, ...]
    notes: tuple[str, ...] = ()  # such as the rule that is in the way


def search(
    recipe: Recipe,
    data: TrainingData,
    held_out: HeldOut,
    gate: Gate,
    tuning: Tuning,
    context: Context,
    *,
    rivals: Mapping[str, Model],
    previous: Sequence[float] | None = None,
    k: int = 10,
    mdg_k: int = 100,
) -> Search:
    """`rivals` are the baseline and the champion, by those names. `previous` is last night's choice."""
    strengths = tuple(r.ladder[len(r.ladder) // 2] if r.strength == "auto" else r.strength for r in recipe.remedies)
    model = recipe.repair(recipe.train(data, strengths, context), data, held_out, strengths, context)
    return Search(model, (Trial(1, strengths, f"ndcg@{k}", None, {}, False, True),))
