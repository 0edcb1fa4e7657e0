"""Ids and labels as a service has them, in the spelling that a policy holds."""

import re
import zlib
from typing import Any
from unicodedata import normalize

import numpy as np

from fairrec_core.labels import SPELLINGS_OF_UNKNOWN, UNKNOWN

MISSING = ("", *SPELLINGS_OF_UNKNOWN)
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


def spelled(given: Any) -> str:
    """As the readers of files spell it.

    >>> [spelled(one) for one in ("007", 7, 7.0, b"a", True)]
    ['007', '7', '7', 'a', 'true']
    """
    if isinstance(given, np.generic):
        given = given.item()
    if isinstance(given, bool):
        return str(given).lower()
    if isinstance(given, float) and given.is_integer():
        return str(int(given))
    return normalize("NFC", given.decode() if isinstance(given, bytes) else str(given))


def forms_of(stored: str) -> tuple[str | int, ...]:
    """The usual text and integer that are `spelled` so."""
    if INTEGER.fullmatch(stored):
        return stored, int(stored)
    return (stored,) if stored.isascii() else (stored, normalize("NFD", stored))


def tie_key(item_id: str) -> tuple[int, bytes]:
    """Sorts ids as `Catalogue.tie_order` does: blind to their groups and to the order that they came in."""
    spelling = item_id.encode()
    return zlib.crc32(spelling), spelling


def labels_of(given: Any) -> tuple[str, ...]:
    """One label or several, sorted.

    >>> labels_of(["sport", "news"]), labels_of(None)
    (('news', 'sport'), ('unknown',))
    """
    given = given.tolist() if hasattr(given, "tolist") else given
    values = given if isinstance(given, list | tuple | set | frozenset) else [given]
    labels = {"" if value is None or value != value else " ".join(spelled(value).split()) for value in values}
    return tuple(sorted({UNKNOWN if label.lower() in MISSING else label for label in labels or {""}}))
