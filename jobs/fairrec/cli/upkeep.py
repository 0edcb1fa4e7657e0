"""The commands that watch over a champion and its warehouse."""

from pathlib import Path
from typing import Annotated

import typer

from fairrec.cli.options import DEFAULT_CONFIG, ConfigFile, Day
from fairrec_core.errors import InputError


def monitor(config: ConfigFile = DEFAULT_CONFIG, day: Day = None) -> None:
    """Measure the champion on a new day of logs. Exits 3 if it breaks a rule or is too old."""
    from fairrec.cli.progress import Terminal
    from fairrec.config import load_config
    from fairrec.operations.monitor import monitor as measure
    from fairrec.report.wording import printable

    settings = load_config(config)
    with Terminal() as terminal:
        result = measure(settings, day and day.date(), terminal)
    for note in result.notes:
        print(f"{'Alert: ' * (result.status == 'blocked')}{printable(note)}")
    raise typer.Exit(result.facts["exit_code"])


def maintain(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Apply retention, compact and vacuum the whole warehouse."""
    from fairrec.config import load_config
    from fairrec.operations.maintain import maintain as tend

    print(*tend(load_config(config)).notes, sep="\n")


def forget(
    users: Annotated[list[str] | None, typer.Argument(metavar="USER...", help="User ids.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    files: Annotated[
        list[Path] | None, typer.Option("--file", metavar="FILE", help="UTF-8 text, one id a line. It may repeat.")
    ] = None,
) -> None:
    """Remove users from every table and from what is served, for good."""
    from fairrec.config import load_config
    from fairrec.io.readers.id_lists import read_ids
    from fairrec.operations.forget import forget as forget_users

    listed = [user_id for file in files or () for user_id in read_ids(file)]
    print(*forget_users(load_config(config), [*(users or ()), *listed]), sep="\n")


def doctor(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Default: fairrec.yaml, if there is one.")
    ] = None,
) -> None:
    """Check Java, the JARs, versions, sources, the warehouse and the champion. Exits 2 on a problem."""
    from fairrec.operations.doctor import examine

    problems = []
    for finding in examine(config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)):
        print(f"{finding.state:<8} {finding.subject}: {finding.text}", flush=True)
        problems += [finding.subject] * (finding.state == "problem")
    if problems:
        raise InputError(f"mend the problems above ({', '.join(problems)}).")


COMMANDS = (monitor, maintain, forget, doctor)
