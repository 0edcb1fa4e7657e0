"""The command that enrols a live model."""

from datetime import datetime
from typing import Annotated

import typer

from fairrec.cli.options import DEFAULT_CONFIG, ConfigFile, day_option
from fairrec_core.errors import InputError


def adopt(
    uri: Annotated[str, typer.Argument(metavar="URI", help="The model's artifact, or its folder of vectors.")],
    trained_through: Annotated[datetime, day_option("--trained-through", "The last day of events that it has seen.")],
    reason: Annotated[str, typer.Option(help="Why. The ledger keeps it.")],
    config: ConfigFile = DEFAULT_CONFIG,
    vectors: Annotated[bool, typer.Option("--vectors", help="URI holds users.parquet and items.parquet.")] = False,
    digest: Annotated[str | None, typer.Option(help="In hex. A path or an s3:// address needs none.")] = None,
    left_out: Annotated[bool, typer.Option("--left-out", help="It saw no row of a night's `leave_out`.")] = False,
) -> None:
    """Make the model that is live today the first champion, without a verdict."""
    from fairrec.config import load_config
    from fairrec.external.statements import ArtifactStatement, Statement
    from fairrec.operations import adoption

    settings, day = load_config(config), trained_through.date()
    if vectors and digest:
        raise InputError("vectors are copied into the warehouse and named by their checksum. Leave out --digest.")
    if vectors:
        said = adoption.adopt(settings, Statement(trained_through=day, left_out=left_out), reason, vectors=uri)
    else:
        said = adoption.adopt(settings, ArtifactStatement.about(uri, digest, day, left_out), reason)
    print(*said, sep="\n")
