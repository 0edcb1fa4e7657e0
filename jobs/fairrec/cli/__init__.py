"""The command line. Commands import what they need late, so that `--help` answers at once."""

import sys

import typer

from fairrec.cli import adopt, audit, nights, operations
from fairrec.io.store_errors import describe, store_failure
from fairrec_core.errors import BusyError, InputError

BAD_INPUT = 2

app = typer.Typer(
    help="Measures, repairs and gates the fairness of a recommender, every night.",
    epilog="Exit codes: 0 pass, 1 worth a retry, 2 bad input or config, 3 fail, 4 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for panel, commands in {
    "Nights": nights.COMMANDS,
    "Any model's files": (audit.audit, audit.verify),
    "The champion": (*operations.COMMANDS, adopt.adopt),
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def main() -> None:
    try:
        app(prog_name="fairrec")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except BusyError as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        if failure := store_failure(error):
            sys.exit(f"Error: {describe(failure)}")
        raise
