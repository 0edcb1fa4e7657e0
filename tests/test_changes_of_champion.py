import getpass
import json
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from scipy import sparse

from fairrec import InputError, load_champion
from fairrec.io.readers.id_lists import read_ids
from fairrec.operations.forget import stop_serving
from fairrec.operations.pruning import prune_models
from fairrec.operations.retention import plan_retention
from fairrec.registry.artifacts import Artifact
from fairrec.registry.forgotten import add_forgotten
from fairrec.registry.models import Manifest, open_model, save_files, save_model
from fairrec_core.cold_start.encoder import ContentEncoder
from fairrec_core.cold_start.features import ContentFeatures
from fairrec_core.cold_start.layers import Dense
from fairrec_core.data import Catalogue, Vocabulary
from fairrec_core.scoring import Model, VectorScorer
from tests.operations_support import ORIGIN, Slot, actions

BACK = ("rollback", "--reason", "clicks fell")


@pytest.fixture
def slot(tmp_path):
    return Slot(tmp_path)


def damage(slot, model_id):
    (slot.warehouse.model_folder(model_id) / "arrays.safetensors").write_bytes(b"")


def forget(slot, *users):
    add_forgotten(slot.warehouse, users)
    return stop_serving(slot.config)


def prune(slot, **retention):
    slot.edit(retention=retention)
    return prune_models(slot.warehouse, plan_retention(slot.config))


def test_each_rollback_goes_further_back_and_never_to_a_model_that_was_left(slot):
    first, second, _ = (slot.crown(weight) for weight in (1, 2, 3))
    slot(*BACK)
    assert slot.champion.model_id == second
    slot.crown(4)
    for expected in (second, first):
        slot(*BACK)
        assert slot.champion.model_id == expected
    with pytest.raises(InputError, match="no earlier champion"):
        slot(*BACK)
    last = json.loads(slot("history", "--json"))["ledger"][-1]
    assert (last["who"], last["reason"], last["previous_id"]) == (getpass.getuser(), "clicks fell", second)


def test_a_rollback_can_be_taken_back(slot):
    first, second, third = (slot.crown(weight) for weight in (1, 2, 3))
    for target in (first, third):
        slot(*BACK, "--to", target)
        assert slot.champion.model_id == target
    with pytest.raises(InputError, match="already"):
        slot(*BACK, "--to", third)
    damage(slot, second)
    with pytest.raises(InputError, match="cut short"):
        slot(*BACK, "--to", second)
    with pytest.raises(InputError, match="never been the champion of feed"):
        slot(*BACK, "--to", slot.crown(4, name="other"))
    assert slot.champion.model_id == third


def test_a_list_of_users_or_a_bare_item_is_not_taken_for_an_unknown_one(slot):
    slot.crown(1)
    with pytest.raises(InputError, match="one user at a time"):
        slot.champion.recommend(["ann"])
    with pytest.raises(InputError, match="list of ids"):
        slot.champion.recommend("ann", exclude="item7")


def test_a_change_needs_a_reason(slot):
    slot.crown(1)
    slot("retire", exit_code=2)
    with pytest.raises(InputError, match="reason is empty"):
        slot("retire", "--reason", " ")
    assert actions(slot.warehouse, "feed") == ["promote"]


def test_retire_names_the_rollback_that_undoes_it(slot):
    only = slot.crown(1)
    assert f"`fairrec rollback --to {only}`" in slot("retire", "--reason", "by mistake")
    slot(*BACK, "--to", only)
    assert slot.champion.model_id == only


@pytest.mark.parametrize("command", ["status", "history"])
def test_a_mistyped_warehouse_is_not_taken_for_a_new_one(slot, command):
    slot.edit(warehouse="warehuose")
    with pytest.raises(InputError, match=r"no warehouse at .*warehuose"):
        slot(command)


def test_a_damaged_champion_can_be_retired_and_is_no_rollback_target(slot):
    first = slot.crown(1)
    damage(slot, slot.crown(2))
    slot("retire", "--reason", "disk failed")
    assert (slot.ledger.champion().action, slot.ledger.champion().reason) == ("retire", "disk failed")
    assert "has no champion" in slot("status")
    with pytest.raises(InputError, match="no champion to retire"):
        slot("retire", "--reason", "again")
    slot(*BACK)
    assert slot.champion.model_id == first


def crown_with_encoder(slot):
    """An item's vector is 9 if its category is x, and -9 if it is y."""
    items = Catalogue(pa.table({"item_id": ["a", "b"], "categories": [["x"], ["y"]], "popularity": [0.5, 0.0]}))
    features = replace(ContentFeatures.learn(items), categories=["x", "y"])
    encoder = ContentEncoder(features, (Dense(np.array([[9, 0], [-9, 0]], np.float32), np.zeros(2, np.float32)),))
    scorer = VectorScorer.of(np.array([[1.0]]), np.array([[2.0], [1.0]]))
    model = Model(scorer, Vocabulary(["ann"]), items.ids, encoder)
    history = sparse.csr_array(np.array([[True, False]]))
    return slot.enter(save_model(slot.warehouse, model, ORIGIN, items, history).model_id)


def add_item(slot, item, category, first_day=date(2025, 1, 3)):
    row = pa.table({"item_id": [item], "categories": [[category]], "first_day": [first_day]})
    write_deltalake(slot.warehouse.uri("items"), row, mode="append")


def test_extend_mixes_new_items_in_and_keeps_the_history(slot):
    earlier = slot.crown(1)
    parent = crown_with_encoder(slot)
    add_item(slot, "b", "x")
    add_item(slot, "0 sorts first", "x")
    add_item(slot, "not out yet", "x", date(2099, 1, 1))
    assert "Took in 1 new item." in slot("extend")
    assert open_model(slot.warehouse, slot.champion.model_id).manifest.origin.parent == parent
    assert "has all" in slot("extend")
    add_item(slot, "z", "y")
    slot("extend")
    assert slot.champion.recommend("ann") == [("0 sorts first", 9.0), ("b", 1.0), ("z", -9.0)]
    assert actions(slot.warehouse, "feed") == ["promote", "promote", "extend", "extend"]
    for expected in (parent, earlier):
        slot(*BACK)
        assert slot.champion.model_id == expected


def test_extend_needs_an_encoder(slot):
    slot.crown(1)
    with pytest.raises(InputError, match="no item encoder"):
        slot("extend")


def test_a_model_kept_by_its_team_is_left_alone(slot):
    artifact = Artifact(uri="models:/ranker/1", digest="0" * 64)
    theirs = slot.enter(save_files(slot.warehouse, Manifest(origin=ORIGIN, artifact=artifact), {}).model_id)
    assert forget(slot, "ann") == ([], [])
    with pytest.raises(InputError, match="no item encoder"):
        slot("extend")
    slot.crown(1)
    slot(*BACK)
    assert slot.ledger.champion().model_id == theirs


def test_every_names_champion_forgets_and_serves_the_others_as_before(slot):
    damage(slot, slot.crown(3, name="broken"))
    slot.crown(1), slot.crown(2, name="other")
    before = slot.champion.recommend("bob")
    _, (problem,) = forget(slot, "ann")
    assert "cut short" in problem
    assert not slot.champion.knows("ann") and not load_champion(slot.warehouse.path, "other").knows("ann")
    assert slot.champion.recommend("ann") == slot.champion.recommend("a stranger")
    assert slot.champion.recommend("bob") == before
    forget(slot, "ann", "a stranger")
    assert actions(slot.warehouse, "feed") == ["promote", "forget"]


@pytest.mark.parametrize("pruned", [False, True])
def test_no_rollback_brings_a_forgotten_user_back(slot, pruned):
    for weight in (1, 2, 3):
        slot.crown(weight)
    forget(slot, "bob")
    for weight in (2, 1):
        if pruned:
            prune(slot, runs_days=0)
        slot(*BACK)
        assert not slot.champion.knows("bob")
        assert slot.champion.score("ann", ["a"]).tolist() == [weight]


def test_maintenance_spares_every_champion_and_the_rollback_targets(slot):
    models = [slot.crown(weight) for weight in (1, 2, 3, 4)]
    other = slot.crown(5, name="other")
    assert prune(slot, rollbacks=0) == (0, [])  # all are within their retention
    assert prune(slot, runs_days=0, rollbacks=2) == (1, [])
    assert {path.name for path in (slot.warehouse.path / "models").iterdir()} == {*models[1:], other}
    with pytest.raises(InputError, match="past `retention`"):
        slot(*BACK, "--to", models[0])


def test_a_successor_that_is_not_the_models_child_is_refused(slot):
    first = slot.crown(1)
    second = slot.crown(2, name="other")
    slot.crown(3)
    (slot.warehouse.model_folder(first) / "successor.txt").write_text(second)
    with pytest.raises(InputError, match="not its child"):
        slot(*BACK)


def test_a_list_of_ids_may_come_from_a_spreadsheet_but_has_one_column(tmp_path):
    (path := tmp_path / "ids.csv").write_bytes('\ufeff"007",,\r\n,,\r\n 7 ;;\r\n"Doe, J"'.encode())
    assert read_ids(path) == ["007", "7", "Doe, J"]
    path.write_text("ann\nbob,2025-01-02")
    with pytest.raises(InputError, match="line 2: it has 2 cells"):
        read_ids(path)


@pytest.mark.parametrize(("words", "says"), [((), "none was given"), (("--file", "absent.txt"), "cannot read")])
def test_forget_needs_users(slot, words, says):
    with pytest.raises(InputError, match=says):
        slot("forget", *words)
