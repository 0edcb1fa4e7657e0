"""A benchmark must not report a failure as a success."""

import json

import pytest

from benchmarks import faults, harness
from tests.operations_support import Slot

READY = "import atexit, os, threading; print('ready', flush=True); "
WAIT = "threading.Event().wait"


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "BUILD", tmp_path)
    results = harness.Results("trial")
    results.report("seconds", 0)
    results.check("recall", 0.5, ">=", 0.5)
    return results


def targets_met(tmp_path):
    return [row["met"] for row in json.loads((tmp_path / "benchmarks" / "trial.json").read_text())]


def test_a_benchmark_that_meets_its_targets_ends_quietly(results, tmp_path):
    results.finish()
    assert targets_met(tmp_path) == [None, True]


@pytest.mark.parametrize("gap", [0.2, float("nan")])
def test_a_missed_target_is_written_down_and_fails_the_benchmark(results, tmp_path, gap):
    results.check("gap", gap, "<", 0.1)
    with pytest.raises(SystemExit) as ending:
        results.finish()
    assert ending.value.code == "trial missed its target for: gap."
    assert targets_met(tmp_path) == [None, True, False]


def test_a_process_counts_as_killed_only_while_it_is_at_work():
    assert faults.kill_after(f"{READY}{WAIT}()", 0) is None
    assert faults.kill_after(f"{READY}print('done')", 600) > 0


@pytest.mark.parametrize(
    "code",
    ["1 / 0", f"{READY}1 / 0", f"{READY}os._exit(1)", f"{READY}os._exit(0)", f"{READY}os.kill(os.getpid(), 9)"],
    ids=["at its start", "an exception", "an exit code", "an early end", "killed by another"],
)
def test_a_crash_is_no_kill(code):
    with pytest.raises(faults.CrashError):
        faults.kill_after(code, 600)


def test_a_crash_is_no_kill_although_the_process_has_not_ended_yet():
    code = f"import atexit, threading; atexit.register({WAIT}); atexit.register(print, 'ready', flush=True); 1 / 0"
    with pytest.raises(faults.CrashError, match="ZeroDivisionError"):
        faults.kill_after(code, 0)


def test_a_step_that_fails_for_another_reason_does_not_pass_for_a_full_disk(tmp_path):
    with pytest.raises(faults.CrashError, match="has no events yet"):
        faults.fails_on_a_full_disk(Slot(tmp_path).path, "gate")
