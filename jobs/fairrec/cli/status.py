"""The commands that look at a champion and its nights."""

import json
import sys
from typing import Annotated

import typer

import fairrec
from fairrec import operations
from fairrec.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile
from fairrec_core.errors import InputError


def status(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show the champion and the latest verdict, and exit with that verdict's code."""
    from fairrec.cli.output import show
    from fairrec_core.gate.explain import printable

    settings = fairrec.load_config(config)
    entry, decision, waiting = operations.status.status(settings)
    out = sys.stderr if as_json else sys.stdout
    if decision:
        show(decision, as_json=as_json)
    elif as_json:
        print(json.dumps({"verdict": None, "rules": [], "metrics": []}))
    else:
        print(f"No night of {settings.name} has reached a verdict yet.")
    if settings.surface:
        print(printable(f"Surface: the events where {settings.surface}."), file=out)
    if entry and entry.model_id:
        said = f"Champion: {entry.model_id}, by {entry.action} at {entry.at:%Y-%m-%d %H:%M} UTC. {entry.reason or ''}"
        print(printable(said).rstrip(), file=out)
    else:
        print(f"{settings.name} has no champion.", file=out)
    if waiting and settings.awaits_experiment:
        then = f", and then for `fairrec approve {waiting.run_id}`" if settings.approval == "required" else ""
        print(f"The model of {waiting.day} waits for an experiment{then}. `fairrec history` has its id.", file=out)
    elif waiting:
        print(f"The model of {waiting.day} waits for `fairrec approve {waiting.run_id}`.", file=out)
    raise typer.Exit(decision.verdict.exit_code if decision else 0)


def report(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN_ID]", help="Default: the latest night.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print its summary instead.")] = False,
) -> None:
    """Print where a run's HTML report is."""
    from fairrec.decision import REPORT, SUMMARY
    from fairrec.warehouse import Warehouse
    from fairrec.warehouse.runs import Run

    settings = fairrec.load_config(config)
    warehouse = Warehouse(settings.warehouse)
    run = Run.load(warehouse, run_id) if run_id else operations.status.latest_decided(warehouse, settings.name)
    if run is None or not run.decided_in(warehouse):
        subject = f"run {run_id}" if run_id else settings.name
        raise InputError(f"{subject} has no verdict yet, and so no report. `fairrec run` finishes a night.")
    folder = warehouse.decision_folder(run.name, run.day, run.run_id)
    print((folder / SUMMARY).read_text("utf-8") if markdown else folder / REPORT)


def recommend(
    user: Annotated[str, typer.Argument(metavar="USER", help="A user id.")],
    config: ConfigFile = DEFAULT_CONFIG,
    k: Annotated[int, typer.Option("--k", min=1, help="The length of the list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Print the champion's list for a user."""
    from fairrec_core.gate.explain import printable

    settings = fairrec.load_config(config)
    champion = fairrec.load_champion(settings.warehouse, settings.name)
    if not champion.knows(user):
        print(f"The champion does not know the user {user!r}, so this is its default list.", file=sys.stderr)
    ranked = enumerate(champion.recommend(user, k), 1)
    rows = [{"rank": rank, "item_id": item, "score": score} for rank, (item, score) in ranked]
    lines = (f"{row['rank']:>3}  {printable(str(row['item_id']))}  {row['score']:.4f}" for row in rows)
    print(json.dumps(rows, indent=1) if as_json else "\n".join(lines))
