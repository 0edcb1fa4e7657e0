"""The commands that watch over a champion and its warehouse."""

from pathlib import Path
from typing import Annotated

import typer

import fairrec
from fairrec import operations
from fairrec.cli.options import DEFAULT_CONFIG, ConfigFile, Day
from fairrec_core.errors import InputError


def monitor(config: ConfigFile = DEFAULT_CONFIG, day: Day = None) -> None:
    """Judge what was served on a day, and the champion. Exits 3 on a breach, and 4 if it cannot tell."""
    from fairrec.cli.monitoring import details, monitoring_result
    from fairrec.cli.progress import Terminal
    from fairrec.pipeline.context import StepResult
    from fairrec.pipeline.outputs import MonitorOutput
    from fairrec.pipeline.runner import recorded, result_path
    from fairrec_core.gate.explain import printable

    settings = fairrec.load_config(config)
    last_day = day and day.date()
    lines: list[str] = []

    def attempt() -> StepResult[MonitorOutput]:
        with Terminal() as terminal:
            found = operations.monitor.monitor(settings, last_day, terminal)
        if found.exit_code:
            lines.extend(details(found))
        return monitoring_result(found)

    result = recorded(result_path("monitor", settings, last_day), attempt)
    lines += (f"Alert: {note}" if result.status == "blocked" else note for note in result.notes)
    print(*map(printable, lines), sep="\n")
    raise typer.Exit(result.facts.exit_code)


def maintain(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Apply retention, compact and vacuum the whole warehouse."""
    from fairrec.cli.wording import maintenance_result
    from fairrec.pipeline.runner import recorded, result_path
    from fairrec.warehouse import Warehouse

    settings = fairrec.load_config(config)
    Warehouse(settings.warehouse).require_existing()  # or recording the refusal would make one
    path = result_path("maintain", settings)
    result = recorded(path, lambda: maintenance_result(operations.maintain.maintain(settings)))
    print(*result.notes, sep="\n")


def forget(
    users: Annotated[list[str] | None, typer.Argument(metavar="USER...", help="User ids.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    files: Annotated[
        list[Path] | None, typer.Option("--file", metavar="FILE", help="UTF-8 text, one id a line. It may repeat.")
    ] = None,
) -> None:
    """Remove users from every table and from what is served, for good."""
    from fairrec.cli.wording import erasure_notes
    from fairrec.io.readers.id_lists import read_ids

    listed = [user_id for file in files or () for user_id in read_ids(file)]
    erasure = operations.forget.forget(fairrec.load_config(config), [*(users or ()), *listed])
    print(*erasure_notes(erasure), sep="\n")


def doctor(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Default: fairrec.yaml, if there is one.")
    ] = None,
) -> None:
    """Check Java, the JARs, versions, sources, the warehouse and the champion. Exits 2 on a problem."""
    problems = []
    for finding in operations.doctor.examine(config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)):
        print(f"{finding.state:<8} {finding.subject}: {finding.text}", flush=True)
        if finding.state == "problem":
            problems.append(finding.subject)
    if problems:
        raise InputError(f"mend the problems above ({', '.join(problems)}).")
