import shutil
from datetime import timedelta

import pytest

from fairrec import InputError
from fairrec.io.files import write_json
from fairrec.pipeline.context import StepResult
from fairrec.pipeline.runner import run_step
from fairrec.pipeline.steps.plan import plan
from fairrec.pipeline.wording import sentences
from fairrec.registry.ledger import Entry, Ledger

pytestmark = pytest.mark.spark


@pytest.fixture
def passed(copied):
    """The repaired night, between its gate and its promotion."""
    shutil.rmtree(copied.warehouse.uri("ledger"))
    return copied.promoted


def entries(night):
    return [(entry.action, entry.model_id) for entry in Ledger(night.warehouse, "demo").entries()]


def crown_another(copied, days_later=0, action="promote"):
    model, day = copied.blocked.models["release"], copied.blocked.run.day + timedelta(days_later)
    Ledger(copied.warehouse, "demo").append(lambda _: Entry("demo", day, action, model))
    return action, model


def test_a_gate_marked_successful_by_hand_promotes_nothing(copied, passed):
    write_json(copied.blocked.result_path("gate"), StepResult())
    with pytest.raises(InputError, match="its verdict is fail"):
        run_step(copied.blocked, "promote")
    assert not entries(passed)


def test_a_gate_that_never_ran_promotes_nothing(passed):
    shutil.rmtree(passed.decision_folder)
    with pytest.raises(InputError, match="no finished decision"):
        run_step(passed, "promote")
    assert not entries(passed)


def test_a_model_changed_after_the_gate_is_refused(passed):
    (passed.warehouse.model_folder(passed.models["release"]) / "arrays.safetensors").write_bytes(b"other")
    with pytest.raises(InputError, match="cut short or changed"):
        run_step(passed, "promote")
    assert not entries(passed)


def test_rules_changed_after_the_gate_are_refused(copied, passed):
    copied.edit(gate={"rules": [{"metric": "ndcg@10", "min": 0.9}]})
    with pytest.raises(InputError, match="changed after the verdict"):
        run_step(passed, "promote")
    assert passed.result("promote").status == "bad_input"
    assert not entries(passed)


def test_a_champion_changed_after_the_plan_makes_a_new_run(copied, passed):
    other = crown_another(copied)
    with pytest.raises(InputError, match="out of date"):
        run_step(passed, "promote")
    assert entries(passed) == [other]
    again = plan(copied.config, copied.warehouse)
    assert again.run_id != passed.run.run_id
    assert again.champion_id == other[1]


def test_a_backfill_never_replaces_a_later_champion(copied, passed):
    tonight = crown_another(copied, days_later=1)
    assert "is newer, and stays" in sentences(run_step(passed, "promote"))[0]
    assert entries(passed) == [tonight]
    assert plan(copied.config, copied.warehouse).champion_id is None


def test_promoting_twice_does_nothing_also_after_a_rollback(copied, passed):
    assert run_step(passed, "promote").facts.promoted
    rollback = crown_another(copied, action="rollback")
    assert not run_step(passed, "promote").facts.promoted
    assert entries(passed) == [("promote", passed.models["release"]), rollback]


def test_a_night_is_not_planned_on_a_damaged_champion(copied):
    (copied.warehouse.model_folder(copied.promoted.models["release"]) / "items.parquet").write_bytes(b"")
    copied.edit(seed=1)
    with pytest.raises(InputError, match="fairrec retire"):
        plan(copied.config, copied.warehouse)


def test_a_day_without_logs_is_refused(copied):
    with pytest.raises(InputError, match="Look for late logs"):
        plan(copied.config, copied.warehouse, copied.promoted.run.day + timedelta(1))
