"""The command that looks back: a list in the terminal, or the record of a period."""

import sys
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

import fairrec
from fairrec import operations
from fairrec.cli import files
from fairrec.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, day_option

if TYPE_CHECKING:
    from fairrec.decision.period_folder import PeriodRecord

HISTORY_SHOWN = 20


def history(
    config: ConfigFile = DEFAULT_CONFIG,
    first: Annotated[datetime | None, day_option("--from", "The period's first day. Default: from the start.")] = None,
    last: Annotated[datetime | None, day_option("--to", "Its last day. Default: up to now.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FOLDER", help="Write the period's record here.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the runs and every change of champion, or write their record for whoever signs off."""
    from pydantic_core import to_json

    from fairrec.operations.days import Days

    settings = fairrec.load_config(config)
    if out is not None:
        files.require_usable(out)
        with files.writing_to(out):
            record = fairrec.write_history(settings, out, first, last)
        show_record(record, as_json=as_json)
        return
    found = operations.status.history(settings).during(Days.of(first, last))
    if as_json:
        print(to_json(found, indent=1).decode())
    else:
        _list_latest(f"Runs of {settings.name}", [_run_lines(run) for run in found.runs])
        _list_latest(f"Ledger of {settings.name}", [_entry_lines(entry) for entry in found.ledger])


def show_record(record: "PeriodRecord", *, as_json: bool) -> None:
    from pydantic_core import to_json

    if as_json:
        print(to_json(record, indent=1).decode())
    else:
        print(f"The record of {record.name}, {record.first} to {record.last}: {record.page}")
        print(f"Its digest, to keep in another place: {record.digest}")
    if record.damaged:
        print(
            f"Warning: it names decisions that did not verify, of the runs {', '.join(record.damaged)}.",
            file=sys.stderr,
        )


def _list_latest(title: str, items: list[Iterator[str]]) -> None:
    from fairrec_core.gate.explain import printable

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
