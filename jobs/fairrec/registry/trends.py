"""What a report shows of earlier nights. Each day is there with the run that counts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, cast

import pyarrow.dataset as ds

from fairrec.registry.monitoring import MonitoredDay
from fairrec.registry.nights import runs_that_count, served_roles
from fairrec.report.record import SERVED, MetricPoint, ServedRow, TrendRow
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.data import Slicing
from fairrec_core.evidence import BASELINE, CANDIDATE, Measure
from fairrec_core.gate import Gate

NIGHTS = 60


def earlier_nights(warehouse: Warehouse, run: Run) -> list[Run]:
    return [one for day, one in runs_that_count(warehouse, run.name).items() if day < run.day][-NIGHTS:]


def rule_trend(warehouse: Warehouse, run: Run) -> list[TrendRow]:
    """Of the nights before this run's."""
    wanted = {one.run_id for one in earlier_nights(warehouse, run)}
    rows = warehouse.rows("verdicts", columns=["run_id", *TrendRow.__annotations__], name=run.name)
    return sorted((cast(TrendRow, row) for row in rows if row.pop("run_id") in wanted), key=lambda row: row["day"])


def trend_of(days: Sequence[MonitoredDay], gate: Gate) -> list[TrendRow]:
    """Of monitored days. A rule that keeps its name keeps its chart, although its bounds may change."""
    labels = {rule.name: rule.label for rule in gate.rules if rule.name}
    trend = []
    for one in days:
        for rule, row in zip(one.decision.gate.rules, one.rules, strict=True):
            figures = {name: value for name, value in row.items() if name in TrendRow.__annotations__}
            trend.append(cast(TrendRow, figures | {"day": one.day, "rule": labels.get(rule.name or "", row["rule"])}))
    return trend


def metric_trend(warehouse: Warehouse, run: Run, k: int, ruled: Sequence[Measure]) -> list[MetricPoint]:
    """ndcg@k and the rules' metrics on the nights up to this run's: of the candidate, the served and the baseline."""
    measures = dict.fromkeys([Measure(f"ndcg@{k}"), *ruled])
    runs = [*earlier_nights(warehouse, run), run]
    served = served_roles(warehouse, runs)
    wanted = ds.field("run_id").isin([one.run_id for one in runs]) & ds.field("level").is_null()
    wanted &= ds.field("metric").isin([measure.metric for measure in measures]) & ds.field("value").is_valid()
    found = defaultdict(list)
    for row in warehouse.rows("metrics", where=wanted):
        found[row["run_id"], row["model"], row["metric"], row["attribute"]].append(row)

    points = []
    for measure in measures:
        for night in runs:
            if measure.by.user and night.fingerprint is None:  # format 1 stored the rows of small segments too
                continue
            for model, role in {CANDIDATE: CANDIDATE, SERVED: served.get(night.run_id), BASELINE: BASELINE}.items():
                if rows := found.get((night.run_id, role, measure.metric, measure.by.name)):
                    points.append(_point(night, model, rows))
    return points


def _point(night: Run, model: str, rows: list[dict[str, Any]]) -> MetricPoint:
    first = rows[0]
    values = [row["value"] for row in rows]
    is_sliced = first["attribute"] is not None
    return MetricPoint(
        day=night.day.isoformat(),
        model=model,
        metric=first["metric"],
        attribute=first["attribute"],
        value=None if is_sliced else first["value"],
        low=min(values) if is_sliced else first["low"],
        high=max(values) if is_sliced else first["high"],
    )


def served_figures(warehouse: Warehouse, run: Run, slicings: Iterable[Slicing]) -> list[ServedRow]:
    """What the log of the run's day shows: overall, and by these attributes."""
    attributes = list(dict.fromkeys([None, *(by.name for by in slicings)]))
    columns = list(ServedRow.__annotations__)
    rows = warehouse.rows(
        "metrics", columns=columns, where=ds.field("level").is_null(), run_id=run.run_id, model=SERVED
    )
    return [cast(ServedRow, row) for name in attributes for row in rows if row["attribute"] == name]
