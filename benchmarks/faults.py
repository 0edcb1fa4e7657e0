"""Nights that are killed, raced and starved must end with the tables of an undisturbed one."""

import argparse
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import yaml
from pandas.util import hash_pandas_object

from benchmarks.harness import Results
from fairrec import InputError, load_champion, load_config, run_night
from fairrec.pipeline import runner
from fairrec.pipeline.graph import STEPS
from fairrec.registry.ledger import Ledger
from fairrec.warehouse import Warehouse
from fairrec_core.simulator import Simulation

# Clocks and paths, and what follows from a table's version: an ingest that died may have used one up.
INCIDENTAL = {"planned_at", "at", "config_json", "config_path", "events_version", "inputs_id", "run_id"}
INCIDENTAL |= {"tag", "batch"}  # these follow the time at which a log was last moved
# A process that has raised may still be shutting down when the kill comes, so its exit code is not enough.
TELL_OF_A_CRASH = """
import sys
sys.excepthook = lambda *error: (print("\\ncrashed", flush=True), sys.__excepthook__(*error))
"""
VICTIM = """
import pkgutil, resource, sys
from fairrec import load_config
from fairrec.pipeline import context, graph, runner
config, step, size = load_config(sys.argv[1]), graph.step_named(sys.argv[2]), int(sys.argv[3])
if size:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
pkgutil.resolve_name(step.target)
if step.stage:
    context.spark_for(config)
if step.name == "train":
    import torch
planned = step.name not in ("ingest", "plan") and runner.open_night(config, None)
print("ready", flush=True)
if planned:
    runner.run_step(planned, step.name)
else:
    (runner.run_ingest if step.name == "ingest" else runner.open_night)(config, None)
print("done", flush=True)
"""


class CrashError(RuntimeError):
    """A process that was to be killed has failed by itself."""


def write_night(folder: Path) -> Path:
    """Small gzipped logs, and a config whose model passes."""
    world = Simulation(users=400, items=100, days=4, requests=4, new_items=5).world()
    (folder / "logs").mkdir(parents=True)
    for number, day in enumerate(world.dates):
        with pa.output_stream(folder / "logs" / f"{day}.csv.gz") as log:
            pyarrow.csv.write_csv(world.day(number), log)
    config = {
        "name": "night",
        "sources": {"impressions": {"path": str(folder / "logs" / "*.csv.gz")}},
        "split": {"by": "time"},
        "model": {"kind": "bpr", "factors": 8},
        "gate": {"rules": [{"metric": "ndcg@10", "min": 0.01}]},
    }
    (folder / "night").mkdir()
    (folder / "night" / "fairrec.yaml").write_text(yaml.safe_dump(config))
    return folder / "night" / "fairrec.yaml"


def copy_of(config: Path, folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return Path(shutil.copytree(config.parent, folder)) / config.name


def do(config: Path, step: str) -> None:
    settings = load_config(config)
    if step == "ingest":
        runner.run_ingest(settings, None)
    elif step == "plan":
        runner.open_night(settings, None)
    else:
        runner.run_step(runner.open_night(settings, None), step)


def contents(config: Path) -> dict[str, list]:
    """A hash of each row of every table, and every finished model and report."""
    warehouse = Warehouse(load_config(config).warehouse)
    found = {"files on disk": sorted(path.parent.name for path in warehouse.path.glob("models/*/manifest.json"))}
    found["files on disk"] += sorted(path.name for path in warehouse.path.glob("reports/*/[!.]*"))
    for log in warehouse.path.glob("*/_delta_log"):
        if table := warehouse.read(log.parent.name):
            rows = table.to_pandas().drop(columns=list(INCIDENTAL), errors="ignore")
            rows = rows.astype({field.name: str for field in table.schema if pa.types.is_nested(field.type)})
            found[log.parent.name] = sorted(hash_pandas_object(rows, index=False))
    return found


def differences(config: Path, expected: dict[str, list]) -> list[str]:
    found = contents(config)
    return [table for table in sorted({*found, *expected}) if found.get(table) != expected.get(table)]


def has_one_champion(config: Path) -> bool:
    settings = load_config(config)
    entries = Ledger(Warehouse(settings.warehouse), settings.name).entries()
    return len(entries) == 1 and bool(load_champion(settings.warehouse, settings.name).recommend("anyone"))


def kill(config: Path, step: str, after: float, file_size: int = 0) -> float | None:
    """Start a step and SIGKILL its whole process tree. If it was done before that, return how long it took."""
    return kill_after(VICTIM, after, str(config), step, str(file_size))


def kill_after(code: str, seconds: float, *arguments: str) -> float | None:
    """Run `code`, and kill it `seconds` after it prints `ready`. If it has printed `done`, return how long it took.

    Raises `CrashError` if it failed by itself, as that shows nothing about a kill.
    """
    # -B, because a limit on file size would leave bytecode that is cut short.
    command = [sys.executable, "-B", "-c", TELL_OF_A_CRASH + code, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
    with subprocess.Popen(command, start_new_session=True, **pipes) as victim:
        output = b"".join(takewhile(lambda line: line != b"ready\n", victim.stdout))
        start = time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            victim.communicate(timeout=seconds)
        took = time.monotonic() - start
        own_exit_code = victim.poll()
        with suppress(ProcessLookupError):
            os.killpg(victim.pid, signal.SIGKILL)
        output += victim.communicate()[0]
    lines = output.decode(errors="replace").splitlines()
    is_done = "done" in lines
    was_killed = own_exit_code is None and victim.returncode == -signal.SIGKILL
    if "crashed" in lines or not (was_killed or (is_done and victim.returncode == 0)):
        raise CrashError("\n".join(["The process failed before it was killed. Its output ends:", *lines[-40:]]))
    return took if is_done else None


def fails_on_a_full_disk(config: Path, step: str) -> bool:
    try:
        kill(config, step, 600, file_size=4096)
    except CrashError as crash:
        if os.strerror(errno.EFBIG) not in str(crash):
            raise
        return True
    return False


def killed_copy(before: Path, folder: Path, step: str, seconds: dict[str, float], rng: random.Random) -> Path:
    """A copy in which `step` died at a random moment. `seconds` learns how long the step takes."""
    while True:
        config = copy_of(before, folder)
        delay = rng.uniform(0, seconds[step])
        if (took := kill(config, step, delay)) is None:
            return config
        seconds[step] = min(took, delay)


def refuses(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except InputError:
        return True
    return False


def kills(start: Path, states: dict, seconds: dict[str, float], rounds: int, results: Results) -> None:
    rng = random.Random(0)
    count = 0
    damaged = []
    champions = 0
    for _ in range(rounds):
        config = start
        for step in STEPS:
            before = copy_of(config, start.parents[1] / "before")
            for _ in range(1 if step.stage else 4):  # a kill of a Spark step costs a new JVM
                config = killed_copy(before, start.parents[1] / "killed", step.name, seconds, rng)
                do(config, step.name)
                count += 1
                if wrong := differences(config, states[step.name]):
                    damaged.append(f"{step.name}: {', '.join(wrong)}")
        champions += has_one_champion(config)
    results.check("kills", count, ">=", 50)
    results.check("kills after which a table differs", len(damaged), "==", 0)
    if damaged:
        results.report("which", "; ".join(damaged))
    results.check("killed nights that end with one champion, which loads", champions, "==", rounds)


def other_faults(copies: dict[str, Path], final: dict[str, list], folder: Path, results: Results) -> None:
    def check(name: str, noticed: bool, config: Path) -> None:
        run_night(load_config(config))
        results.check(name, noticed and not differences(config, final) and has_one_champion(config), "==", 1)

    config = copy_of(copies["ingest"], folder / "race")
    command = [sys.executable, "-m", "fairrec", "run", "-c", str(config)]
    racers = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)]
    check("two nights race: both pass, same tables", [racer.wait() for racer in racers] == [0, 0], config)

    config = copy_of(copies["gate"], folder / "full")
    check("a write fails: noticed, then same tables", fails_on_a_full_disk(config, "gate"), config)

    config = copy_of(copies["score"], folder / "model")
    for arrays in config.parent.glob("warehouse/models/*/arrays.safetensors"):
        arrays.write_bytes(arrays.read_bytes()[:100])
    check("a model is cut short: refused, then same tables", refuses(lambda: do(config, "score")), config)

    config = copy_of(copies["ingest"], folder / "gzip")
    log = next(folder.glob("logs/*.gz"))
    whole = log.rename(folder / "whole.gz")
    log.write_bytes(whole.read_bytes()[:-1000])
    noticed = refuses(lambda: do(config, "ingest")) and "events" not in contents(config)
    whole.replace(log)
    check("a gzip log is cut short: refused, then same tables", noticed, config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="nights, each with 26 kills")
    rounds = parser.parse_args().rounds
    results = Results("faults")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = write_night(folder)
        copies = {}
        states = {}
        seconds = {}
        for step in STEPS:
            copies[step.name] = copy_of(config, folder / f"before-{step.name}")
            start = time.monotonic()
            do(config, step.name)
            # A new JVM is slower than this warm one.
            seconds[step.name] = (time.monotonic() - start) * (3 if step.stage else 1)
            states[step.name] = contents(config)
        other_faults(copies, contents(config), folder, results)
        kills(copies["ingest"], states, seconds, rounds, results)
    results.finish()


if __name__ == "__main__":
    main()
