"""The verdict. Missing or broken evidence is inconclusive, and never a pass."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fairrec_core.data import Slicing
from fairrec_core.data.segments import is_unknown
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, Evidence, read
from fairrec_core.evidence.collect import COLD_SHARE, SHARE, USERS
from fairrec_core.evidence.readings import levels_of, segments_of
from fairrec_core.evidence.store import Cell, Key
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.checks import Readings, run_checks
from fairrec_core.gate.explain import MODEL_NAMES, counted, explain, explain_coverage, place
from fairrec_core.gate.outcomes import Check, Outcome, RuleResult, Verdict, overall_outcome
from fairrec_core.gate.randomization import ALARM, sample_ratio_p
from fairrec_core.gate.rules import Gate, Rule
from fairrec_core.metrics import ItemMetric, Metric, metric_named
from fairrec_core.metrics.privacy import Fact

NEEDS = {
    "pairs": "randomized pairs",
    "lists": "recommendation lists",
    "truth": "held-out clicks",
    "history": "user histories",
    "categories": "item categories",
    "cold_lists": "a ranking of new items",
    "cold_truth": "clicks on new items",
    "new_items": "new items",
    "predictions": "predicted ratings",
}


def decide(
    gate: Gate,
    evidence: Evidence,
    *,
    refused: Mapping[str, str] | None = None,
    observational: bool = False,
    attempt: int | None = None,
) -> Verdict:
    """Judge the candidate.

    Args:
        gate: The rules and their settings.
        evidence: The sums of the candidate and of its reference models.
        refused: For each model that must not be compared with, the reason why.
        observational: Whether the pairs come from ordinary traffic. Every result that rests on them then says so.
        attempt: Its number since the last promotion, which sets the level of a pass. None gives it the whole error
            rate.

    >>> decide(Gate(rules=[{"metric": "ndcg@10", "min": 0.1}]), Evidence()).exit_code
    4
    """
    results = [_judge(rule, gate, evidence, refused or {}, attempt) for rule in gate.rules]
    if observational:
        label = " The pairs are observational, so what users were shown biases them."
        results = [replace(r, reason=r.reason + label) if _uses_pairs(r.metric) else r for r in results]
    return Verdict(overall_outcome(results), tuple(results), gate.mode == "enforce", warnings_on(gate))


def _uses_pairs(metric: str) -> bool:
    return "pairs" in metric_named(metric).needs


def warnings_on(gate: Gate) -> tuple[str, ...]:
    blocking = [rule for rule in gate.rules if rule.severity == "block"]
    warnings = []
    if blocking and not any(rule.guards_accuracy for rule in blocking):
        warnings.append("No blocking rule guards accuracy, and a coin flip is fair by almost every metric.")
    if any(rule.evidence == "point" for rule in blocking):
        warnings.append("A rule is judged on its value alone, so this verdict carries no promise of an error rate.")
    return tuple(warnings)


def _judge(rule: Rule, gate: Gate, evidence: Evidence, refused: Mapping[str, str], attempt: int | None) -> RuleResult:
    metric = metric_named(rule.metric)
    attribute = rule.slicing.name
    covered, left_out = _coverage(rule, gate, metric, evidence)
    not_covered = tuple(segment for segment in left_out if _may_name(rule, metric, evidence, segment))
    against: str | None = rule.against
    if against == CHAMPION and CHAMPION not in evidence.models and CHAMPION not in refused:
        against = BASELINE

    def result(reason: str, checks: Sequence[Check] = (), decisive: Check | None = None) -> RuleResult:
        outcome = decisive.outcome if decisive else Outcome.INCONCLUSIVE
        reason += explain_coverage(rule, not_covered, len(left_out) - len(not_covered))
        head = (rule.label, rule.metric, attribute, outcome, rule.severity == "block", reason)
        return RuleResult(*head, decisive, tuple(checks), against, not_covered)

    models = [CANDIDATE, against] if against else [CANDIDATE]
    for model in models:
        if problem := refused.get(model) or _broken_evidence(rule, gate, metric, evidence, model):
            return result(f"{rule.metric} cannot be judged: {problem}.")
    if len(covered) < (2 if rule.compares_segments else 1):
        found = f"only {covered[0]}" if covered else "none"
        if covered and rule.slicing.user:
            found = f"{covered[0] if _may_name(rule, metric, evidence, covered[0]) else 'one'} alone"
        return result(f"{rule.metric} needs more segments of {attribute}; the rule covers {found}.")

    levels: Sequence[int | None] = levels_of(evidence, CANDIDATE, metric, attribute) if rule.per_level else []
    cells = [(segment, level) for segment in covered for level in levels or [None]]
    readings = [{cell: read(evidence, model, metric, attribute, *cell) for cell in cells} for model in models]
    thin = {cell: why for cell in cells for own in readings if (why := _too_thin(rule, metric, evidence, own, cell))}
    solid = [{cell: reading for cell, reading in own.items() if cell not in thin} for own in readings]
    checks = run_checks(rule, solid[0], solid[-1], gate.confidence, attempt)

    # A segment that cannot be judged does not excuse one that clearly fails.
    if thin and not any(check.outcome == Outcome.FAIL for check in checks):
        more = f", and evidence is lacking for {counted(len(thin) - 1, 'more segment')}" if len(thin) > 1 else ""
        return result(f"{next(iter(thin.values()))}{more}.", checks)
    outcome = Outcome.worst(check.outcome for check in checks)
    decisive = min((check for check in checks if check.outcome == outcome), key=lambda check: check.slack)
    return result(explain(rule, decisive, against, len(checks)), checks, decisive)


def _coverage(rule: Rule, gate: Gate, metric: Metric, evidence: Evidence) -> tuple[list[str | None], tuple[str, ...]]:
    """The segments that the rule covers, and those that it leaves out."""
    attribute = rule.slicing.name
    if attribute is None:
        return [None], ()
    statistic = COLD_SHARE if isinstance(metric, ItemMetric) and metric.of_cold_items else SHARE
    least = gate.min_share if rule.min_share is None else rule.min_share
    known = evidence.segments(None, statistic, attribute)
    large = [segment for segment in known if evidence.facts[Key(None, statistic, attribute, segment)] >= least]
    covered = list(dict.fromkeys([*large, *rule.segments]))
    return covered, tuple(str(segment) for segment in known if segment not in covered)


def _may_name(rule: Rule, metric: Metric, evidence: Evidence, segment: str | None) -> bool:
    """The label of a few users can be an address or a name, so it is shown only if the rule itself states it."""
    if not rule.slicing.user or segment in rule.segments:
        return True
    attribute = rule.slicing.name
    cell = evidence.cells.get(Key(CANDIDATE, metric.statistics[0], attribute, segment))
    measured = cell[None].users.sum() if cell else 0
    return max(measured, evidence.facts.get(Key(None, USERS, attribute, segment), 0)) >= MIN_USERS


def _broken_evidence(rule: Rule, gate: Gate, metric: Metric, evidence: Evidence, model: str) -> str | None:
    attribute = rule.slicing.name
    if not segments_of(evidence, model, metric, attribute):
        needs = " and ".join(NEEDS.get(need, need) for need in metric.needs) or "a model that states it"
        whose = f" for {MODEL_NAMES[model]}" if model in MODEL_NAMES else ""
        return f"there is no evidence{whose}, as it needs {needs}"
    if isinstance(metric, Fact):
        return None
    rows_are_held_out = metric.is_accuracy or not {"pairs", "cold_truth"}.isdisjoint(metric.needs)
    cells = _cells(evidence, model, metric, attribute)
    if rows_are_held_out and _row_counts(cells) != _row_counts(_cells(evidence, CANDIDATE, metric, attribute)):
        return f"the candidate and {MODEL_NAMES[model]} were not measured on the same held-out data"
    allowed = gate.max_unknown if rule.max_unknown is None else rule.max_unknown
    weights = {segment: (c.raw_total if metric.is_share else c.raw_count).sum() for segment, c in cells.items()}
    unknown = sum(weight for segment, weight in weights.items() if is_unknown(segment))
    if unknown > allowed * sum(weights.values()):
        share = unknown / sum(weights.values())
        return f"{attribute} is missing for {share:.0%} of the evidence, above max_unknown ({allowed:.0%})"
    left_out, used = (sum(getattr(c, name).sum() for c in cells.values()) for name in ("left_out", "raw_count"))
    if left_out > allowed * (left_out + used):
        share = left_out / (left_out + used)
        return f"it had to leave out {share:.0%} of the evidence, above max_unknown ({allowed:.0%})"
    if _uses_pairs(rule.metric):
        by_item = Slicing(rule.slicing.item).name
        p = sample_ratio_p(evidence, by_item)
        if p is not None and p < ALARM:
            return f"the randomization is broken, as an item's slot depends on {by_item} (sample-ratio p = {p:.1g})"
    return None


def _cells(evidence: Evidence, model: str, metric: Metric, attribute: str | None) -> dict[str | None, Cell]:
    segments = segments_of(evidence, model, metric, attribute)
    return {segment: evidence.cells[Key(model, metric.statistics[0], attribute, segment)][None] for segment in segments}


def _row_counts(cells: Mapping[str | None, Cell]) -> dict[str | None, list[float]]:
    """Where a metric's rows come from the held-out data alone, every model must have as many."""
    return {segment: cell.raw_count.tolist() for segment, cell in cells.items()}


def _too_thin(
    rule: Rule, metric: Metric, evidence: Evidence, readings: Readings, cell: tuple[str | None, int | None]
) -> str | None:
    reading = readings[cell]
    where = place(rule, *cell)
    if not isinstance(metric, Fact) and reading.users < MIN_USERS:
        found = f"only {counted(reading.users, 'user')}" if reading.users else "no evidence"
        if rule.slicing.user:
            found = "too few users" if reading.users else "no user"
        if not _may_name(rule, metric, evidence, cell[0]):
            where = f" in a segment of {rule.slicing.name}"
        return f"{rule.metric} has {found}{where}, and at least {MIN_USERS} users are needed"
    if not math.isfinite(reading.estimate.value):
        why = ", as an engagement level has no pairs" if _uses_pairs(rule.metric) else ""
        return f"{rule.metric} is undefined{where}{why}"
    return None
