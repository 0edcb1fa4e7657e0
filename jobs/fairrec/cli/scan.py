"""The command `scan`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

import fairrec
from fairrec.cli import files
from fairrec.cli.options import AsJson

if TYPE_CHECKING:
    from fairrec_core.scan import Scan

CONFIG_HELP = "Without files, scan this config's last night. With files, it gives the flags' defaults."
METRIC_HELP = "Such as recall@10. By default recall, exposure_ratio, and what else the files allow."
SUGGEST_HELP = "Also write rules that this model passes, and that keep it and each found group from getting worse."
FINDINGS_SHOWN = 20


def scan(
    recommendations: files.Recommendations = None,
    pairs: files.Pairs = None,
    predictions: files.Predictions = None,
    impressions: files.Impressions = None,
    truth: files.Truth = None,
    history: files.History = None,
    items: files.Items = None,
    users: files.Users = None,
    config: Annotated[str | None, typer.Option("--config", "-c", metavar="FILE", help=CONFIG_HELP)] = None,
    metric: Annotated[list[str] | None, files.many("NAME", METRIC_HELP)] = None,
    by: Annotated[list[str] | None, files.many("ATTRIBUTE", "Search only this, such as user.age:18/30.")] = None,
    k: files.CutOffs = None,
    engagement_levels: files.EngagementLevels = None,
    column: files.Columns = None,
    read: files.Read = None,
    suggest: Annotated[str | None, typer.Option(metavar="FILE", help=SUGGEST_HELP)] = None,
    as_json: AsJson = False,
) -> None:
    """Find the groups of users and items that a model serves worse than the rest. It needs no Spark or Java."""
    with files.naming_flags():
        found = fairrec.scan(
            recommendations=recommendations,
            pairs=pairs,
            predictions=predictions,
            impressions=impressions,
            truth=truth,
            history=history,
            items=items,
            users=users,
            config=config,
            metrics=metric or None,
            by=by or (),
            k=k or None,
            engagement_levels=engagement_levels,
            columns=files.columns_of(column),
            read=files.read_of(read),
            suggest=suggest,
        )
    _show(found, as_json=as_json)


def _show(found: "Scan", *, as_json: bool) -> None:
    """With `as_json`, stdout holds only the JSON, and the notes go to stderr."""
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    from fairrec_core.gate.explain import printable
    from fairrec_core.scan import wording

    console = Console(stderr=as_json, markup=False, highlight=False, emoji=False)
    for note in found.notes:
        console.print(Text.assemble(("Note: ", "bold"), printable(note)))
    if as_json:
        print(json.dumps(found.to_json(), indent=1))
        return
    if found.attributes:
        console.print(Text.assemble(("Searched: ", "bold"), printable(", ".join(found.attributes)), "."))
    for searched in found.searched:
        console.print(wording.reach_of(searched))
    console.print(Text(f"\n{wording.headline(found)}", "bold"))
    for place, finding in enumerate(found.findings[:FINDINGS_SHOWN], 1):
        console.print(Text(f"\n{place:>2}. {printable(wording.group_of(finding))}", "bold"))
        console.print(Padding(wording.figures_of(finding), (0, 0, 0, 4), expand=False))
    if len(found.findings) > FINDINGS_SHOWN:
        console.print(f"\n--json has the other {len(found.findings) - FINDINGS_SHOWN:,}.")
    if found.findings:
        console.print(f"\n{wording.promise_of(found)}")
