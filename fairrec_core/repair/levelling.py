"""A repair for other rules can cost everyone accuracy, and so narrow a gap between users. That must give no pass."""

from dataclasses import replace

from fairrec_core.evidence import CANDIDATE, Evidence, read
from fairrec_core.gate import Gate, Outcome, Rule, RuleResult, Verdict
from fairrec_core.gate.explain import groups_of, lead
from fairrec_core.metrics import metric_named

NEXT_STEP = (
    "Give the model more to learn from about the group that is worse off, or loosen the rule that costs accuracy."
)


def without_levelling_down(
    gate: Gate, verdict: Verdict, before: Verdict, evidence: Evidence, unrepaired: str
) -> Verdict:
    """The verdict, in which such a pass is inconclusive.

    Args:
        gate: The rules.
        verdict: On the repaired model.
        before: On the model as it was, for the same users.
        evidence: The sums of both.
        unrepaired: The role of the model as it was.
    """
    results = []
    for rule, result, earlier in zip(gate.rules, verdict.results, before.results, strict=True):
        is_new_pass = result.outcome == Outcome.PASS and earlier.outcome != Outcome.PASS
        is_levelled = is_new_pass and _levels_down(rule, earlier, evidence, unrepaired)
        results.append(_barred(rule, result) if is_levelled else result)
    return replace(verdict, results=tuple(results)).with_outcome()


def _levels_down(rule: Rule, earlier: RuleResult, evidence: Evidence, unrepaired: str) -> bool:
    """Whether, of the two groups that were in the way, the better-served lost more than the other gained."""
    metric = metric_named(rule.measured)
    check = earlier.decisive
    if rule.slicing.item or not rule.compares_segments or metric.better is None or check is None:
        return False
    sign = 1 if metric.better == "higher" else -1

    def merit(role: str, segment: str | None) -> float:
        return sign * read(evidence, role, metric, rule.slicing.name, segment).estimate.value

    worse, better = sorted((check.segment, check.other_segment), key=lambda segment: merit(unrepaired, segment))
    gain = merit(CANDIDATE, worse) - merit(unrepaired, worse)
    loss = merit(unrepaired, better) - merit(CANDIDATE, better)
    return loss > max(gain, 0)


def _barred(rule: Rule, result: RuleResult) -> RuleResult:
    reason = (
        f"{lead(rule)}The gap in {rule.metric} across {groups_of(rule.slicing)} is within its bound only because the "
        "repair serves the better-served group worse, and that does not count as a pass."
    )
    return replace(result, outcome=Outcome.INCONCLUSIVE, reason=reason, decisive=None, next_step=NEXT_STEP)
