"""Bytes to text. fsspec unpacks and decodes, as it knows every encoding and notices an archive that is cut short."""

import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile

from fsspec.core import OpenFile
from upath import UPath

from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError, StoreError

UNREADABLE = (EOFError, OSError, zlib.error, LZMAError, BadZipFile)


def open_decoded(path: UPath, encoding: str) -> OpenFile:
    """What `fsspec.open` returns, but that would take a :: in the name for a chain of URLs."""
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return OpenFile(path.fs, path.path, "rt", compression="infer", encoding=codec)


def decoded(path: UPath, encoding: str) -> Iterator[str]:
    """The text in chunks."""
    try:
        with accessing(path), open_decoded(path, encoding) as text:
            while chunk := text.read(1 << 20):
                yield chunk
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set `encoding`, such as cp1252 or utf-16."
        ) from error
    except UNREADABLE as error:
        raise InputError(f"{path} is damaged or cannot be read: {error}. Replace it with a whole copy.") from error


@contextmanager
def plain_copy(path: UPath, encoding: str) -> Iterator[Path]:
    """The text in UTF-8, for DuckDB. On Linux the copy is in no folder, so it ends however the process does."""
    with ExitStack() as cleanup:
        try:
            if sys.platform == "linux":
                copy = Path(f"/proc/self/fd/{cleanup.enter_context(tempfile.TemporaryFile()).fileno()}")
            else:
                copy = Path(cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="fairrec-")).name)
            with copy.open("w", encoding="utf-8", newline="\n") as text:
                text.writelines(decoded(path, encoding))
        except OSError as error:
            raise StoreError(
                f"the temporary folder {tempfile.tempdir or ''} cannot take an unpacked copy of the input: {error}. "
                "Make room in it, or set TMPDIR to another, and run again."
            ) from error
        if not copy.stat().st_size:
            raise InputError(f"{path} is empty. Replace it with a whole copy, or remove it.")
        yield copy
