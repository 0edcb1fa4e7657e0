"""How the model came to be: each rule over the nights, and the trials of the search."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from fairrec.report.charts import (
    INK,
    MODEL_COLOURS,
    MUTED,
    OUTCOME_COLOURS,
    Chart,
    chart,
    label_days,
    label_point,
    numbers,
    shade_allowed,
)
from fairrec.report.record import Record, RuleFigures
from fairrec.report.wording import allowed_range, quantity, subject
from fairrec_core.evidence import CANDIDATE, CHAMPION
from fairrec_core.gate import Rule
from fairrec_core.metrics import metric_named
from fairrec_core.tuning.search import Trial


def trend_charts(record: Record) -> list[Chart]:
    """For each rule with a value on an earlier night. A rule whose bound changed starts a new line."""
    charts = []
    for rule, tonight in zip(record.gate.rules, record.rule_rows, strict=True):
        by_day: dict[date, RuleFigures] = {night["day"]: night for night in record.trend if night["rule"] == rule.label}
        if record.day:
            by_day[record.day] = tonight
        blank = sum(night["value"] is None for night in by_day.values())
        if len(by_day) > 1 and blank < len(by_day):
            outcomes = [night["outcome"] for night in by_day.values()]
            caption = f"Passed on {outcomes.count('pass')} of {len(by_day)} nights."
            if blank:
                caption += f" No value on {blank}."
            legend = [(outcome, colour) for outcome, colour in OUTCOME_COLOURS.items() if outcome in outcomes]
            charts.append(chart(subject(rule), caption, "", quantity(rule), partial(_draw_trend, rule, by_day), legend))
    return charts


def _draw_trend(rule: Rule, by_day: Mapping[date, RuleFigures], axes: Axes) -> None:
    days = [day.toordinal() for day in sorted(by_day)]
    nights = [by_day[day] for day in sorted(by_day)]
    value, low, high = np.array([(night["value"], night["low"], night["high"]) for night in nights], float).T
    colours = [OUTCOME_COLOURS[night["outcome"]] for night in nights]
    axes.plot(days, value, color=MUTED, linewidth=1)
    axes.vlines(days, low, high, color=colours, alpha=0.45, linewidth=2.5)
    axes.scatter(days, value, color=colours, zorder=3)
    label_days(axes, days)
    shade_allowed(axes, *allowed_range(rule), vertical=True)


def trial_charts(rules: Sequence[Rule], trials: Sequence[Trial]) -> list[Chart]:
    """Accuracy against each fairness rule."""
    charts = []
    for rule in rules:
        tried = [trial for trial in trials if trial.accuracy is not None and trial.rules.get(rule.label) is not None]
        if len(tried) > 1 and not rule.guards_accuracy:
            legend = [("clears every rule", MODEL_COLOURS[CANDIDATE]), ("does not", MODEL_COLOURS[CHAMPION])]
            caption = "The line joins the settings that no other beats on both counts."
            draw = partial(_draw_trials, rule, tried)
            charts.append(chart(subject(rule), caption, quantity(rule), tried[0].objective, draw, legend))
    return charts


def _draw_trials(rule: Rule, trials: Sequence[Trial], axes: Axes) -> None:
    x = numbers([trial.rules[rule.label] for trial in trials])
    y = numbers([trial.accuracy for trial in trials])
    low, high = allowed_range(rule)
    unfairness = -x if high is None else x if low is None else abs(x - (low + high) / 2)
    merit = -y if metric_named(trials[0].objective).better == "lower" else y
    front: list[int] = []
    for index in np.lexsort((-merit, unfairness)):
        if not front or merit[index] > merit[front[-1]]:
            front.append(index)
    axes.plot(x[front], y[front], color=MUTED, linewidth=1)
    axes.scatter(x, y, color=[MODEL_COLOURS[CANDIDATE if t.meets_rules else CHAMPION] for t in trials], zorder=3)
    for index in np.flatnonzero([trial.chosen for trial in trials]):
        axes.scatter(x[index], y[index], s=130, facecolors="none", edgecolors=INK, zorder=4)
        label_point(axes, "chosen", x[index], y[index], offset=(0, 10))
    axes.margins(0.14)
    shade_allowed(axes, low, high, vertical=False)
