"""The command that judges any model by its files."""

import sys
from typing import Annotated

import typer

from fairrec.cli import files
from fairrec.cli.options import AsJson

CONFIG_HELP = "A file with `gate:`. Its `evaluation:` and `pairs:` give the flags' defaults."


def audit(
    recommendations: files.Recommendations = None,
    pairs: files.Pairs = None,
    predictions: files.Predictions = None,
    truth: files.Truth = None,
    history: files.History = None,
    items: files.Items = None,
    users: files.Users = None,
    champion_recommendations: files.Champion = None,
    champion_pairs: files.Champion = None,
    champion_predictions: files.Champion = None,
    baseline_recommendations: files.Baseline = None,
    baseline_pairs: files.Baseline = None,
    baseline_predictions: files.Baseline = None,
    config: Annotated[str | None, typer.Option("--config", "-c", metavar="FILE", help=CONFIG_HELP)] = None,
    by: files.By = None,
    k: files.CutOffs = None,
    metric: Annotated[list[str] | None, files.many("NAME", "Compute only this, and what the rules need.")] = None,
    mdg_k: files.MdgK = None,
    engagement_levels: files.EngagementLevels = None,
    observational: files.Observational = False,
    column: files.Columns = None,
    read: files.Read = None,
    name: files.ModelName = "audit",
    out: files.Out = None,
    as_json: AsJson = False,
) -> None:
    """Measure any model from its output files, and judge it by your rules. It needs no Spark or Java."""
    from upath import UPath

    from fairrec.audit import audit as run_audit
    from fairrec.cli.output import show, write_examples_beside
    from fairrec.decision import REPORT

    if out:
        files.require_usable(out)
    with files.naming_flags():
        decision = run_audit(
            recommendations=recommendations,
            pairs=pairs,
            predictions=predictions,
            truth=truth,
            history=history,
            items=items,
            users=users,
            champion=_output(champion_pairs, champion_recommendations, champion_predictions),
            baseline=_output(baseline_pairs, baseline_recommendations, baseline_predictions),
            by=by or (),
            k=k or None,
            gate=config,
            metrics=metric or None,
            mdg_k=mdg_k,
            engagement_levels=engagement_levels,
            observational=observational,
            columns=files.columns_of(column),
            read=files.read_of(read),
            name=name,
        )
    if out:
        with files.writing_to(out):
            decision.write(out)
    show(decision, as_json=as_json)
    if decision.examples:
        print(write_examples_beside(out, decision), file=sys.stderr)
    if out or not as_json:
        print(f"Report: {UPath(out) / REPORT}" if out else "For the HTML report, add --out FOLDER.", file=sys.stderr)
    raise typer.Exit(decision.verdict.exit_code)


def _output(pairs: str | None, recommendations: str | None, predictions: str | None) -> dict[str, str | None]:
    return {"pairs": pairs, "recommendations": recommendations, "predictions": predictions}
