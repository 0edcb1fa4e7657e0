"""A/B tests: each treatment is judged against the control, at a level that allows for all looks and treatments.

Arms hold different users, so the buckets of a difference are independent, and the gate's jackknife holds as it is.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import chdtrc

from fairrec_core.errors import InputError, suggest
from fairrec_core.evidence import CANDIDATE, CONTROL, Evidence
from fairrec_core.evidence.differences import Difference
from fairrec_core.evidence.logs import ARM, IN_TWO_ARMS, WITHOUT_USERS, arm_sizes, days_in
from fairrec_core.evidence.store import Flaw, Key
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.budget import pass_confidence
from fairrec_core.gate.decide import decide
from fairrec_core.gate.doubts import CANNOT_PASS
from fairrec_core.gate.explain import lead
from fairrec_core.gate.outcomes import Outcome, RuleResult, Verdict
from fairrec_core.gate.randomization import ALARM
from fairrec_core.gate.rules import Gate, Rule
from fairrec_core.metrics import metric_named
from fairrec_core.metrics.exposure import Coverage

MAX_ARMS = 20
MAX_IN_TWO_ARMS = 0.01
UNDATED_LOOK = 28  # the level of this look can be spent 170 times
ALIKE = 0.05  # by which the arms' shares may differ, for a metric that grows with its users
Sums = TypeVar("Sums")


@dataclass(frozen=True)
class Design:
    """How an experiment was meant to be run.

    Args:
        control: The label of the arm that the others are compared with.
        split: Each arm's share of the users, in any unit. None is an even split.
        max_in_two_arms: The share of the users that may be in two arms. They are always left out.
    """

    control: str
    split: Mapping[str, float] | None = None
    max_in_two_arms: float = MAX_IN_TWO_ARMS


@dataclass(frozen=True)
class Experiment:
    """One treatment beside its control, as a decision stores it."""

    treatment: str
    control: str
    unit: str  # "user", or "request" in a log without users
    sizes: dict[str, int]  # of every arm, in units
    split: dict[str, float]  # as stated, summing to 1
    split_p: float  # of the sizes, under that split
    in_two_arms: int
    max_in_two_arms: float
    days: int  # 0 if the log has no times
    look: int | None  # None if the whole error rate goes to a single look
    users_needed: int | None = None  # in all arms, for a treatment that equals the control to pass 9 times in 10
    differences: Sequence[Difference] = ()

    @property
    def treatments(self) -> int:
        return len(self.sizes) - 1

    def confidence(self, stated: float, look: int | None = None) -> float:
        """The level of a pass and of a fail, at this look or at `look`. Looks spend as a night's attempts do."""
        return 1 - (1 - pass_confidence(stated, look or self.look)) / self.treatments

    def judged_by(self, gate: Gate) -> Gate:
        """`gate` at the level of this look."""
        return gate.model_copy(update={"confidence": self.confidence(gate.confidence)})

    def faults(self) -> Iterator[str]:
        """Why no rule may pass. Each is a sentence without its full stop, and then a remedy."""
        total = sum(self.sizes.values())
        share = self.in_two_arms / max(total + self.in_two_arms, 1)
        if share > self.max_in_two_arms:
            yield (
                f"{share:.1%} of the {self.unit}s are in two arms, and at most {100 * self.max_in_two_arms:g}% may be. "
                f"Assign each {self.unit} to one arm for good, and keep only this experiment's rows"
            )
        if self.split_p < ALARM:
            found = ", ".join(f"{arm} {size / total:.1%}" for arm, size in self.sizes.items())
            stated = ", ".join(f"{arm} {share:.1%}" for arm, share in self.split.items())
            yield (
                f"the arms' sizes ({found}) do not fit the split ({stated}; p = {self.split_p:.1g}). "
                f"State the split if it was meant to be another, or else find where {self.unit}s are lost"
            )


class Comparison(NamedTuple):
    experiment: Experiment
    evidence: Evidence  # the treatment is the candidate


def compare_arms(gate: Gate, evidence: Evidence, design: Design, look: int | None = None) -> list[Comparison]:
    """One comparison for each treatment, to be judged by `decide_experiment` or `Decision.judge`.

    Args:
        gate: With `error_budget: per_decision`, there is a single look.
        evidence: Of all arms, from the experiment's first day on.
        design: The control and the split.
        look: Its number, from 1. By default it is the number of days in the log.

    Raises:
        InputError: If the design does not name the log's arms.
    """
    found = arm_sizes(evidence)
    split = split_of(design, list(found))
    sizes = {arm: found.get(arm, 0) for arm in split}
    expected = sum(sizes.values()) * np.array(list(split.values()))
    statistic = np.sum((np.array(list(sizes.values())) - expected) ** 2 / expected) if expected.all() else 0.0
    days = days_in(evidence)
    comparisons = []
    for treatment in list(sizes)[1:]:
        experiment = Experiment(
            treatment,
            design.control,
            "request" if WITHOUT_USERS in evidence.facts else "user",
            sizes,
            split,
            float(chdtrc(len(sizes) - 1, statistic)),
            int(evidence.facts.get(IN_TWO_ARMS, 0)),
            design.max_in_two_arms,
            days,
            None if gate.error_budget == "per_decision" else look or days or UNDATED_LOOK,
        )
        comparisons.append(Comparison(experiment, _of_two_arms(evidence, experiment)))
    return comparisons


def split_of(design: Design, arms: Sequence[str]) -> dict[str, float]:
    """The share of each of the log's `arms`, and of those that only the design names, the control's first.

    >>> split_of(Design("b", {"a": 10, "b": 90}), ["a", "b"])
    {'b': 0.9, 'a': 0.1}
    """
    shares = dict.fromkeys(arms, 1.0) if design.split is None else dict(design.split)
    if len(arms) > MAX_ARMS:
        raise InputError(f"the log has {len(arms):,} arms, and the limit is {MAX_ARMS}. Name the column of the arms.")
    if design.control not in {*shares, *arms}:
        raise InputError(f"no arm is called {design.control!r}. {suggest(design.control, arms)}")
    if unstated := [arm for arm in arms if arm not in shares]:
        raise InputError(f"the split has no share for the arm {unstated[0]!r}. State one, or leave its rows out.")
    if wrong := [arm for arm, share in shares.items() if not 0 < share < np.inf]:
        raise InputError(f"the split gives the arm {wrong[0]!r} the share {shares[wrong[0]]:g}. Give it one above 0.")
    if len(shares) < 2:
        raise InputError(f"the log has only the arm {design.control!r}. Give it the treatments' rows too.")
    if not 0 <= design.max_in_two_arms <= 1:
        raise InputError(f"max_in_two_arms is {design.max_in_two_arms:g}. Give a share from 0 to 1, such as 0.01.")
    order = sorted(shares, key=lambda arm: (arm != design.control, arm))
    return {arm: shares[arm] / sum(shares.values()) for arm in order}


def _of_two_arms(evidence: Evidence, experiment: Experiment) -> Evidence:
    """An arm is a group of users, so a small one is withheld."""
    arms = {experiment.treatment: CANDIDATE, experiment.control: CONTROL}
    roles = {ARM + arm: role for arm, role in arms.items() if experiment.sizes[arm] >= MIN_USERS}

    def moved(sums: dict[Key, Sums]) -> dict[Key, Sums]:
        kept = (key for key in sums if key.model is None or key.model in roles)
        return {key._replace(model=roles.get(key.model or "")): sums[key] for key in kept}

    flaws = (*(Flaw((), fault) for fault in experiment.faults()), *evidence.flaws)
    return replace(
        evidence, cells=moved(evidence.cells), items=moved(evidence.items), facts=moved(evidence.facts), flaws=flaws
    )


def decide_experiment(
    gate: Gate, evidence: Evidence, experiment: Experiment, *, refused: Mapping[str, str] | None = None
) -> Verdict:
    """Judge one treatment. The arguments are those of `decide`, and the two parts of a `Comparison`."""
    small = {
        role: f"the arm {arm} has too few {experiment.unit}s, and at least {MIN_USERS} users are needed"
        for role, arm in ((CANDIDATE, experiment.treatment), (CONTROL, experiment.control))
        if experiment.sizes[arm] < MIN_USERS
    }
    verdict = decide(experiment.judged_by(gate), evidence, refused={**(refused or {}), **small})
    results = (_at_equal_size(rule, one, experiment) for rule, one in zip(gate.rules, verdict.results, strict=True))
    warnings = [f"The arms cannot be compared: {fault}." for fault in experiment.faults()]
    return replace(verdict, results=tuple(results), warnings=(*warnings, *verdict.warnings)).with_outcome()


def _at_equal_size(rule: Rule, result: RuleResult, experiment: Experiment) -> RuleResult:
    """Coverage and its like change with the number of users."""
    ratio = experiment.split[experiment.treatment] / experiment.split[experiment.control]
    metric = metric_named(rule.metric)
    if rule.against != CONTROL or not (metric.is_exact or isinstance(metric, Coverage)) or abs(np.log(ratio)) <= ALIKE:
        return result
    reason = (
        f"{lead(rule)}{rule.metric} {CANNOT_PASS} it changes with the number of users, and the arms differ in size. "
        "Compare arms of equal size, or give the rule a min or a max."
    )
    return replace(result, outcome=Outcome.INCONCLUSIVE, reason=reason, decisive=None, checks=())
