"""What to do about a rule that does not pass.

A step is a few sentences on one line. If there is something to paste, that follows on the next.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.checks import TOO_CLOSE
from fairrec_core.gate.doubts import is_doubted
from fairrec_core.gate.explain import counted, lead, rough
from fairrec_core.gate.outcomes import Check, Outcome, RuleResult, Verdict
from fairrec_core.gate.rules import Gate, Rule
from fairrec_core.metrics import metric_named

Subject = Literal["model", "champion", "traffic", "experiment"]  # what was judged
TOO_FEW = f"at least {MIN_USERS} users are needed"
# The remedy of a check of the evidence is its second sentence. The gate's own remarks may follow it.
REMEDY_OF_A_DOUBT = re.compile(
    r"\. (?!Too few|Too small|This rests|The pairs|The exact|Also,)([A-Z].*?\.)(?: [A-Z]|\Z)"
)
AT_EQUAL_ACTIVITY = ("ndcg@", "precision@", "recall@")  # the metrics that have such a form
IN_PRODUCTION = {
    "champion": (
        "If it was promoted lately, go back with `fairrec rollback`. If not, `fairrec history` shows why no night has "
        "replaced it."
    ),
    "traffic": (
        "Find what changed on the day that this began, and roll it back. If the rule passes offline, the fault is in "
        "serving, such as a filter, a cache or a business rule."
    ),
    "experiment": "Do not launch this treatment as it is. Repair what it serves, and test that in a new experiment.",
}


@dataclass(frozen=True)
class Circumstances:
    """What only the caller knows of the ways forward.

    Args:
        remedy: The step for a rule that the model breaks, or None if no remedy fits that rule.
        more_data: How to get so many times the users for a rule, or None.
        missing: How to get the evidence that a rule has none of, given the role that lacks it.
        days: How many days the evidence spans, if more days bring more users.
        repaired: Whether the model was judged with the best repair that could be found.
        dead_ends: By a rule's label, why it cannot be repaired.
    """

    remedy: Callable[[Rule], str | None] = lambda rule: None
    more_data: Callable[[Rule, float], str | None] = lambda rule, growth: None
    missing: Callable[[Rule, str | None], str | None] = lambda rule, role: None
    days: int | None = None
    repaired: bool = False
    dead_ends: Mapping[str, str] = field(default_factory=dict)


def with_next_steps(verdict: Verdict, gate: Gate, subject: Subject, circumstances: Circumstances) -> Verdict:
    """Give it the published verdict, or a step could tell a figure that is withheld."""
    results = tuple(
        result
        if result.outcome == Outcome.PASS
        else replace(result, next_step=_next_step(rule, result, subject, circumstances))
        for rule, result in zip(gate.rules, verdict.results, strict=True)
    )
    return replace(verdict, results=results)


def steps_of(verdict: Verdict) -> list[str]:
    """Those of the blocking rules, each once."""
    return list(dict.fromkeys(one.next_step for one in verdict.all_results if one.blocking and one.next_step))


def waits_for_data(verdict: Verdict) -> bool:
    """Whether all that stands in the way is too few users: nothing is broken, and no value lies outside its bound."""
    in_the_way = [one for one in verdict.all_results if one.blocking and one.outcome != Outcome.PASS]
    return bool(in_the_way) and all(map(_only_lacks_users, in_the_way))


def _only_lacks_users(result: RuleResult) -> bool:
    if result.outcome != Outcome.INCONCLUSIVE or _has_doubt(result):
        return False
    if result.decisive is None:
        is_inside = all(check.slack >= 0 for check in result.checks)
        return is_inside and TOO_FEW in result.reason and not _has_no_user(result)
    return result.decisive.slack >= 0


def _has_no_user(result: RuleResult) -> bool:
    return f"{result.metric} has no " in result.reason


def _has_doubt(result: RuleResult) -> bool:
    return is_doubted(result) or ". Also, " in result.reason


def more_days(days: int, growth: float) -> int:
    """At least so many, as some of a later day's users were there before.

    >>> more_days(7, 2.5), more_days(1, 1.01)
    (11, 1)
    """
    return max(1, math.ceil(days * (growth - 1)))


def _next_step(rule: Rule, result: RuleResult, subject: Subject, circumstances: Circumstances) -> str:
    result = replace(result, reason=result.reason.removeprefix(lead(rule)))  # "J. Smith" ends no sentence
    check = result.decisive
    if check is None:
        return circumstances.dead_ends.get(rule.label) or _for_broken_evidence(rule, result, circumstances)
    first = f"{_for_a_doubt(result)} If this stays as it is: " if _has_doubt(result) else ""
    if result.outcome == Outcome.FAIL or rule.label in circumstances.dead_ends:
        return first + _for_a_breach(rule, subject, circumstances)
    if check.value is None and check.compared:
        other = "max_drop as a number" if check.relative else "max_gap, or a `min` for each group"
        return f"{first}The value that it divides by may be 0. Judge it on more users, or give {other}."
    if check.value is None:
        return f"{first}Judge it on more users. To see how many, merge the rare labels of {result.attribute}."
    if check.slack >= 0:
        return first + _for_too_few_users(rule, check, circumstances)
    how_many = f"about {counted(rough(check.more_users), 'more user')}" if check.more_users else "more users"
    warning = f"The value is outside its bound, so {how_many} would more likely make this a fail than a pass."
    return f"{first}{warning} {_for_a_breach(rule, subject, circumstances)}"


def _for_a_breach(rule: Rule, subject: Subject, circumstances: Circumstances) -> str:
    if dead_end := circumstances.dead_ends.get(rule.label):
        return dead_end
    if subject in IN_PRODUCTION:
        return IN_PRODUCTION[subject]
    if remedy := circumstances.remedy(rule):
        return remedy
    if rule.slicing.user and not rule.slicing.item and not {"min", "max", "max_drop"} & set(rule.bounds):
        return _for_a_gap_of_users(rule)
    if rule.metric == "epsilon":
        return "Train with more noise or for fewer rounds, as `model.privacy` sets them."
    if circumstances.repaired:
        return (
            "The best repair that was found does not meet this rule on other users. Give it more users and more "
            "candidates for each, or change the model or the bound."
        )
    if metric_named(rule.metric).is_accuracy and not rule.slicing.item:
        whom = "the users of that group" if rule.by else "its users"
        return (
            f"No repair after the model makes it more accurate. Look at what it has learned about {whom}: late or "
            "missing logs, a changed feature, or a remedy that is too strong. Then train it again."
        )
    return f"No remedy acts on {rule.metric} in this form. Change the model, or the rule if it is not what you mean."


def _for_a_gap_of_users(rule: Rule) -> str:
    sentences = [
        "Gaps between groups of users mostly have no repair after the model, and making the better-served group worse "
        "helps nobody.",
        "Give the model more to learn from about the other group.",
    ]
    if rule.metric.startswith(AT_EQUAL_ACTIVITY):
        sentences.append(f"equal_activity_{rule.metric} shows how much of the gap is left among equally active users.")
    if rule.max_gap_growth is None:
        sentences.append("To keep the gap from widening meanwhile, bound max_gap_growth.")
    return " ".join(sentences)


def _for_too_few_users(rule: Rule, check: Check, circumstances: Circumstances) -> str:
    if not check.users:  # withheld
        return f"Judge it on more users. To see how many, merge the rare labels of {rule.slicing.name}."
    if check.more_users is None:
        return (
            f"Even {TOO_CLOSE} times as many users would not settle it. Leave more room between the value and the "
            "bound, or give the rule `severity: warn`."
        )
    growth = 1 + check.more_users / check.users
    where = ""
    if rule.slicing.user:
        where = " in the smaller group" if rule.compares_segments else " in that group"
    step = f"Wait for data: about {counted(rough(check.more_users), 'more user')}{where} would settle it."
    if how := circumstances.more_data(rule, growth):
        return f"{step} {how}"
    if circumstances.days:
        return f"{step} At this rate that takes at least {counted(more_days(circumstances.days, growth), 'more day')}."
    return step


def _for_a_doubt(result: RuleResult) -> str:
    if "which is no segment of" in result.reason:
        return f"Spell the label in the rule as {result.attribute} has it."
    remedy = REMEDY_OF_A_DOUBT.search(result.reason, max(result.reason.rfind(". Also, ") + 1, 0))
    return f"Fix the evidence first. {remedy[1] if remedy else 'The reason says what is wrong with it.'}"


def _for_broken_evidence(rule: Rule, result: RuleResult, circumstances: Circumstances) -> str:
    if _has_doubt(result):
        return _for_a_doubt(result)
    attribute = rule.slicing.name
    if "there is no evidence" in result.reason or "was not given" in result.reason:
        is_reference = "no evidence for the" in result.reason or "was not given" in result.reason
        how = circumstances.missing(rule, result.against if is_reference else None)
        return how or f"Give it the data that {rule.metric} needs, or drop the rule."
    if TOO_FEW in result.reason and _has_no_user(result):
        gone = " If the group no longer exists, leave it out with `exclude`." if attribute else ""
        return f"Find out why there is nothing to measure there: rows may be missing, or their ids may not join.{gone}"
    smaller = f", merge the small groups of {attribute}, or leave them out with `exclude`" if attribute else ""
    causes = {
        "is missing for": f"Fill in {attribute}, with ids that are spelled alike in all inputs, or raise max_unknown.",
        "had to leave out": f"Give every user all that {rule.metric} needs, such as a list, or raise max_unknown.",
        "same held-out data": "Measure both models on the same users and the same held-out rows.",
        "randomization is broken": "Mend the shuffle, so that every item is as likely in each slot, and log anew.",
        "needs more segments": f"Check that {attribute} has two values or more, and lower min_share if one is rare.",
        "max_gap_growth compares at most": f"Merge the small groups of {attribute}, or raise min_share.",
        "engagement level has no pairs": "Collect more pairs, or use fewer engagement levels.",
        TOO_FEW: f"Wait for data: it needs {MIN_USERS} users{' in each group' if attribute else ''}. "
        + (f"If they will not come{smaller}." if attribute else "If there should be more, check the ids."),
        "is owed nothing": "State that group's share under relative_to, or leave it out with `exclude`.",
        "is undefined": f"Look at why {rule.metric} has no value there{smaller}.",
    }
    if step := next((step for cause, step in causes.items() if cause in result.reason), None):
        return step
    if result.against:
        return (
            "Compare with a model that has not seen the held-out data: judge on later days, or write "
            "`against: baseline`."
        )
    return _for_a_doubt(result)
