"""Options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_CONFIG = Path("fairrec.yaml")
ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The night's config.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON to stdout.")]


def day_option(name: str, help: str) -> Any:
    return typer.Option(name, formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=help)


Day = Annotated[datetime | None, day_option("--day", "The last day of events used. Default: the last finished one.")]
