"""Which settings to try. It moves one remedy at a time along its ladder, and knows nothing of models."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fairrec_core.tuning.standing import TOLERANCE, Measured, Setting, best_of

REFINEMENTS = 2  # how often the step between two rungs may be halved


class OutOfTrials(Exception):
    """The walk wanted a trial that the budget does not allow."""


@dataclass
class Dial:
    """A remedy whose strength is `auto`."""

    index: int  # in a setting
    rungs: list[float]  # rising, from 0
    rules: Sequence[int]  # those that it acts on
    retrains: bool

    def turned(self, setting: Setting, strength: float) -> Setting:
        return (*setting[: self.index], strength, *setting[self.index + 1 :])

    def beside(self, setting: Setting) -> tuple[float | None, float | None]:
        """The next milder and the next stronger rung."""
        now = setting[self.index]
        below, above = [r for r in self.rungs if r < now], [r for r in self.rungs if r > now]
        return max(below, default=None), min(above, default=None)


@dataclass
class Walk:
    measure: Callable[[Setting], Measured]
    priorities: Sequence[Sequence[int]]  # the blocking rules, then those that warn
    objective: str
    budget: int
    tried: dict[Setting, Measured] = field(default_factory=dict)
    cut_short: bool = False

    def visit(self, setting: Setting) -> Measured:
        if setting not in self.tried:
            if len(self.tried) >= self.budget:
                self.cut_short = True
                raise OutOfTrials
            self.tried[setting] = self.measure(setting)
        return self.tried[setting]

    @property
    def best(self) -> Measured:
        return best_of(list(self.tried.values()), self.priorities, self.objective)

    def meet_rules(self, start: Setting, dials: Sequence[Dial]) -> None:
        """Leave the most accurate setting that clears the rules in `best`. `dials` are in order of application."""
        self._mend(self.visit(start), dials)
        self._climb(dials)
        for _ in range(REFINEMENTS):
            # The rungs may straddle a narrow range in which a gap is closed and accuracy still holds.
            best = self.best
            short = (rule for rules in self.priorities for rule in rules if best.standings[rule].shortfall)
            failing = {rule for rule in short if not best.standings[rule].passes}
            costly = any(best.standings[rule].rule.guards_accuracy for rule in failing)
            for dial in dials:
                if costly or failing.intersection(dial.rules):
                    now = best.setting[dial.index]
                    halfway = {_between(now, rung) for rung in dial.beside(best.setting) if rung is not None}
                    dial.rungs = sorted({*dial.rungs, *halfway})
            self._climb(dials)

    def _mend(self, start: Measured, dials: Sequence[Dial]) -> None:
        """Turn up each dial whose rules are not clear, bisecting for the mildest rung that is enough."""
        for dial in dials:
            line = [start]
            rungs = [rung for rung in dial.rungs if rung > start.setting[dial.index]]
            while rungs and start.shortfall(dial.rules):
                middle = (len(rungs) - 1) // 2
                line.append(now := self.visit(dial.turned(start.setting, rungs[middle])))
                short = [rule for rule in dial.rules if now.standings[rule].shortfall]
                too_weak = any(not now.standings[rule].overshoots(start.standings[rule]) for rule in short)
                rungs = rungs[middle + 1 :] if too_weak else rungs[:middle]
            start = best_of(line, self.priorities, self.objective)

    def _climb(self, dials: Sequence[Dial]) -> None:
        """Try the neighbours of the best setting until it stays the best."""
        made: set[tuple[int, Setting]] = set()
        while move := next((move for move in self._moves(self.best, dials) if move not in made), None):
            made.add(move)
            position, setting = move
            # A later remedy may make up, without retraining, for what this one no longer does.
            self._mend(self.visit(setting), [dial for dial in dials[position + 1 :] if not dial.retrains])

    def _moves(self, best: Measured, dials: Sequence[Dial]) -> Iterator[tuple[int, Setting]]:
        """A step down, and a step up where the rules or accuracy may gain by it. The cheap dials come first."""
        for position, dial in reversed(list(enumerate(dials))):
            milder, stronger = (None if r is None else dial.turned(best.setting, r) for r in dial.beside(best.setting))
            if milder is not None:
                yield position, milder
                if any(set(later.rules) & set(dial.rules) for later in dials[position + 1 :] if not later.retrains):
                    yield position, dial.turned(best.setting, 0.0)  # a later remedy may do the whole job
            gaining = milder is not None and best.merits[self.objective] > self.visit(milder).merits[self.objective]
            if stronger is not None and (gaining or best.shortfall(dial.rules)):
                yield position, stronger

    def fairest(self, start: Measured, dial: Dial, first: float, accuracy: str, max_loss: float) -> Measured:
        """For a dial that is off in `start`: its fairest rung that costs the rules nothing, and little accuracy.

        `first` is the rung to begin with, or 0. It returns what it has when the trials run out.
        """
        least = start.merits[accuracy] - max_loss * abs(start.merits[accuracy])

        def affordable(one: Measured) -> bool:
            kept = all(one.shortfall(rules) <= start.shortfall(rules) + TOLERANCE for rules in self.priorities)
            return kept and one.merits[accuracy] >= least

        def unfairness(one: Measured) -> float:
            return one.unfairness[dial.index] if affordable(one) else math.inf

        best, rungs = start, dial.rungs[1:]
        guesses = [first, *dial.beside(dial.turned(start.setting, first))] if first else []
        with suppress(OutOfTrials):
            while rungs:
                rung = next((guess for guess in guesses if guess in rungs), rungs[(len(rungs) - 1) // 2])
                now = self.visit(dial.turned(start.setting, rung))
                # Equal unfairness is a plateau, such as a tail still at 0, and a stronger rung may leave it.
                upwards = unfairness(now) <= unfairness(best)
                best = min(best, now, key=unfairness)
                rungs = [other for other in rungs if other != rung and (other > rung) == upwards]
            # A rung can improve on the start and still be past the fairest one.
            while milder := dial.beside(best.setting)[0]:
                now = self.visit(dial.turned(start.setting, milder))
                if not unfairness(now) < unfairness(best):
                    break
                best = now
        return best


def _between(first: float, second: float) -> float:
    """The geometric mean, as ladders grow by factors. Three digits keep the trials table readable."""
    return float(f"{math.sqrt(first * second) or (first + second) / 2:.3g}")
