"""Which ids `forget` takes, and the notes that it clears."""

import json

import pytest

from fairrec import InputError
from fairrec.io.files import write_json, write_whole
from fairrec.operations.forget import forget
from fairrec.operations.notes import CLEARED, clear_notes
from fairrec.pipeline.context import StepResult
from fairrec.registry.forgotten import forgotten_hashes, user_hash
from tests.operations_support import Slot


@pytest.fixture
def slot(tmp_path):
    return Slot(tmp_path)


@pytest.mark.spark
def test_every_file_counts_and_ids_are_trimmed_as_in_ingest(spark, slot):
    slot.crown(1)
    outcome = slot.warehouse.work_folder("ingest") / "feed" / "latest.json"
    write_json(outcome, StepResult(status="bad_input", notes=["log.csv, line 3: 'u23,a,b' has 3 cells."]))
    (slot.folder / "a.txt").write_text("ann\n")
    (slot.folder / "b.txt").write_text("cy\n")
    slot("forget", "u23\r", "\u00a0bob ", "--file", slot.folder / "a.txt", "--file", slot.folder / "b.txt")
    assert forgotten_hashes(slot.warehouse) == set(map(user_hash, ["u23", "bob", "ann", "cy"]))
    assert not slot.champion.knows("ann")
    assert not slot.champion.knows("bob")
    assert StepResult.at(outcome) == StepResult(status="bad_input", notes=[CLEARED])


@pytest.mark.spark
def test_an_id_is_forgotten_in_both_forms_of_unicode_and_counts_once(spark, slot):
    slot.crown(1)
    erasure = forget(slot.config, ["zoe\u0308"])
    assert forgotten_hashes(slot.warehouse) == {user_hash("zoe\u0308"), user_hash("zo\u00eb")}
    assert (erasure.users, erasure.unknown) == (1, 1)


@pytest.mark.spark
@pytest.mark.parametrize("command", [("forget", "ann"), ("maintain",)])
def test_example_lists_do_not_outlive_their_users_or_their_run(spark, slot, command):
    page = slot.warehouse.path / "examples/feed/2025-01-02-0123456789abcdef.html"
    write_whole(page, b"a list")
    slot(*command)
    assert not page.exists()


@pytest.mark.parametrize(("given", "says"), [([" \r"], "is empty"), ("ann", "a list of ids")])
def test_what_names_no_user_is_refused(slot, given, says):
    with pytest.raises(InputError, match=says):
        forget(slot.config, given)


def test_only_the_notes_that_name_a_user_are_cleared(slot):
    naming = ["user_id is 'u23'.", repr("a\tu23\tb"), "request u23_7 is too long", repr("dom\\jo"), "a.b@x.org, 5"]
    others = ["user_id is 'u234'.", "menu23 is unknown", "a-b@x.org"]
    folder = slot.warehouse.work_folder("0123456789abcdef")
    write_json(folder / "train.json", StepResult(notes=naming + others, facts={"users": 3}))
    theirs = {"notes": ["u23"], "digest": "0"}
    write_json(folder / "outside" / "statement.json", theirs)
    clear_notes(slot.warehouse, ["u23", "dom\\jo", "a.b@x.org"])
    assert StepResult.at(folder / "train.json") == StepResult(notes=[CLEARED] * 5 + others, facts={"users": 3})
    assert json.loads((folder / "outside" / "statement.json").read_text()) == theirs
