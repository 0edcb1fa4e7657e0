"""Reads what a rule bounds. An exposure ratio is divided by the reference that the rule names."""

import math
from collections import defaultdict
from dataclasses import replace

from fairrec_core.data import Slicing
from fairrec_core.evidence import CANDIDATE, Evidence, Reading, read
from fairrec_core.evidence.collect import ITEMS, SHARE
from fairrec_core.evidence.readings import UNDEFINED, defined
from fairrec_core.evidence.store import Key
from fairrec_core.gate.rules import Rule
from fairrec_core.labels import CROSS
from fairrec_core.metrics import metric_named
from fairrec_core.metrics.exposure_ratio import CLICK_SHARE
from fairrec_core.metrics.representation import Awrf, Ndkl


def read_for(
    rule: Rule, evidence: Evidence, model: str, segment: str | None, level: int | None = None, *, capped: bool = True
) -> Reading:
    """One segment's value, as `read` gives it, in the units of the rule's bound."""
    reading = read(evidence, model, metric_named(rule.measured), rule.slicing.name, segment, level, capped=capped)
    if rule.reference in (None, "clicks"):
        return reading
    share = reference_share(rule, evidence, model, segment)
    if not share > 0:
        return replace(reading, estimate=UNDEFINED, raw=math.nan)
    return replace(reading, estimate=reading.estimate.times(1 / share), raw=reading.raw / share)


def reference_share(rule: Rule, evidence: Evidence, model: str, segment: str | None) -> float:
    """The segment's share of the clicks, of the catalogue or as stated. NaN if it has none."""
    if rule.reference == "clicks":
        cell = evidence.cells.get(Key(model, CLICK_SHARE, rule.slicing.name, segment))
        return float(cell[None].total.sum() / cell[None].count.sum()) if cell else math.nan
    if isinstance(rule.reference, dict):
        return rule.reference.get(item_part(rule, segment), math.nan)
    return evidence.facts.get(Key(None, SHARE, Slicing(rule.slicing.item).name, item_part(rule, segment)), math.nan)


def shares_behind(rule: Rule, evidence: Evidence, model: str, segment: str | None) -> tuple[float | None, ...]:
    """Of an exposure ratio: the segment's share of the exposure, and that of the reference."""
    if rule.reference is None:
        return ()
    share = metric_named(metric_named(rule.metric).statistics[0])
    exposure = read(evidence, model, share, rule.slicing.name, segment).estimate.value
    return defined(exposure), defined(reference_share(rule, evidence, model, segment))


def reference_mix(rule: Rule, evidence: Evidence) -> dict[str, float]:
    """By `item_part`, the shares of the clicks or of the catalogue, if the rule holds the lists against these."""
    attribute = rule.slicing.name
    weights: dict[str, float] = defaultdict(float)
    if rule.reference == "clicks":
        for segment in evidence.segments(CANDIDATE, CLICK_SHARE, attribute):
            clicks = evidence.cells[Key(CANDIDATE, CLICK_SHARE, attribute, segment)][None]
            weights[item_part(rule, segment)] += float(clicks.raw_total.sum())
    elif rule.reference == "catalogue" or isinstance(metric_named(rule.metric), Awrf | Ndkl):
        for segment in evidence.segments(None, ITEMS, attribute):
            weights[item_part(rule, segment)] = evidence.facts[Key(None, ITEMS, attribute, segment)]
    total = sum(weights.values())
    return {part: weight / total for part, weight in weights.items() if weight}


def item_part(rule: Rule, segment: str | None) -> str:
    """A segment's label without those of the user attributes."""
    return str(segment).rsplit(CROSS, len(rule.slicing.user))[0]
