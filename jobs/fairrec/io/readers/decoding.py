"""Bytes to text. fsspec unpacks and decodes, as it knows every encoding and notices an archive that is cut short."""

import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from lzma import LZMAError
from pathlib import Path
from typing import get_args
from zipfile import BadZipFile, ZipFile

from fsspec.compression import register_compression
from fsspec.core import OpenFile
from upath import UPath

from fairrec.io.read_options import Format
from fairrec.io.store_errors import accessing
from fairrec_core.errors import InputError, StoreError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

UNREADABLE = (EOFError, OSError, zlib.error, LZMAError, BadZipFile, zstd.ZstdError)
# fsspec may choose the package zstandard, which reads a file that is cut short as if it were whole.
register_compression("zstd", zstd.ZstdFile, "zst", force=True)


def open_decoded(path: UPath, encoding: str) -> OpenFile:
    """What `fsspec.open` returns, but that would take a :: in the name for a chain of URLs."""
    _require_one_file(path)
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return OpenFile(path.fs, path.path, "rt", compression="infer", encoding=codec)


def _require_one_file(path: UPath) -> None:
    """fsspec reads only the first file of a zip archive, and a tar archive as if it were text."""
    is_archive = bool({".tar", ".tgz"} & {suffix.lower() for suffix in path.suffixes[-2:]})
    if path.suffix.lower() == ".zip":
        with path.open("rb") as stream, ZipFile(stream) as archive:
            names = archive.namelist()
        is_archive = not names or not all(name.startswith("__MACOSX/") for name in names[1:])
    if is_archive:
        raise InputError(f"{path} is an archive, and not one packed file. Unpack it, and name the file or the folder.")


def decoded(path: UPath, encoding: str) -> Iterator[str]:
    """The text in chunks."""
    try:
        with accessing(path), open_decoded(path, encoding) as text:
            while chunk := text.read(1 << 20):
                yield chunk
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set `encoding`, such as cp1252 or utf-16. "
            f"If it is no text, give it its suffix, or set `format` to one of {', '.join(get_args(Format))}."
        ) from error
    except UNREADABLE as error:
        raise InputError(f"{path} is damaged or cannot be read: {error}. Replace it with a whole copy.") from error


@contextmanager
def plain_copy(path: UPath, chunks: Iterable[str]) -> Iterator[Path]:
    """The text in UTF-8, for DuckDB. On Linux the copy is in no folder, so it ends however the process does."""
    with ExitStack() as cleanup:
        try:
            if sys.platform == "linux":
                copy = Path(f"/proc/self/fd/{cleanup.enter_context(tempfile.TemporaryFile()).fileno()}")
            else:
                copy = Path(cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="fairrec-")).name)
            with copy.open("w", encoding="utf-8", newline="\n") as text:
                text.writelines(chunks)
        except OSError as error:
            raise StoreError(
                f"the temporary folder {tempfile.tempdir or ''} cannot take an unpacked copy of the input: {error}. "
                "Make room in it, or set TMPDIR to another, and run again."
            ) from error
        if not copy.stat().st_size:
            raise InputError(f"{path} is empty. Replace it with a whole copy, or remove it.")
        yield copy
