"""What the names of a table's files and folders say, as Spark, Hive and warehouse exports write them."""

import re
from urllib.parse import unquote

from upath import UPath

HIDDEN = (".", "_")  # markers and unfinished files, such as _SUCCESS, _temporary and .part-0.crc
_BOOKKEEPING = re.compile(r".*_\$folder\$|(.*[-_.])?manifest(\.json)?", re.IGNORECASE)
_PARTITION = re.compile(r"([^=]+)=(.*)")
_EMPTY_SIZES = {"gz": 20, "bz2": 14}  # of nothing, packed
NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
Partition = dict[str, str | None]  # the columns that a file has from its folders


def is_part(name: str) -> bool:
    """Whether it is one task's output, which may well have no rows."""
    return name.startswith("part-")


def holds_no_rows(name: str, size: int) -> bool:
    """For a file that was found in a folder, and not named.

    >>> holds_no_rows("day_$folder$", 0), holds_no_rows("part-0.csv", 0), holds_no_rows("day.csv", 0)
    (True, True, False)
    """
    return bool(_BOOKKEEPING.fullmatch(name)) or (
        is_part(name) and size in (0, _EMPTY_SIZES.get(name.rpartition(".")[2]))
    )


def partition_of(folder: UPath) -> Partition:
    """The columns that the folders of a path stand for. Their values are text, so that `007` keeps its zeros.

    >>> partition_of(UPath("logs/item_id=007/page=a%2Fb"))
    {'item_id': '007', 'page': 'a/b'}
    """
    found = filter(None, map(_PARTITION.fullmatch, folder.path.split("/")))
    return {match[1]: None if match[2] == NO_PARTITION_VALUE else unquote(match[2]) for match in found}


def above_partitions(folder: UPath) -> UPath:
    """The table's own folder."""
    while _PARTITION.fullmatch(folder.name):
        folder = folder.parent
    return folder
