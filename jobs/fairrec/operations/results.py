"""Where `monitor` and `maintain` record how they ended, for whoever cannot see their exit codes."""

from datetime import date

from upath import UPath

from fairrec.config import Config
from fairrec.warehouse import Warehouse


def monitor_result_path(config: Config, day: date | None) -> UPath:
    """`day` is the one that was asked for."""
    return Warehouse(config.warehouse).work_folder("monitor") / config.name / f"{day or 'latest'}.json"


def maintain_result_path(config: Config) -> UPath:
    return Warehouse(config.warehouse).work_folder("maintain") / config.name / "latest.json"
