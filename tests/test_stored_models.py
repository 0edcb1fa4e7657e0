import hashlib
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fairrec import InputError, load_champion
from fairrec.io.files import write_whole
from fairrec.registry.artifacts import Artifact
from fairrec.registry.forgotten import user_hash, without_users
from fairrec.registry.ledger import Entry, Ledger
from fairrec.registry.models import Manifest, Origin, open_model, save_files, save_model
from fairrec.warehouse import Warehouse
from fairrec.warehouse.boundaries import TrainingCoverage
from fairrec_core.data import Catalogue, Vocabulary
from fairrec_core.scoring import Model, VectorScorer

ORIGIN = Origin(recipe={}, seen=TrainingCoverage(through=date(2025, 1, 1)))


def crown(warehouse, origin=ORIGIN):
    warehouse.create()
    items = Catalogue(pa.table({"item_id": ["007", "7", "7.0"]}))
    scorer = VectorScorer.of(np.array([[1.0], [-3.0]]), np.array([[1.0], [2.0], [3.0]]))
    model = Model(scorer, Vocabulary(["up", "7"]), items.ids, facts={"epsilon": 2.0})
    history = sparse.csr_array(np.array([[0, 0, 1], [0, 0, 0]], bool))
    stored = save_model(warehouse, model, origin, items, history)
    enter(warehouse, stored.model_id)
    return stored


def enter(warehouse, model_id):
    Ledger(warehouse, "feed").append(lambda _: Entry("feed", date(2025, 1, 2), "promote", model_id))


def test_the_champion_serves_what_was_stored(tmp_path):
    assert crown(Warehouse(tmp_path)).model.facts == {"epsilon": 2.0}
    champion = load_champion(tmp_path, "feed")
    assert champion.recommend("up") == [("7", 2.0), ("007", 1.0)]
    assert champion.recommend("7", k=1, exclude=["007", "unheard of"]) == [("7", -6.0)]
    assert champion.recommend("stranger", k=1) == [("007", -1.0)]
    assert [champion.knows(user) for user in ("up", 7, "007")] == [True, True, False]
    assert champion.score("up", ["7.0", "unheard of"]).tolist() == [3.0, 2.0]


def test_a_champion_judged_with_repeats_serves_clicked_items_and_so_does_its_successor(tmp_path):
    warehouse = Warehouse(tmp_path)
    stored = crown(warehouse, ORIGIN.model_copy(update={"recipe": {"evaluation": {"repeats": True}}}))
    assert load_champion(tmp_path, "feed").recommend("up", k=2) == [("7.0", 3.0), ("7", 2.0)]
    enter(warehouse, without_users(stored, {user_hash("7")}).model_id)
    successor = load_champion(tmp_path, "feed")
    assert not successor.knows("7")
    assert successor.recommend("up", exclude=["7"]) == [("7.0", 3.0), ("007", 1.0)]


def test_each_kind_of_stored_model_answers_for_itself(tmp_path):
    warehouse = Warehouse(tmp_path)
    ours = open_model(warehouse, crown(warehouse).model_id)
    assert (ours.uri, ours.scorable()) == (str(tmp_path / "models" / ours.model_id), ours)
    assert without_users(ours, {user_hash("up")}) != ours

    artifact = Artifact(uri="models:/ranker/1", digest="0" * 64)
    theirs = open_model(warehouse, save_files(warehouse, Manifest(origin=ORIGIN, artifact=artifact), {}).model_id)
    assert (theirs.uri, theirs.artifact) == (artifact.uri, artifact)
    assert without_users(theirs, {user_hash("up")}) == theirs
    with pytest.raises(InputError, match="kept by its team"):
        theirs.scorable()


def test_the_id_follows_from_the_content(tmp_path):
    assert crown(Warehouse(tmp_path / "a")).model_id == crown(Warehouse(tmp_path / "b")).model_id


@pytest.mark.parametrize("name", ["arrays.safetensors", "users.parquet", "history.safetensors", "manifest.json"])
def test_a_champion_cut_short_is_an_error_and_not_no_champion(tmp_path, name):
    path = tmp_path / "models" / crown(Warehouse(tmp_path)).model_id / name
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match=f"{name} is missing, cut short.*retire"):
        load_champion(tmp_path, "feed")


def test_a_champion_of_a_newer_format_is_refused_whatever_else_its_manifest_holds(tmp_path):
    warehouse = Warehouse(tmp_path)
    warehouse.create()
    manifest = b'{"format": 3}'
    model_id = hashlib.sha256(manifest).hexdigest()[:20]
    write_whole(warehouse.model_folder(model_id) / "manifest.json", manifest)
    enter(warehouse, model_id)
    with pytest.raises(InputError, match=r"manifest\.json has format 3.*Upgrade"):
        load_champion(tmp_path, "feed")


@pytest.mark.parametrize(
    ("champion", "tonight", "says"),
    [
        ({"through": date(2025, 1, 5)}, {}, None),
        ({"through": date(2025, 1, 6)}, {}, "up to 2025-01-06"),
        ({}, {"by": "hash", "gate_share": 0.1}, "now the gate's"),
        ({"by": "hash", "gate_share": 0.1}, {"by": "hash", "gate_share": 0.1}, None),
    ],
)
def test_a_champion_that_saw_the_gates_data_is_found_out(champion, tonight, says):
    usual = {"through": date(2025, 1, 5), "gate_side": 0.4}
    why = TrainingCoverage(**usual | champion).saw_the_events(TrainingCoverage(**usual | tonight))
    assert says in why if says else why is None
