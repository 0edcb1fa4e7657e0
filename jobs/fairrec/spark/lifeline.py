"""Ties a submitted driver to whoever submitted it. Killing spark-submit ends only the JVM, and not its Python.

The submitter holds a lock on a file, which the system frees however the holder ends. The driver waits for that lock.
"""

import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

VARIABLE = "FAIRREC_LIFELINE"


@contextmanager
def lifeline() -> Iterator[dict[str, str]]:
    """Gives the variables for spark-submit. Its driver lives no longer than this block."""
    with tempfile.NamedTemporaryFile(prefix="fairrec-lifeline-") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield {VARIABLE: file.name}


def end_with_submitter() -> None:
    if path := os.environ.get(VARIABLE):
        threading.Thread(target=_wait_and_exit, args=[Path(path)], daemon=True).start()


def _wait_and_exit(path: Path) -> None:
    with suppress(FileNotFoundError), path.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    os._exit(1)  # as in a crash, which every step survives. The JVM ends when its driver does
