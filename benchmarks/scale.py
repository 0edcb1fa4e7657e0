"""What Spark's work costs: two nights a factor of ten apart, batch scoring, and an ingest after a long history."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks import batch_scoring
from benchmarks.harness import Results
from fairrec import load_config, run_night
from fairrec.demo import write_demo
from fairrec.pipeline.context import StepResult
from fairrec.pipeline.graph import Step
from fairrec.pipeline.runner import RunListener, run_ingest
from fairrec_core.simulator import Simulation
from fairrec_core.simulator.scenarios import DEMO

GB = 2**30
PARTS = ["nights", "batch-scoring", "ingest"]


class Meter(RunListener):
    """Samples the memory of this process and all below it: the JVM and its Python workers."""

    def __init__(self) -> None:
        self.steps: dict[str, tuple[float, float]] = {}
        self.peak = 0
        threading.Thread(target=self._sample, daemon=True).start()

    def _sample(self) -> None:
        while True:
            self._look()
            time.sleep(0.5)

    def _look(self) -> None:
        with suppress(psutil.Error):
            tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
            self.peak = max(self.peak, sum(process.memory_info().rss for process in tree))

    def finished(self, step: Step, result: StepResult, seconds: float) -> None:
        self._look()  # a short step can fall between two samples
        self.steps[step.name] = (seconds, self.peak / GB)
        self.peak = 0
        print(step.name, *self.steps[step.name], file=sys.stderr, flush=True)


def night(users: int) -> dict[str, list[float]]:
    simulation = Simulation(users=users, items=20_000, days=7, slots=6, requests=40 / 42, randomized_share=0.1)
    remedies = [DEMO.remedies[0] | {"strength": 0.02}]  # one training, so that both sizes do the same work
    with tempfile.TemporaryDirectory() as folder:
        scenario = replace(DEMO, simulation=simulation, remedies=remedies)
        config = write_demo(Path(folder), scenario, spark={"small_data": False}).repaired
        command = [sys.executable, "-m", "benchmarks.scale", "--measure", str(config)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def nightly_ingest(history: int) -> float:
    """Seconds for one more day of 50,000 events. The last of three such nights counts, as the JVM is warm by then."""
    simulation = Simulation(users=8333, items=2000, days=history + 3, slots=6, requests=1)
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(write_demo(Path(folder), replace(DEMO, simulation=simulation)).repaired)
        for day in simulation.world().dates[history - 1 :]:
            start = time.monotonic()
            run_ingest(config, day)
        return time.monotonic() - start


def nights(results: Results, fewer_users: int) -> None:
    totals = []
    for users in (fewer_users, 10 * fewer_users):
        steps = night(users)
        size = f"{users * 40 / 1e6:g}M events"
        for step, (seconds, memory) in steps.items():
            results.report(f"{size}, {step}: seconds", seconds)
            results.report(f"{size}, {step}: peak GB", memory)
        totals.append(sum(seconds for seconds, _ in steps.values()))
        results.report(f"{size}: seconds", totals[-1])
    results.check("time for ten times the data", totals[1] / totals[0], "<=", 11)
    results.check("the larger night's peak GB", max(memory for _, memory in steps.values()), "<=", 8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--users", type=int, default=50_000, help="of the smaller night, each with 40 events")
    parser.add_argument("--measure", metavar="CONFIG", help="only run this night, and print its costs as JSON")
    options = parser.parse_args()
    if options.measure:
        meter = Meter()
        run_night(load_config(options.measure), listener=meter)
        print(json.dumps(meter.steps))
        return
    results = Results("scale")
    if "nights" in options.parts:
        nights(results, options.users)
    if "batch-scoring" in options.parts:
        batch_scoring.run(results)
    if "ingest" in options.parts:
        for history in (10, 100):
            results.report(f"a nightly ingest after {history} days of history: seconds", nightly_ingest(history))
    results.finish()


if __name__ == "__main__":
    main()
