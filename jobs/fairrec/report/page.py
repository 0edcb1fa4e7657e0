"""The HTML report: one file, with no script and nothing to fetch."""

from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairrec.report import methods, progress, wording
from fairrec.report.shown import Shown
from fairrec.report.strips import rule_strips
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.explain import number, plain_name

if TYPE_CHECKING:
    from fairrec.decision import Decision


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("fairrec.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "interval": wording.interval, "meaning": plain_name}
    environment.filters["thousands"] = "{:,}".format
    environment.globals |= {"min_users": MIN_USERS, "version": version("fairrec")}
    return environment


def render_html(decision: "Decision") -> str:
    shown, texts = Shown(decision.metrics), wording.rule_texts(decision.gate.rules, decision.verdict)
    page = templates().get_template("report.html")
    return page.render(
        decision=decision,
        shown=shown,
        top=wording.headline(decision.verdict),
        rules=[(text, rule_strips(text, shown)) for text in texts],
        trends=progress.trend_charts(decision),
        trials=progress.trial_charts(decision.gate.rules, decision.trials),
        engagement=methods.engagement_charts(shown, {result.attribute for result in decision.verdict.results}),
        mdg=methods.mdg_chart(decision.new_items),
        worst_items=decision.new_items.worst,
        calibration=methods.calibration_charts(shown),
    )
