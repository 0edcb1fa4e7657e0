"""Says, in words, which rule is in the way."""

from collections.abc import Sequence

from fairrec_core.gate.explain import number
from fairrec_core.remedies import Remedy
from fairrec_core.tuning.constraints import Setting, TrialResult


def describe(remedies: Sequence[Remedy], setting: Setting) -> str:
    parts = [f"{remedy.kind} {strength:g}" for remedy, strength in zip(remedies, setting, strict=True) if strength]
    return ", ".join(parts) or "no remedy"


def in_the_way(
    rule: int, chosen: TrialResult, tried: Sequence[TrialResult], remedies: Sequence[Remedy], has_remedy: bool
) -> str:
    """For a rule that the chosen setting does not pass on tuning data."""
    own = chosen.statuses[rule]
    head = f"On the tuning data, the rule `{own.rule.label}` is in the way"
    passing = [one for one in tried if one.statuses[rule].passes]
    inside = [one for one in tried if one.statuses[rule].inside and not own.inside]
    if passing or inside:
        other = min(passing or inside, key=lambda one: one.shortfall(range(len(one.statuses))))
        worse = [
            f"`{theirs.rule.label}`"
            for theirs, ours in zip(other.statuses, chosen.statuses, strict=True)
            if theirs.shortfall > ours.shortfall
        ]
        cost = " and ".join(worse) or "accuracy"
        return f"{head}. It is within its bound with {describe(remedies, other.setting)}, but at the cost of {cost}."
    if own.worst is not None and own.inside:
        return (
            f"The rule `{own.rule.label}` may be in the way. On the tuning data its value, {number(own.worst.value)}, "
            "is inside the bound, but that data is too thin to confirm it."
        )
    closest = min(tried, key=lambda one: one.statuses[rule].shortfall)
    check = closest.statuses[rule].worst
    if check is None:
        return f"{head}: {own.result.reason}"
    reached = f"{number(check.value)}, with {describe(remedies, closest.setting)}"
    advice = "" if has_remedy or own.rule.guards_accuracy else " No remedy with `strength: auto` acts on it."
    return f"{head}. No setting that was tried meets it; the closest gives {reached}.{advice}"
