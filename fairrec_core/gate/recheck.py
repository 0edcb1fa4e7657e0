"""A verdict again from what its checks store, to test a record against itself."""

from dataclasses import replace

from fairrec_core.evidence.readings import defined
from fairrec_core.gate.checks import outcome_of, shared_confidence
from fairrec_core.gate.outcomes import Check, Outcome, RuleResult, Verdict, overall_outcome
from fairrec_core.gate.rules import Gate, Rule


def recheck(gate: Gate, verdict: Verdict) -> Verdict:
    """A check whose figures are withheld keeps its outcome."""
    results = tuple(_again(rule, result, gate) for rule, result in zip(gate.rules, verdict.results, strict=True))
    return replace(verdict, outcome=overall_outcome(results), results=results)


def _again(rule: Rule, result: RuleResult, gate: Gate) -> RuleResult:
    fail_confidence = shared_confidence(gate.confidence, len(result.checks))

    def again(check: Check) -> Check:
        if check.basis is None:
            return check
        low, high = check.basis.interval(gate.confidence)
        outcome = outcome_of(rule, check.kind, check.basis, gate.confidence, fail_confidence)
        check = replace(check, value=defined(check.basis.value), low=defined(low), high=defined(high))
        return replace(check, outcome=outcome, bound=rule.bounds[check.kind])

    checks = tuple(map(again, result.checks))
    outcomes = [check.outcome for check in checks]
    if result.decisive is None:  # some evidence was missing
        outcomes.append(Outcome.INCONCLUSIVE)
    result = replace(result, checks=checks, decisive=result.decisive and again(result.decisive))
    return replace(result, outcome=Outcome.worst(outcomes), blocking=rule.severity == "block")
