"""Where `plan` cuts a night's events. None of this needs Spark."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from fairrec.pipeline import graph
from fairrec.pipeline.choices import last_choice
from fairrec.pipeline.context import RunContext, StepResult
from fairrec.pipeline.outputs import TrainOutput
from fairrec.pipeline.steps.plan import plan
from fairrec.registry.models import Origin, save_model
from fairrec.warehouse.boundaries import TrainingCoverage
from fairrec_core.data import Vocabulary
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.tuning.recipe import Choice
from tests.operations_support import Slot

FIRST = date(2025, 1, 1)
USERS_A_DAY = 10
TUNED = [{"kind": "calibration", "over": "popularity"}]


@pytest.fixture
def slot(tmp_path):
    """On each of twelve days, ten other users click."""
    slot = Slot(tmp_path)
    users = range(12 * USERS_A_DAY)
    events = {"day": [FIRST + timedelta(n // USERS_A_DAY) for n in users], "user_id": [f"u{n}" for n in users]}
    write_deltalake(
        slot.warehouse.uri("events"), pa.table(events | {"clicked": [True] * len(users)}), partition_by="day"
    )
    return slot


def cut(slot, days, min_users=30, **sections):
    """The way, and the days of the gate's window and of tuning."""
    slot.edit(split={"min_users": min_users}, **sections)
    run = plan(slot.config, slot.warehouse, FIRST + timedelta(days - 1))
    return run.split, (run.day - run.tune_until).days, (run.tune_until - run.train_until).days


def crown(slot, kind, **seen):
    model = Model(VectorScorer.of(np.ones((1, 1)), np.ones((1, 1))), Vocabulary(["u0"]), Vocabulary(["a"]))
    origin = Origin(recipe={"model": {"kind": kind}, "remedies": []}, seen=TrainingCoverage(**seen))
    slot.enter(save_model(slot.warehouse, model, origin).model_id)


def test_tuning_gets_a_day_only_if_there_is_something_to_tune(slot):
    assert cut(slot, 2, min_users=10) == ("time", 1, 0)
    assert cut(slot, 3, min_users=10, remedies=TUNED) == ("time", 1, 1)


def test_days_are_pooled_until_the_gate_has_enough_users(slot):
    assert cut(slot, 12) == ("time", 3, 0)
    assert cut(slot, 12, remedies=TUNED) == ("time", 3, 3)
    assert cut(slot, 5) == ("hash", 0, 0)  # three days would be most of the clicks
    assert cut(slot, 12, min_users=1000) == ("hash", 0, 0)


def test_a_small_first_night_does_not_keep_the_hash_for_good(slot):
    crown(slot, "popular", by="hash", through=FIRST + timedelta(10))
    assert cut(slot, 12) == ("time", 3, 0)


def test_a_champion_that_we_cannot_fit_keeps_its_way_until_it_has_not_seen_the_window(slot):
    crown(slot, "vectors", by="hash", through=FIRST + timedelta(8), gate_share=0.1)
    assert cut(slot, 11) == ("hash", 0, 0)
    assert cut(slot, 12) == ("time", 3, 0)


@pytest.mark.parametrize(
    ("first", "second", "is_kept"),
    [
        ({"by": "time"}, {"by": "time", "gate_days": 2}, True),
        ({"by": "time"}, {"min_users": 30}, False),
        ({"by": "time"}, {"by": "hash"}, False),
        ({"by": "hash"}, {"by": "hash"}, True),
        ({"by": "hash"}, {"by": "time"}, True),
        ({"by": "hash"}, {"min_users": 20}, False),
    ],
    ids=str,
)
def test_auto_chooses_anew_if_the_gate_would_judge_what_it_was_tuned_on(slot, first, second, is_kept):
    slot.edit(model="auto", split=first)
    night = RunContext(slot.warehouse, plan(slot.config, slot.warehouse, FIRST + timedelta(10)))
    choice = Choice(model={"base": {"kind": "popular"}}, day=night.run.day)
    night.folder.mkdir(parents=True, exist_ok=True)
    result = StepResult(facts=TrainOutput(models={}, refused={}, without_cold_lists=[], trials=[], choice=choice))
    night.result_path(graph.TRAIN.name).write_text(result.model_dump_json())

    slot.edit(model="auto", split=second)
    run = plan(slot.config, slot.warehouse, FIRST + timedelta(11))
    assert (run.train_until < run.tune_until) == (run.split == "time" and not is_kept)
    assert last_choice(slot.warehouse, slot.config, run.boundaries, run.planned_at) == (choice if is_kept else None)
