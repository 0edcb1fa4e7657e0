"""The folder in which text files wait as Parquet for Spark."""

import re

from upath import UPath

from fairrec.io.files import children, remove
from fairrec.warehouse import Warehouse

_STAGED = re.compile(r"[0-9a-f]{64}\.parquet")


def staging_folder(warehouse: Warehouse) -> UPath:
    return warehouse.path / "staging"


def clear_staging(warehouse: Warehouse) -> None:
    """Only of our own files: format 1 could make a warehouse in a folder that was in use."""
    folder = staging_folder(warehouse)
    inside = children(folder)
    ours = [path for path in inside if _STAGED.fullmatch(path.name)]
    for path in [folder] if ours == inside else ours:
        remove(path)
