"""The caps on this process's memory, and the many ways in which the libraries say that it has run out."""

import errno
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")
REMEDY = (
    "Give it more, or ask for less: fewer users, shorter lists, fewer attributes to slice by, or only the metrics "
    "that you need."
)
_NATIVE = re.compile(
    r"^Out of Memory Error|bad_alloc|Cannot allocate memory|can't start new thread|Failed to launch worker thread"
    r"|failed to map segment"
)
END_WHEN_FULL = "-XX:+ExitOnOutOfMemoryError"  # or only the thread that ran out ends, and Spark waits for it for ever
_HEAP_WAS_FULL = 3  # the exit code that this option gives
_jvm_exit_code: Callable[[], int | None] | None = None


def watch_jvm(exit_code: Callable[[], int | None]) -> None:
    """Its end reaches Python only as a lost connection, so the cause is read from its exit code."""
    global _jvm_exit_code
    _jvm_exit_code = exit_code


def _jvm_ran_out() -> bool:
    return _jvm_exit_code is not None and _jvm_exit_code() == _HEAP_WAS_FULL


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether that lies behind `error`, whatever it has been called since."""
    if _jvm_ran_out():
        return True
    while error is not None:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if not isinstance(error, ValueError) and _NATIVE.search(str(error).partition("\n")[0]):  # that quotes input
            return True
        error = error.__cause__ or error.__context__
    return False


def address_limit() -> int | None:
    """In bytes, as `ulimit -v` sets it."""
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def container_limit() -> int | None:
    """In bytes: the lowest of this process's control group and those above it, in either version of them."""
    limits = []
    with suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                groups = (Path(path), *Path(path).parents)
                limits += [_number_in(CGROUPS / controllers / group.relative_to("/") / name) for group in groups]
    return min((limit for limit in limits if limit and limit < 2**60), default=None)


def _number_in(file: Path) -> int | None:
    with suppress(OSError, ValueError):  # it may be missing, or say max
        return int(file.read_text())
    return None


def ran_out() -> str:
    if _jvm_ran_out():
        return "Spark ran out of memory. Raise spark.memory in the config, or slice by fewer groups, and run again."
    caps = {"`ulimit -v`": address_limit(), "its container": container_limit()}
    stated = "".join(
        f", of which {name} allows {round(limit / 2**30, 2):g} GB" for name, limit in caps.items() if limit
    )
    return f"this process ran out of memory{stated}. {REMEDY}"
