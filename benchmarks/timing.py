"""Times our code, and runs a peer's in its own environment. It needs only NumPy, so the peers import it too."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def best_time(work: Callable[[], T], clock: Callable[[], float], repeats: int) -> tuple[float, T]:
    """The least time of several runs, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = work()
        seconds.append(clock() - start)
    return min(seconds), result


def run_peer(python: Path, module: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the function that benchmarks/peers/`module`.py passes to `answer` returns for `given`."""
    with tempfile.TemporaryDirectory() as folder:
        question = Path(folder, "question.npz")
        reply = Path(folder, "reply.npz")
        np.savez(question, **given)
        command = [python, "-m", f"benchmarks.peers.{module}", question, reply]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
        return _load(reply)


def answer(work: Callable[..., Mapping[str, Any]]) -> None:
    """The peer's side of `run_peer`."""
    np.savez(sys.argv[2], **work(**_load(Path(sys.argv[1]))))


def _load(path: Path) -> dict[str, Any]:
    with np.load(path) as stored:
        return {name: array if array.ndim else array.item() for name, array in stored.items()}
