"""The commands that change the champion. The ledger keeps who, when and why."""

from typing import Annotated

import typer

from fairrec.cli.options import DEFAULT_CONFIG, ConfigFile

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. The ledger keeps it for good.")]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="As `fairrec history` lists it.")]


def rollback(
    reason: Reason,
    config: ConfigFile = DEFAULT_CONFIG,
    to: Annotated[str | None, typer.Option(metavar="MODEL", help="Any earlier champion.")] = None,
) -> None:
    """Return to the champion before. A second rollback goes further back."""
    from fairrec.config import load_config
    from fairrec.operations import changes

    print(*changes.rollback(load_config(config), reason, to), sep="\n")


def override(run_id: RunId, reason: Reason, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Make a run's model champion, whatever its verdict."""
    from fairrec.config import load_config
    from fairrec.operations import changes

    print(*changes.override(load_config(config), run_id, reason), sep="\n")


def approve(
    run_id: RunId,
    config: ConfigFile = DEFAULT_CONFIG,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="A remark for the ledger.")] = None,
) -> None:
    """Promote a model that passed and waits, under `approval: required`."""
    from fairrec.config import load_config
    from fairrec.operations import changes

    print(*changes.approve(load_config(config), run_id, reason), sep="\n")


def retire(reason: Reason, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Go without a champion, for example because its files are damaged."""
    from fairrec.config import load_config
    from fairrec.operations import changes

    print(*changes.retire(load_config(config), reason), sep="\n")


def extend(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Let the champion take in the catalogue's new items, without training."""
    from fairrec.config import load_config
    from fairrec.operations.extend import extend as extend_champion

    print(*extend_champion(load_config(config)), sep="\n")


COMMANDS = (approve, rollback, override, retire, extend)
