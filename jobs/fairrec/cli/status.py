"""The commands that look at a champion and its nights."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

import fairrec
from fairrec import operations
from fairrec.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile
from fairrec_core.errors import InputError

HISTORY_SHOWN = 20


def status(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show the champion and the latest verdict, and exit with that verdict's code."""
    from fairrec.cli.output import show
    from fairrec.report.wording import printable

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
    if waiting:
        print(f"The model of {waiting.day} waits for `fairrec approve {waiting.run_id}`.", file=out)
    raise typer.Exit(decision.verdict.exit_code if decision else 0)


def history(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """List the runs with their verdicts, and every change of champion."""
    from pydantic_core import to_json

    settings = fairrec.load_config(config)
    found = operations.status.history(settings)
    if as_json:
        print(to_json(found, indent=1).decode())
    else:
        _list_latest(f"Runs of {settings.name}", [_run_lines(run) for run in found.runs])
        _list_latest(f"Ledger of {settings.name}", [_entry_lines(entry) for entry in found.ledger])


def _list_latest(title: str, items: list[Iterator[str]]) -> None:
    from fairrec.report.wording import printable

    if len(items) > HISTORY_SHOWN:
        title += f", the last {HISTORY_SHOWN} of {len(items):,} (--json has all)"
    print(f"{title}:" if items else f"{title}: none")
    for lines in items[-HISTORY_SHOWN:]:
        head, *details = map(printable, lines)
        print(f"  {head}", *(f"      {detail}" for detail in details), sep="\n")


def _run_lines(run: "operations.status.RunSummary") -> Iterator[str]:
    model = f"model {run.model_id}" if run.model_id else ""
    yield f"{run.day}  run {run.run_id}  {run.verdict or '-':<12}  {run.state:<10}  {model}".rstrip()
    if run.rules_changed:
        what = [f"dropped `{label}`" for label in run.rules_dropped] + [f"added `{label}`" for label in run.rules_added]
        yield f"The rules changed: {'; '.join(what) or 'a severity, the mode or another setting'}."
    yield from run.reasons


def _entry_lines(entry: "operations.status.EntrySummary") -> Iterator[str]:
    model = f"model {entry.model_id}" if entry.model_id else "no champion"
    run = f"  run {entry.run_id}" if entry.run_id else ""
    yield f"{entry.at:%Y-%m-%d %H:%M} UTC  {entry.action:<8}  {model}{run}  by {entry.who}"
    if entry.action == "override":
        yield f"Its verdict was {entry.verdict or 'none'}{', under changed rules' if entry.rules_changed else ''}."
    if entry.reason:
        yield entry.reason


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
    from fairrec.report.wording import printable

    settings = fairrec.load_config(config)
    champion = fairrec.load_champion(settings.warehouse, settings.name)
    if not champion.knows(user):
        print(f"The champion does not know the user {user!r}, so this is its default list.", file=sys.stderr)
    ranked = enumerate(champion.recommend(user, k), 1)
    rows = [{"rank": rank, "item_id": item, "score": score} for rank, (item, score) in ranked]
    lines = (f"{row['rank']:>3}  {printable(str(row['item_id']))}  {row['score']:.4f}" for row in rows)
    print(json.dumps(rows, indent=1) if as_json else "\n".join(lines))
