"""Makes the writers of a warehouse take turns."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout
from upath import UPath

WAIT_SECONDS = 3600


class BusyError(RuntimeError):
    """Another writer kept its turn for too long. A later retry may succeed."""


@contextmanager
def take_turn(path: UPath) -> Iterator[None]:
    """Hold the lock at `path`. The operating system frees it when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.path, is_singleton=True)
    try:
        lock.acquire(timeout=WAIT_SECONDS)
    except Timeout:
        raise BusyError(f"another writer has held {path} for {WAIT_SECONDS} s. Run again when it is done.") from None
    try:
        yield
    finally:
        lock.release()
