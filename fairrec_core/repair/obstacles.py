"""Why no policy meets a rule, and how near one gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fairrec_core.data.segments import is_unknown
from fairrec_core.gate import Check, Rule, RuleResult
from fairrec_core.gate.explain import number, percent
from fairrec_core.labels import CROSS
from fairrec_core.metrics import metric_named
from fairrec_core.metrics.shares import ShareMetric
from fairrec_core.repair.aims import Place, Solution, worst_check
from fairrec_core.repair.levers import Kind, kinds_for
from fairrec_core.repair.trials import Trials

SCARCE = 0.8  # a group's share of the candidates, over its share of the clicks or else of the catalogue


@dataclass(frozen=True)
class Obstacle:
    """What keeps a rule from being repaired.

    Args:
        rule: The rule's label.
        cause: `conflict` with other rules, a group that `retrieval` leaves out, a gap between `users`, a fault of the
            `model` that no order mends, or a bound that is `out_of_reach` by itself.
        sentence: All of it in words.
        nearest: The best value that was found on the tuning users.
        conflicts_with: The labels of the rules that it cannot be met together with.
        attribute: For `retrieval`, what the items are sliced by.
        segment: For `retrieval`, the group that is missing.
        shares: For `retrieval`, that group's share at each stage.
    """

    rule: str
    cause: Literal["conflict", "retrieval", "users", "model", "out_of_reach"]
    sentence: str
    nearest: float | None = None
    conflicts_with: tuple[str, ...] = ()
    attribute: str | None = None
    segment: str | None = None
    shares: Mapping[str, float] = field(default_factory=dict)


def beyond_policies(rule: Rule, result: RuleResult) -> Obstacle:
    """For a rule that the model breaks, and that no lever is meant for."""
    is_missed_by_all = all(check.slack < 0 and not check.other_segment for check in result.checks)
    if rule.slicing.user and not is_missed_by_all:
        sentence = (
            f"This is a gap between groups of users ({', '.join(f'user.{name}' for name in rule.slicing.user)}), and "
            "such gaps mostly have no repair after the model. A policy could narrow it only by serving the "
            "better-served group worse, so none is sought. Give the model more to learn from about the other group."
        )
        return Obstacle(rule.label, "users", sentence)
    what = "cannot change the order within a group" if rule.slicing.item else f"does not improve {rule.metric}"
    return Obstacle(rule.label, "model", f"A policy {what}. That takes a better model.")


def in_conflict(rules: Sequence[Rule], index: int, others: Sequence[int], held: Solution, alone: Solution) -> Obstacle:
    """`held` keeps the `others` and comes near the rule at `index`. `alone` meets that rule and no other."""
    labels = tuple(rules[other].label for other in others)
    nearest = _value(rules, index, held)
    sentence = f"It conflicts with {' and with '.join(f'“{label}”' for label in labels)}."
    if nearest is not None:
        sentence += f" With {'those' if len(others) > 1 else 'that'} kept, a policy reaches {_shown(held, index)}."
    broken = [other for other in others if _value(rules, other, alone) is not None]
    if broken:
        prices = " and ".join(f"{rules[other].metric} to {_shown(alone, other)}" for other in broken)
        sentence += f" Meeting it would take the rule on {prices}."
    return Obstacle(rules[index].label, "conflict", f"{sentence} Loosen one of these bounds.", nearest, labels)


def out_of_reach(rules: Sequence[Rule], index: int, alone: Solution) -> Obstacle:
    """For a rule that is not met even by itself."""
    rule = rules[index]
    nearest = _value(rules, index, alone)
    near = ""
    if nearest is not None:
        near = f" The nearest that a policy comes is {_shown(alone, index)}{_price(alone)}."
    check = worst_check(alone.verdict.results[index])
    if check and (group := _missing_group(rule, index, check, alone.trials)):
        label, members = group
        shares = _stages(members, alone.trials)
        attribute = CROSS.join(f"item.{name}" for name in rule.slicing.item) or "item.cold"
        whom = f"items with {attribute} = {label}" if rule.slicing.item else "new items"
        stages = ", ".join(f"{percent(share)} of the {stage}" for stage, share in shares.items())
        sentence = (
            f"The fault is in retrieval: {whom} are {stages}. The rule is not met even with all of them first.{near} "
            "Retrieve more of them, or give more candidates for each user."
        )
        return Obstacle(rule.label, "retrieval", sentence, nearest, attribute=attribute, segment=label, shares=shares)
    sentence = f"No policy meets this rule, even by itself.{near} Give more candidates for each user, or loosen it."
    return Obstacle(rule.label, "out_of_reach", sentence, nearest)


def _value(rules: Sequence[Rule], index: int, solution: Solution) -> float | None:
    """That of a group of users may be one that a decision withholds."""
    check = worst_check(solution.verdict.results[index])
    return check.value if check and not rules[index].slicing.user else None


def _shown(solution: Solution, index: int) -> str:
    check = worst_check(solution.verdict.results[index])
    assert check is not None and check.value is not None
    value = percent(check.value) if check.relative else number(check.value)
    return {"max_drop": "a drop of ", "max_gap": "a gap of ", "min_ratio": "a ratio of "}.get(check.kind, "") + value


def _price(solution: Solution) -> str:
    trials = solution.trials
    before, after = (trials.data.accuracy(trials.output(share * solution.setting)) for share in (0, 1))
    if not before or after is None or after >= before:
        return ""
    return f", for {percent(1 - after / before)} of {trials.data.accuracy_metric}"


def _missing_group(rule: Rule, index: int, check: Check, trials: Trials) -> tuple[str, np.ndarray] | None:
    """The group that is short, with a mask of its items, if it stays short with all its candidates ranked first."""
    items = trials.data.truth.items
    metric = metric_named(rule.measured)
    wants_more = check.kind != "max" and metric.better != "lower"
    if "pairs" in metric.needs:
        return None
    if not wants_more:  # too much goes to one group where another is not there to take it
        return _scarcest_group(rule, check, trials) if Kind.OFFSET in kinds_for(rule) else None
    if Kind.OFFSET in kinds_for(rule):
        groups = items.segments(*rule.slicing.item)
        short = check.other_segment if check.kind.startswith("max_gap") else check.segment
        label = CROSS.join(str(short).split(CROSS)[: len(rule.slicing.item)])
        if label not in groups.labels:
            return None
        members = groups.members[:, [groups.labels.index(label)]].toarray().ravel()
        if not isinstance(metric, ShareMetric) and _presence(members, trials) >= SCARCE:
            return None  # it is retrieved, and the model or the length of a list is what holds it back
    elif Kind.NEW_ITEMS in kinds_for(rule) and "new_items" in metric.needs:
        label = "true"
        members = ~items.warm
    else:
        return None
    first = trials.data.verdict(trials.reranking.output(members * trials.highest.max(initial=1) * trials.step))
    again = (one for one in first.results[index].checks if Place.of(index, one) == Place.of(index, check))
    is_short = any(one.slack < 0 for one in again) or not members[trials.reranking.batch.items].any()
    return (label, members) if is_short else None


def _scarcest_group(rule: Rule, check: Check, trials: Trials) -> tuple[str, np.ndarray] | None:
    """The one that retrieval leaves out most, unless it is too small to take the slots that are over the bound."""
    groups = trials.data.truth.items.segments(*rule.slicing.item)
    columns = groups.members.tocsc()
    known = (
        (str(label), columns[:, [code]].toarray().ravel())
        for code, label in enumerate(groups.labels)
        if not is_unknown(label)
    )
    scarcest = min(known, key=lambda group: _presence(group[1], trials), default=None)
    if not scarcest or _presence(scarcest[1], trials) >= SCARCE:
        return None
    is_too_small = (
        rule.metric.startswith("exposure_share") and max(_stages(scarcest[1], trials).values()) < -check.slack
    )
    return None if is_too_small else scarcest


def _presence(members: np.ndarray, trials: Trials) -> float:
    shares = _stages(members, trials)
    due = shares.get("clicks", shares.get("catalogue"))
    return shares.get("candidates", 0) / due if due else np.inf


def _stages(members: np.ndarray, trials: Trials) -> dict[str, float]:
    truth = trials.data.truth
    candidates = trials.reranking.batch.items
    listed = candidates[:, : trials.data.spec.k]
    stages = {
        "catalogue": np.flatnonzero(~truth.items.outside),
        "clicks": np.zeros(0, int) if truth.clicks is None else truth.clicks.indices,
        "candidates": candidates[candidates >= 0],
        "lists": listed[listed >= 0],
    }
    return {stage: float(members[items].mean()) for stage, items in stages.items() if items.size}
