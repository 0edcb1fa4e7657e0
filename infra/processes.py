"""Starts services in the background, and ends each with all that it started."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

HOST = "127.0.0.1"
TOOLS = Path(__file__).parent.parent / "build" / "tools" / "bin"
PATIENCE_SECONDS = 600


class ServiceError(RuntimeError):
    """A service is not installed, did not start, or has stopped."""


def program(name: str, package: str) -> str:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if found := shutil.which(name, path=os.pathsep.join(map(str, [os.environ["PATH"], TOOLS, *debian]))):
        return found
    raise ServiceError(
        f"{name} is not on PATH. Install it, for example with 'micromamba create -p build/tools -c conda-forge "
        f"seaweedfs postgresql'. It is part of {package}."
    )


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Services:
    """Their data and logs lie in a temporary folder, which goes when they do."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fairrec-cluster-"))
        self.folder.chmod(0o711)  # PostgreSQL refuses to be root, and must still reach its own folder
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AIRFLOW", "AWS_", "SPARK_", "PYSPARK_"))
        }
        self.running: dict[str, psutil.Popen] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.running)):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def home(self, name: str) -> Path:
        (self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return self.folder / name

    def start(self, name: str, *command: object, **options: Any) -> None:
        options = {"env": self.env, "cwd": self.home(name), "start_new_session": True} | options
        with self._log(name).open("w") as log:
            words = list(map(str, command))
            self.running[name] = psutil.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)

    def run(self, name: str, *command: object, **options: Any) -> None:
        self.start(name, *command, **options)
        if self.running[name].wait():
            raise self._stopped(name)
        del self.running[name]

    def family(self, name: str) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.running[name], *self.running[name].children(recursive=True)]
        return []

    def kill(self, name: str) -> None:
        """As if its machine had lost power."""
        for process in self.family(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.running.pop(name).wait()

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                raise self._stopped(name)

    def wait_until(self, what: str, found: Callable[[], Any], seconds: float = PATIENCE_SECONDS) -> Any:
        """The first true value of `found()`. Until a service is up, asking it may raise OSError."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError):
                if value := found():
                    return value
            time.sleep(0.3)
        raise ServiceError(f"waited {seconds} s in vain for {what}.")

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def _stopped(self, name: str) -> ServiceError:
        return ServiceError(f"{name} has stopped. Its log ends:\n{self._log(name).read_text(errors='replace')[-3000:]}")
