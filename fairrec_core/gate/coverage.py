"""Which segments a rule judges, and which of them it may name."""

from fairrec_core.data.segments import is_unknown
from fairrec_core.evidence import CANDIDATE, Evidence
from fairrec_core.evidence.collect import COLD_SHARE, SHARE, USERS
from fairrec_core.evidence.readings import segments_of
from fairrec_core.evidence.store import Cell, Key
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.rules import Gate, Rule
from fairrec_core.metrics import ItemMetric, Metric


def cells_of(evidence: Evidence, model: str, metric: Metric, attribute: str | None) -> dict[str | None, Cell]:
    """Each segment's sums, over all levels. A metric that a model only states has none."""
    segments = segments_of(evidence, model, metric, attribute) if metric.statistics else []
    return {segment: evidence.cells[Key(model, metric.statistics[0], attribute, segment)][None] for segment in segments}


def evidence_shares(cells: dict[str | None, Cell], metric: Metric) -> dict[str | None, float]:
    """Each segment's share of the rows or, for a share of the slots, of the slots."""
    weights = {
        name: float((cell.raw_total if metric.is_share else cell.raw_count).sum()) for name, cell in cells.items()
    }
    total = sum(weights.values())
    return {name: weight / total if total else 0.0 for name, weight in weights.items()}


def coverage(rule: Rule, gate: Gate, metric: Metric, evidence: Evidence) -> tuple[list[str | None], tuple[str, ...]]:
    """The segments that the rule covers, and those that are too small."""
    attribute = rule.slicing.name
    if attribute is None:
        return [None], ()
    statistic = COLD_SHARE if isinstance(metric, ItemMetric) and metric.of_cold_items else SHARE
    least = gate.min_share if rule.min_share is None else rule.min_share
    cells = cells_of(evidence, CANDIDATE, metric, attribute)
    measured = {segment for segment, cell in cells.items() if cell.users.sum() >= MIN_USERS}
    held = evidence_shares(cells, metric)
    # A tiny segment must not come under a floor on the slots by gaining some.
    least_held = max(least, rule.min or 0) if metric.is_share else least

    def is_large(segment: str | None) -> bool:
        by_evidence = segment in measured and held[segment] >= least_held
        return by_evidence or evidence.facts[Key(None, statistic, attribute, segment)] >= least

    # What lacks the attribute is no group: it is owed no slots, and no users to be measured on.
    is_owed_slots = metric.is_share and set(rule.bounds) != {"max"}
    known = [
        segment
        for segment in evidence.segments(None, statistic, attribute)
        if not is_unknown(segment) or (segment in measured and not is_owed_slots)
    ]
    covered = list(dict.fromkeys([*filter(is_large, known), *rule.segments]))
    return covered, tuple(str(segment) for segment in known if segment not in covered)


def may_name(rule: Rule, metric: Metric, evidence: Evidence, segment: str | None) -> bool:
    """The label of a few users can be an address or a name, so it is shown only if the rule itself states it."""
    if not rule.slicing.user or segment in rule.segments:
        return True
    attribute = rule.slicing.name
    cell = evidence.cells.get(Key(CANDIDATE, metric.statistics[0], attribute, segment))
    measured = cell[None].users.sum() if cell else 0
    return max(measured, evidence.facts.get(Key(None, USERS, attribute, segment), 0)) >= MIN_USERS
