"""The page and the tables of a period's record."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from datetime import date
from itertools import pairwise
from typing import cast

from fairrec.report.charts import Chart
from fairrec.report.over_time import rule_charts
from fairrec.report.page import templates
from fairrec.report.period import Change, Judgement, Period
from fairrec.report.record import NUMBERS, ChangeRow, RuleRow, TrendRow
from fairrec.report.spreadsheet import render_table
from fairrec.warehouse.tables import INPUTS
from fairrec_core.gate.explain import counted

OF_RUN = ("judged", "day", "run_id", "planned_at", "state", "verdict", "model_id", "champion_id", "checksum", "damage")
OF_RULE = ("rule", "name", "owner", "blocking", "outcome", "segment", "other_segment", *NUMBERS, "reason")
JUDGED = {
    "candidate": "The nights' candidates",
    "served": "What was served",
    "champion": "The champion's own scores",
    "experiment": "Experiment",
}


def render_tables(period: Period) -> dict[str, str]:
    """The CSV files, by name."""
    runs = [*period.nights, *period.live]
    versions = [f"{table}_version" for table in INPUTS]
    decisions = [vars(one) | {f"{table}_version": n for table, n in one.versions.items()} for one in runs]
    figures = [vars(one) | dict(row) for one in runs for row in one.rules]
    return {
        "decisions.csv": render_table([*OF_RUN, *versions], decisions),
        "figures.csv": render_table([*OF_RUN[:3], *OF_RULE], figures),
        "changes.csv": render_table([column.name for column in fields(Change)], map(asdict, period.changes)),
    }


def render_page(period: Period, checksums: Mapping[str, str]) -> str:
    """`checksums` are those of the record's other files, so that a printed copy is tied to them."""
    finished = [one for one in period.nights if one.checksum or one.damage]
    served = [one for one in period.live if one.judged == "served" and one.verdict]
    return (
        templates()
        .get_template("period.html")
        .render(
            period=period,
            checksums=checksums,
            judged=JUDGED,
            days=(period.last - period.first).days + 1,
            verdicts=Counter(one.verdict or "none" for one in finished),
            actions=Counter(change.action for change in period.changes),
            live_days=Counter({one.day: one.verdict for one in served}.values()),
            without_night=_missing(period, finished),
            without_traffic=_missing(period, served),
            night_charts=_charts(period, period.nights, "night"),
            live_charts=_live_charts(period),
            cautions=Counter(text for one in (*period.nights, *period.live) for text in one.cautions),
            counted=counted,
        )
    )


def _missing(period: Period, present: Iterable[Judgement]) -> list[str]:
    """The period's days that none of these is of, as stretches."""
    found = sorted({one.day.toordinal() for one in present if period.first <= one.day <= period.last})
    edges = [period.first.toordinal() - 1, *found, period.last.toordinal() + 1]
    gaps = [(before + 1, after - 1) for before, after in pairwise(edges) if after - before > 1]
    return [" to ".join(str(date.fromordinal(day)) for day in dict.fromkeys(gap)) for gap in gaps]


def _live_charts(period: Period) -> dict[str, list[Chart]]:
    by_heading = defaultdict(list)
    for one in period.live:
        arm = one.lineage.get("Arm")
        by_heading[JUDGED[one.judged] + (f": {arm}" if arm else "")].append(one)
    return {heading: charts for heading, own in by_heading.items() if (charts := _charts(period, own, "day"))}


def _charts(period: Period, runs: Sequence[Judgement], unit: str) -> list[Chart]:
    rows = [cast(TrendRow, row | {"day": one.day, "rule": _title(row)}) for one in runs for row in one.rules]
    changes = [ChangeRow(day=one.day, action=one.action, model_id=one.model_id) for one in period.changes]
    return rule_charts(rows, changes, unit=unit)


def _title(row: RuleRow) -> str:
    """A rule with a name keeps its chart when its bound changes."""
    return row.get("name") or row["rule"]
