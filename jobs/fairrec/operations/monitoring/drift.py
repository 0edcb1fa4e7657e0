"""Rules that nobody has to write: no group of items may lose the exposure that it was known to have.

A group that serving hides has no impressions and no clicks, so a rule on its click rate lacks evidence and cannot
fail. These rules can, as their bounds come from before.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairrec.config import Config
from fairrec.decision import Decision
from fairrec_core.data import Slicing
from fairrec_core.data.segments import is_unknown
from fairrec_core.evidence import CANDIDATE, RELEASE, Evidence, Measure, MetricRow
from fairrec_core.evidence.collect import SHARE
from fairrec_core.gate import Rule, decide
from fairrec_core.gate.outcomes import Outcome

VANISHED = 0.1  # of its share on an earlier day. Traffic moves from day to day, so only a collapse counts
MAX_UNKNOWN = 0.25  # above the gate's, as a hidden group's slots go to items without the attribute too


@dataclass(frozen=True)
class Reference:
    """Figures from before, and the part of a group's exposure in them that it must keep."""

    rows: Sequence[MetricRow]
    kept: float
    source: str

    @classmethod
    def of_gate(cls, decision: Decision, max_drift: float) -> "Reference":
        role = RELEASE if RELEASE in decision.models else CANDIDATE
        rows = [row for row in decision.metrics if row.model == role]
        return cls(rows, 1 - max_drift, f"the gate measured for the champion on {decision.day}")

    @classmethod
    def of_day(cls, decision: Decision, max_drift: float) -> "Reference":
        return cls(decision.metrics, min(VANISHED, 1 - max_drift), f"it had on {decision.day}")


def watched(config: Config) -> list[Measure]:
    """The exposure by each attribute of items that a rule is about."""
    slicings = dict.fromkeys(Slicing(rule.slicing.item) for rule in config.all_rules if rule.slicing.item)
    return [Measure(f"exposure_share@{config.evaluation.k}", by) for by in slicings]


def drift_rules(config: Config, references: Sequence[Reference], evidence: Evidence) -> Iterator[tuple[Rule, str]]:
    """Each with a note on its bounds, which come from the first of the `references` that has figures for it."""
    for measure in watched(config):
        about = [rule for rule in config.all_rules if rule.slicing.item == measure.by.item]
        listed = evidence.segments(None, SHARE, measure.by.name)  # a group that left the catalogue is owed nothing
        wanted = {one for one in listed if not (is_unknown(one) or all(rule.excludes(one) for rule in about))}
        for reference in references:
            floors = {
                str(row.segment): math.floor(reference.kept * row.low * 1e4) / 1e4
                for row in reference.rows
                if (row.metric, row.attribute) == (measure.metric, measure.by.name)
                and row.segment in wanted
                and row.low is not None
                and row.low >= max(config.gate.min_share, 0.001)
            }
            if floors:
                rule = _rule(config, measure, floors, about, evidence)
                note = (
                    f"For `{rule.name}`, a group must keep {reference.kept:.0%} of the share that {reference.source}."
                )
                yield rule, note
                break


def _rule(config: Config, measure: Measure, floors: dict[str, float], about: list[Rule], evidence: Evidence) -> Rule:
    """It only warns on a day that cannot settle it, as its bounds are not the team's."""
    rule = Rule(
        metric=measure.metric,
        by=tuple(measure.by.attributes),
        min=floors,
        name=f"no group of {measure.by.name} is hidden"[:200],
        owner=next((one.owner for one in about if one.owner), None),
        max_unknown=max(MAX_UNKNOWN, config.gate.max_unknown, *(one.max_unknown or 0 for one in about)),
    )
    outcome = decide(config.served_gate.model_copy(update={"rules": (rule,)}), evidence).outcome
    blocks = outcome != Outcome.INCONCLUSIVE and any(one.severity == "block" for one in about)
    return rule if blocks else rule.model_copy(update={"severity": "warn"})
