"""The variables and the folders of this process, on machines that give it neither a home nor a name."""

import os
import pwd
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fairrec_core.errors import InputError


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for a while, for a library that takes them in no other way."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def stand_in_name() -> str | None:
    """A name for a UID that has none, as in many containers. Java asks the system, whatever USER says."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return os.environ.get("HADOOP_USER_NAME") or f"uid{os.getuid()}"
    return None


def ensure_home() -> None:
    """Great Expectations fails on import, and platformdirs on a call, where nothing names a home."""
    try:
        Path.home()
    except RuntimeError:
        os.environ["HOME"] = str(_private_folder())


def writable_folder(usual: Callable[[str], Path]) -> Path:
    """Our folder by a function of platformdirs, or a temporary one where that cannot be written."""
    ensure_home()
    with suppress(OSError):
        folder = usual("fairrec")
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return _private_folder()


def _private_folder() -> Path:
    """The same at each call, so that JARs are fetched once. They are code, so nobody else may write there."""
    folder = Path(tempfile.gettempdir(), f"fairrec-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise InputError(f"others can write to {folder}, so it is no place for our files. Set HOME, or remove it.")
    return folder
