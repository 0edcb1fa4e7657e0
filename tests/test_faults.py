"""A seeded few of the faults that `make bench NAME=faults` plants."""

import random
import shutil

import pytest

from benchmarks import faults
from fairrec import InputError
from fairrec.pipeline.graph import STEPS
from fairrec.pipeline.runner import run_step

pytestmark = pytest.mark.spark
NAMES = [step.name for step in STEPS]


def rewind(copied, step):
    """Make the repaired night stand before `step`, with whatever rows its first attempt wrote."""
    night = copied.promoted
    for later in NAMES[NAMES.index(step) :]:
        night.result_path(later).unlink()
    shutil.rmtree(copied.warehouse.uri("ledger"))
    if step != "promote":
        shutil.rmtree(night.decision_folder)
    return night


@pytest.mark.parametrize(("step", "seconds"), [("evaluate", 10.0), ("gate", 3.0), ("promote", 0.3)])
def test_a_killed_step_runs_again_to_the_same_tables(copied, tmp_path_factory, step, seconds):
    expected = faults.contents(copied.path)
    rewind(copied, step)
    config = faults.killed_copy(copied.path, tmp_path_factory.mktemp("killed"), step, {step: seconds}, random.Random(0))
    for later in NAMES[NAMES.index(step) :]:
        faults.do(config, later)
    assert faults.differences(config, expected) == []
    assert faults.has_one_champion(config)


def test_a_gate_that_cannot_write_fails_and_leaves_no_decision(copied):
    night = rewind(copied, "gate")
    assert faults.fails_on_a_full_disk(copied.path, "gate")
    assert not night.is_decided


def test_a_candidate_cut_short_is_refused_and_then_trained_again(copied):
    night = rewind(copied, "score")
    models = night.models
    (copied.warehouse.model_folder(models["candidate"]) / "arrays.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="cut short"):
        run_step(night, "score")
    assert run_step(night, "train").facts.models == models
    assert (copied.warehouse.model_folder(models["candidate"]) / "arrays.safetensors").stat().st_size > 0
