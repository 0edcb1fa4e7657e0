"""Matplotlib figures as inline SVG. Titles and legends stay in the HTML, where they wrap on a narrow screen."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from datetime import date
from typing import NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairrec.report.record import UNREPAIRED
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, CONTROL, RELEASE
from fairrec_core.gate.explain import printable

INK = "#1c2430"
MUTED = "#5b6675"
OUTCOME_COLOURS = {"pass": "#1a7f4b", "fail": "#c0342b", "inconclusive": "#a86a00"}
MODEL_COLOURS = {CANDIDATE: "#2457c5", RELEASE: "#6a3fb5", CHAMPION: "#7b8594", BASELINE: "#c2a878"}
MODEL_COLOURS |= {CONTROL: MODEL_COLOURS[CHAMPION], UNREPAIRED: "#3f4a5a"}
PALETTE = ("#2457c5", "#e0791a", "#00958a", "#b0489c", "#56b4e9", "#8c6d31", "#5b6675", "#b5b500")
Legend = Sequence[tuple[str, str]]  # label and colour


class Chart(NamedTuple):
    title: str
    caption: str
    svg: Markup
    legend: Legend


def chart(title: str, caption: str, x: str, y: str, draw: Callable[[Axes], object], legend: Legend = ()) -> Chart:
    text = io.StringIO()
    with matplotlib.style.context("fairrec.report.charts"), warnings.catch_warnings():  # charts.mplstyle
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        axes = Figure((4.4, 2.9), layout="constrained").subplots()
        axes.set(xlabel=short(x, 56), ylabel=short(y, 40))
        axes.locator_params(nbins=5)
        draw(axes)
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        axes.figure.savefig(text, format="svg", metadata=unsigned)  # type: ignore[union-attr]
    svg = text.getvalue()
    size, body = re.split(r'(?<=")\s+xmlns="[^>]*>', svg[svg.index("viewBox") :], maxsplit=1)
    body = re.sub(r'<g id="\w+"', "<g", body)  # these ids would repeat from one figure to the next
    opening = Markup('<svg role="img" aria-label="{}" {}>').format(title, Markup(size))
    return Chart(title, caption, opening + Markup(body), legend)  # Matplotlib has escaped the labels


def short(text: object, length: int = 18) -> str:
    label = printable(text)
    return label if len(label) <= length else label[: length - 1] + "…"


def numbers(values: Sequence[float | None]) -> np.ndarray:
    """NaN, which is not drawn, stands for None."""
    return np.array(values, float)


def label_point(axes: Axes, text: object, x: float, y: float, offset: tuple[int, int] = (0, 6)) -> None:
    axes.annotate(short(text), (x, y), xytext=offset, textcoords="offset points", ha="center", fontsize=8)


def label_days(axes: Axes, days: Sequence[int]) -> None:
    """`days` are the ordinals on the x axis, in order."""
    ticks = range(days[-1], days[0] - 1, -((days[-1] - days[0]) // 4 + 1))
    axes.set_xticks(ticks, [f"{date.fromordinal(tick):%b} {date.fromordinal(tick).day}" for tick in ticks])


def shade_allowed(axes: Axes, low: float | None, high: float | None, *, vertical: bool) -> None:
    """Mark a rule's bounds, on the y axis if `vertical`. Call it last, as it fixes the axis' limits."""
    line = axes.axhline if vertical else axes.axvline
    span = axes.axhspan if vertical else axes.axvspan
    bounds = [bound for bound in (low, high) if bound is not None]
    if not bounds:
        return
    for bound in bounds:
        line(bound, color=INK, linewidth=1, linestyle="--")
    start, end = axes.get_ylim() if vertical else axes.get_xlim()
    margin = (end - start) * 0.08
    start = min(start, min(bounds) - margin)
    end = max(end, max(bounds) + margin)
    allowed = (start if low is None else low, end if high is None else high)
    span(*allowed, color=OUTCOME_COLOURS["pass"], alpha=0.09, linewidth=0, zorder=0)
    (axes.set_ylim if vertical else axes.set_xlim)(start, end)
