"""The commands that change the champion. The ledger keeps who, when and why."""

from datetime import datetime
from typing import Annotated

import typer

import fairrec
from fairrec import operations
from fairrec.cli.options import DEFAULT_CONFIG, ConfigFile, day_option
from fairrec_core.errors import InputError

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. The ledger keeps it for good.")]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="As `fairrec history` lists it.")]


def rollback(
    reason: Reason,
    config: ConfigFile = DEFAULT_CONFIG,
    to: Annotated[str | None, typer.Option(metavar="MODEL", help="Any earlier champion.")] = None,
) -> None:
    """Return to the champion before. A second rollback goes further back."""
    _announce(operations.changes.rollback(fairrec.load_config(config), reason, to))


def override(run_id: RunId, reason: Reason, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Make a run's model champion, whatever its verdict."""
    _announce(operations.changes.override(fairrec.load_config(config), run_id, reason))


def approve(
    run_id: RunId,
    config: ConfigFile = DEFAULT_CONFIG,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="A remark for the ledger.")] = None,
) -> None:
    """Promote a model that passed and waits, under `approval: required`."""
    from fairrec.pipeline.wording import sentences

    result = operations.changes.approve(fairrec.load_config(config), run_id, reason)
    if result.facts.untested:
        raise InputError(f"run {run_id} cannot be approved yet. {sentences(result)[0]} `fairrec override` skips that.")
    if result.facts.needless not in (None, "promoted_before"):
        raise InputError(f"run {run_id} does not wait for an approval. {sentences(result)[0]}")
    print(*sentences(result), sep="\n")


def retire(reason: Reason, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Go without a champion, for example because its files are damaged."""
    _announce(operations.changes.retire(fairrec.load_config(config), reason))


def extend(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Let the champion take in the catalogue's new items, without training."""
    entry, warnings = operations.extend.extend(fairrec.load_config(config))
    said = "The champion has all that is in the table `items`. `fairrec job ingest` reads a changed catalogue."
    if entry:
        said = f"{entry.reason} Model {entry.model_id}, a child of {entry.previous_id}, is now the champion."
    print(said, *warnings, sep="\n")


def adopt(
    uri: Annotated[str, typer.Argument(metavar="URI", help="The model's artifact, or its folder of vectors.")],
    trained_through: Annotated[datetime, day_option("--trained-through", "The last day of events that it has seen.")],
    reason: Reason,
    config: ConfigFile = DEFAULT_CONFIG,
    vectors: Annotated[bool, typer.Option("--vectors", help="URI holds users.parquet and items.parquet.")] = False,
    digest: Annotated[str | None, typer.Option(help="In hex. A path or an s3:// address needs none.")] = None,
    left_out: Annotated[bool, typer.Option("--left-out", help="It saw no row of a night's `leave_out`.")] = False,
) -> None:
    """Make the model that is live today the first champion, without a verdict."""
    from fairrec.external.statements import ArtifactStatement, Statement

    settings = fairrec.load_config(config)
    day = trained_through.date()
    if vectors and digest:
        raise InputError("vectors are copied into the warehouse and named by their checksum. Leave out --digest.")
    if vectors:
        statement = Statement(trained_through=day, left_out=left_out)
    else:
        statement = ArtifactStatement.about(uri, digest, day, left_out)
    adopted = operations.adoption.adopt(settings, statement, reason, vectors=uri if vectors else None)
    _announce(adopted.change)
    if not left_out:
        held_out = "events" if adopted.seen.by == "hash" else "randomized requests"
        print(f"It is not compared with on a night whose gate holds {held_out} of {day} or before.")


def _announce(change: "operations.changes.ChampionChange") -> None:
    entry = change.entry
    assert entry is not None
    if entry.model_id is None:
        said = (
            f"{entry.name} has no champion now. The next night that passes or an override gives it one, and "
            f"`fairrec rollback --to {entry.previous_id}` brings the last one back."
        )
    else:
        before = f", in place of {entry.previous_id}" if entry.previous_id else ""
        said = f"Model {entry.model_id} is now the champion of {entry.name}{before}."
    print(said, *change.warnings, sep="\n")
