"""What steps hand on is stored as the first release stored it, so a run which that release left unfinished goes on."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from fairrec import Decision, InputError
from fairrec.io.files import write_json
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.runner import recorded, run_step
from fairrec.pipeline.steps.enter import enter
from fairrec.registry.models import open_model
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run


@pytest.fixture
def night(tmp_path):
    with tarfile.open(Path(__file__).parent / "warehouses" / "v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    warehouse = Warehouse(tmp_path / "warehouse")
    (run,) = Run.find(warehouse)
    return RunContext(warehouse, run)


def stored(night, step):
    return json.loads(night.result_path(step.name).read_bytes())


def test_each_released_output_is_read_as_its_type_and_stored_as_it_was(night):
    for step in (graph.SPLIT, graph.PAIRS, graph.DATASET, graph.TRAIN, graph.SCORE, graph.EVALUATE, graph.GATE):
        released = stored(night, step)
        output = night.output(step)
        assert (type(output), output.model_extra) == (step.output, {})
        write_json(night.result_path(step.name), StepResult(**released | {"facts": output}))
        assert stored(night, step) == released


def test_a_run_that_the_first_release_left_before_its_gate_gets_its_verdict(night):
    released = Decision.read(night.decision_folder)
    facts = stored(night, graph.GATE)["facts"]
    shutil.rmtree(night.decision_folder)
    night.result_path("gate").unlink()
    assert run_step(night, "gate").status == "blocked"
    assert stored(night, graph.GATE)["facts"] == facts
    decision = Decision.verify(night.decision_folder)
    assert (decision.models, decision.lineage) == (released.models, released.lineage)
    assert list(decision.trials) == list(released.trials) != []


@pytest.mark.filterwarnings("error:Pydantic serializer warnings")
def test_a_run_that_the_first_release_left_before_training_is_trained(night):
    released = stored(night, graph.TRAIN)["facts"]
    shutil.rmtree(night.decision_folder)
    for step in ("train", "score", "evaluate", "gate"):
        night.result_path(step).unlink()
    output = run_step(night, "train").facts
    assert night.output(graph.TRAIN) == output
    facts = stored(night, graph.TRAIN)["facts"]
    assert (facts.keys(), facts["trials"][0].keys()) == (released.keys(), released["trials"][0].keys())


@pytest.mark.parametrize("repeats", [False, True])
def test_a_candidate_says_whether_it_is_judged_with_repeats(night, repeats):
    config = night.run.stored_config
    config["evaluation"]["repeats"] = repeats
    shutil.rmtree(night.decision_folder)
    night.result_path("train").unlink()
    origin = open_model(night.warehouse, run_step(night, "train").facts.models["candidate"]).manifest.origin
    assert (origin.repeats, "evaluation" in origin.recipe) == (repeats, repeats)


def test_a_run_that_enters_its_champion_is_judged_without_an_output_of_train(night):
    champion = night.models["candidate"]
    night = RunContext(night.warehouse, replace(night.run, champion_id=champion))
    shutil.rmtree(night.decision_folder)
    night.result_path("train").unlink()
    recorded(night.result_path("enter"), lambda: enter(night, "feed"))
    run_step(night, "gate")
    decision = Decision.verify(night.decision_folder)
    assert (decision.lineage["Model"], decision.trials) == (f"{champion}, the champion of feed", ())
    assert any(note.startswith("This is no night") for note in decision.notes)


def test_an_earlier_releases_output_of_promote_is_read(night):
    write_json(night.result_path("promote"), {"status": "done", "notes": ["It waits."], "facts": {"promoted": False}})
    assert not night.output(graph.PROMOTE).promoted


def test_a_step_that_met_bad_input_has_no_output(night):
    with pytest.raises(InputError, match="its verdict is fail"):
        run_step(night, "promote")
    assert stored(night, graph.PROMOTE)["facts"] == {}
    assert night.find_output(graph.PROMOTE) is None
