"""What stands beside a rule on the click rates of item groups, as those depend on where the groups were shown."""

from collections.abc import Iterator, Sequence

from fairrec_core.evidence import CANDIDATE, MetricRow
from fairrec_core.gate import Gate
from fairrec_core.gate.explain import number

GROUPS_NAMED = 8


def position_notes(gate: Gate, rows: Sequence[MetricRow]) -> Iterator[str]:
    """One for each such attribute, from the rows that may be shown. The largest groups come first."""
    ruled = (rule.slicing.name for rule in gate.rules if rule.metric == "click_rate" and rule.slicing.item)
    for attribute in dict.fromkeys(ruled):
        own = [row for row in rows if (row.model, row.attribute, row.level) == (CANDIDATE, attribute, None)]
        positions = sorted((row for row in own if row.metric == "mean_position"), key=lambda row: -row.n)
        equal = next((row.metric for row in own if row.metric.startswith("equal_position_click_rate")), None)
        at_equal = [row for row in own if row.metric == equal]
        if not positions:
            continue
        note = f"Click rates depend on position. By {attribute}, the mean position is: {_listed(positions)}."
        if rates := [row for one in positions for row in at_equal if row.segment == one.segment]:
            note += f" The click rate at equal position is: {_listed(rates)}."
        yield note


def _listed(rows: Sequence[MetricRow]) -> str:
    named = ", ".join(f"{row.segment} {number(row.value)}" for row in rows[:GROUPS_NAMED])
    return named + (f", and {len(rows) - GROUPS_NAMED:,} more" if len(rows) > GROUPS_NAMED else "")
