"""Looks for the most accurate setting of a recipe that meets the rules, on tuning data only."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from itertools import count

from pydantic import Field

from fairrec_core.evaluation import EvalSpec
from fairrec_core.evidence.readings import defined
from fairrec_core.gate import Gate
from fairrec_core.models.auto import Auto
from fairrec_core.remedies import Remedy, Stage
from fairrec_core.scoring import Model
from fairrec_core.settings import Settings
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.candidates import candidates
from fairrec_core.tuning.constraints import Setting, TrialResult
from fairrec_core.tuning.coordinate_search import CoordinateSearch, OutOfTrials, SearchDimension
from fairrec_core.tuning.evaluator import TrialEvaluator, sign
from fairrec_core.tuning.goals import Goal, acts_on, objective
from fairrec_core.tuning.measure import served_sample
from fairrec_core.tuning.model_cache import ModelCache
from fairrec_core.tuning.model_choice import ModelChooser
from fairrec_core.tuning.notes import describe, in_the_way
from fairrec_core.tuning.recipe import Choice, Recipe
from fairrec_core.tuning.trial import Trial

TRIALS_A_GOAL = 5  # kept back for each remedy without a rule: enough to bisect a ladder


class Tuning(Settings):
    """The `tuning:` section of a config."""

    trials: int = Field(24, ge=1)
    users: int = Field(20_000, ge=1)  # the size of the sample of tuning users
    margin: float = Field(2.5, ge=0)  # how far inside a bound to aim, in reaches of the tuning interval


@dataclass(frozen=True)
class Search:
    model: Model
    trials: tuple[Trial, ...]
    choice: Choice
    notes: tuple[str, ...] = ()  # such as the rule that is in the way

    @property
    def chosen(self) -> Trial:
        return next(trial for trial in self.trials if trial.chosen)


def search(
    recipe: Recipe,
    data: TrainingData,
    held_out: HeldOut,
    gate: Gate,
    tuning: Tuning,
    context: Context,
    *,
    references: Mapping[str, Model],
    previous: Sequence[float] | None = None,
    spec: EvalSpec | None = None,
    attempt: int | None = None,
    last: Choice | None = None,
    day: date | None = None,
    refits: bool = False,
    by_time: bool = True,
) -> Search:
    """The best model that `recipe` gives, with all the trials that led to it.

    Args:
        recipe: The model and its remedies. Those with `strength: auto` are searched.
        data: What each trial trains on.
        held_out: What each trial is measured on.
        gate: The rules to meet.
        tuning: The budget of trials, and the margin to aim for.
        context: The seed, the device and where progress goes.
        references: The baseline and the champion, by those names.
        previous: Last night's strengths, to start from.
        spec: How trials are evaluated. None takes the defaults, with the gate's `tie_credit`.
        attempt: The number under which the gate will judge the model, and so the level to aim at.
        last: The choice of an earlier night. `auto` keeps its model until that is due, and then starts from it.
        day: The night's day.
        refits: Whether the choice will be fitted again, and so must not rest on one lucky training.
        by_time: Whether `held_out` comes after `data`. If not, `auto` leaves its half-lives as they are.
    """
    spec = spec or EvalSpec(tie_credit=gate.tie_credit)
    context = replace(context, mdg_k=spec.mdg_k, repeats=spec.repeats)
    choice = recipe.untuned(last)
    if isinstance(recipe.model, Auto) and recipe.chooses_model(last, day) and (blend := recipe.blend(last)):
        chooser = ModelChooser(data, held_out, objective(gate, held_out, False, spec.k), spec, context)
        if picked := chooser.choose(blend, candidates(recipe.model, recipe.remedies), by_time=by_time):
            choice = Choice(model=picked.model_dump(mode="json"), day=day)
    recipe = recipe.with_model_of(choice)
    remedies = recipe.remedies
    model_cache = ModelCache(recipe, data, held_out, context)
    served = served_sample(data, held_out, tuning.users)
    evaluate = TrialEvaluator(data, held_out, gate, references, tuning.margin, spec, attempt, served)
    searched = [index for index in model_cache.order if remedies[index].strength == "auto"]
    dimensions = [_dimension(recipe, index, gate, previous) for index in searched]
    goals = {
        dimension.index: Goal.of(remedies[dimension.index], spec.k, len(served))
        for dimension in dimensions
        if not dimension.rules
    }
    earlier = tuple(_last_strength(recipe, index, previous) for index in range(len(remedies)))
    start = tuple(0.0 if index in goals else strength for index, strength in enumerate(earlier))
    metrics: list[str] = []  # the first trial shows which accuracy metric has evidence
    numbers = count(1)

    def measure(setting: Setting) -> TrialResult:
        context.progress(f"trial {next(numbers)}: {describe(remedies, setting)}")
        model = model_cache.model(setting)
        return evaluate(model, setting, metrics or objective(gate, held_out, model.predicts_ratings, spec.k), goals)

    first = measure(start)
    metrics.append(min(first.merits, key=lambda name: math.isnan(first.merits[name])))
    judged = [index for index, status in enumerate(first.statuses) if status.worst is not None]
    priorities = [[rule for rule in judged if gate.rules[rule].severity == kind] for kind in ("block", "warn")]
    for dimension in dimensions:
        dimension.rules = [rule for rule in dimension.rules if rule in judged]

    budget = max(tuning.trials - TRIALS_A_GOAL * len(goals), (tuning.trials + 1) // 2)
    searcher = CoordinateSearch(measure, priorities, metrics[0], budget, {start: first})
    with suppress(OutOfTrials):
        searcher.meet_rules(start, [dimension for dimension in dimensions if dimension.rules])
    chosen = searcher.best
    for dimension in dimensions:
        if refits and dimension.retrains:
            chosen = searcher.steadied(chosen, dimension)
    searcher.budget = tuning.trials
    for dimension in dimensions:
        if (goal := goals.get(dimension.index)) and not math.isnan(chosen.unfairness[dimension.index]):
            remedy = remedies[dimension.index]
            loss_of = _estimated_loss(remedy, model_cache, chosen, spec.k)
            first_rung = earlier[dimension.index]
            chosen = searcher.fairest(chosen, dimension, first_rung, goal.accuracy, remedy.max_loss, loss_of)

    trials = (_trial(n, one, searcher.objective, one is chosen) for n, one in enumerate(searcher.tried.values(), 1))
    notes = _notes(recipe, searcher, chosen, dimensions, goals) if dimensions else []
    choice = choice.model_copy(update={"strengths": chosen.setting})
    return Search(model_cache.model(chosen.setting), tuple(trials), choice, tuple(notes))


def _estimated_loss(
    remedy: Remedy, models: ModelCache, start: TrialResult, k: int
) -> Callable[[Setting], float] | None:
    cost = remedy.loss_against(models.model(start.setting), models.data, models.held_out, k, models.context.seed)
    if cost is None:
        return None
    return cache(lambda setting: 0.0 if setting == start.setting else cost(models.model(setting)))


def _last_strength(recipe: Recipe, index: int, previous: Sequence[float] | None) -> float:
    """The fixed strength, or last night's if it fits tonight's recipe, or else 0."""
    remedy = recipe.remedies[index]
    if remedy.strength != "auto":
        return remedy.strength
    if previous is None or len(previous) != len(recipe.remedies):
        return 0.0
    return float(previous[index]) if 0 <= previous[index] <= max(remedy.ladder) else 0.0


def _dimension(recipe: Recipe, index: int, gate: Gate, previous: Sequence[float] | None) -> SearchDimension:
    remedy = recipe.remedies[index]
    rules = [number for number, rule in enumerate(gate.rules) if acts_on(remedy, rule)]
    ladder = remedy.ladder if rules else remedy.ladder_without_rule
    rungs = sorted({0.0, *ladder, _last_strength(recipe, index, previous)})
    return SearchDimension(index, rungs, rules, remedy.stage == Stage.LOSS)


def _trial(number: int, one: TrialResult, metric: str, chosen: bool) -> Trial:
    rules = {s.rule.label: None if s.worst is None else s.worst.value for s in one.statuses}
    meets_rules = all(status.passes for status in one.statuses if status.result.blocking)
    return Trial(number, one.setting, metric, defined(sign(metric) * one.merits[metric]), rules, meets_rules, chosen)


def _notes(
    recipe: Recipe,
    searcher: CoordinateSearch,
    chosen: TrialResult,
    dimensions: Sequence[SearchDimension],
    goals: Mapping[int, Goal],
) -> list[str]:
    notes = []
    tried = list(searcher.tried.values())
    for rule, status in enumerate(chosen.statuses):
        if not any(rule in rules for rules in searcher.priorities):
            reason = status.result.reason
            notes.append(f"The rule `{status.rule.label}` played no part in the search. On tuning data, {reason}")
        elif not status.passes:
            has_remedy = any(rule in dimension.rules for dimension in dimensions)
            notes.append(in_the_way(rule, chosen, tried, recipe.remedies, has_remedy))
    for index, goal in goals.items():
        remedy = recipe.remedies[index]
        metric = goal.ideal.metric
        if math.isnan(chosen.unfairness[index]):
            notes.append(f"The {remedy.kind} remedy is off, because the tuning data gives no {metric} to tune it on.")
        else:
            notes.append(
                f"No rule speaks for the {remedy.kind} remedy, so its strength, {chosen.setting[index]:g}, is the "
                f"fairest by {metric} that costs at most {100 * remedy.max_loss:g}% of {goal.accuracy}."
            )
    if searcher.cut_short:
        notes.append(f"The search ran out of trials after {len(tried)}. Raise tuning.trials to let it finish.")
    return notes
