"""Breaches of a bound that the judged mean hides: at one engagement level, or among the heaviest users."""

import math
from collections.abc import Sequence

from fairrec_core.evidence import CANDIDATE, Evidence
from fairrec_core.evidence.readings import levels_of
from fairrec_core.evidence.sums import USER_CAP
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.checks import run_checks
from fairrec_core.gate.coverage import cells_of
from fairrec_core.gate.explain import place
from fairrec_core.gate.outcomes import Check, Outcome
from fairrec_core.gate.references import read_for
from fairrec_core.gate.rules import Rule
from fairrec_core.metrics import ItemMetric, Metric


def hidden_breach(
    rule: Rule,
    metric: Metric,
    evidence: Evidence,
    models: Sequence[str],
    covered: Sequence[str | None],
    confidence: float,
) -> str | None:
    """Why a rule whose checks all pass must not, if so. It gives no figure, as that one may be withheld."""
    attribute = rule.slicing.name
    levels = levels_of(evidence, CANDIDATE, metric, attribute)

    def clear_fail(among: Sequence[int | None], capped: bool) -> Check | None:
        cells = [(segment, level) for segment in covered for level in among]
        readings = [{cell: read_for(rule, evidence, model, *cell, capped=capped) for cell in cells} for model in models]
        solid = [
            cell
            for cell in cells
            if all(own[cell].users >= MIN_USERS and math.isfinite(own[cell].estimate.value) for own in readings)
        ]
        own, reference = ({cell: one[cell] for cell in solid} for one in (readings[0], readings[-1]))
        checks = run_checks(rule.model_copy(update={"evidence": "interval"}), own, reference, confidence)
        return next((check for check in checks if check.outcome == Outcome.FAIL), None)

    # An overall floor is about the average: every model is less accurate where engagement is low.
    compares = bool(attribute or rule.against)
    if compares and len(levels) > 1 and not rule.per_level and (check := clear_fail(levels, capped=True)):
        return (
            f"it clearly breaks the bound{place(rule, check.segment, check.level)}, and the average over the levels "
            "hides that. To see the figures, set per_level"
        )
    sums = (cell for model in models for cell in cells_of(evidence, model, metric, attribute).values())
    is_capped = not isinstance(metric, ItemMetric) and any(cell.count.sum() < cell.raw_count.sum() for cell in sums)
    if is_capped and (check := clear_fail((rule.per_level and levels) or [None], capped=False)):
        return (
            f"its plain value, `raw`, clearly breaks the bound{place(rule, check.segment, check.level)}, and counting "
            f"at most {USER_CAP} rows of a user hides that. Look at the heaviest users, or drop them if they are bots"
        )
    return None
