"""Where a private model keeps what it knows of users, and that its own folder follows from the noised sums alone."""

import json
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from scipy import sparse

from fairrec import InputError
from fairrec.operations.forget import stop_serving
from fairrec.operations.pruning import prune_models
from fairrec.operations.retention import plan_retention
from fairrec.pipeline.runner import open_night, run_step
from fairrec.registry.forgotten import add_forgotten
from fairrec.registry.models import open_model, personal_folder, save_private_model
from fairrec_core.data import Catalogue, Vocabulary
from fairrec_core.federated.server import Server
from fairrec_core.federated.uploads import Rules
from fairrec_core.scoring import Model, VectorScorer
from tests.operations_support import ORIGIN, Slot

CLIP = 0.01
PRIVATE = {"kind": "federated", "rounds": 3, "factors": 2, "privacy": {"mode": "central", "epsilon": 1, "clip": CLIP}}


@pytest.fixture
def slot(tmp_path):
    return Slot(tmp_path)


def crown(slot, weight=1.0, users=("ann", "bob")):
    """Each user has clicked `c`."""
    items = Catalogue(pa.table({"item_id": ["a", "b", "c"], "popularity": [0, 0, len(users)]}))
    own = np.append(np.arange(1, len(users) + 1), 0)
    scorer = VectorScorer(own[:, None], weight * np.array([[1], [2], [3], [0]]), own, np.zeros(4))
    history = sparse.csr_array(np.tile([False, False, True], (len(users), 1)))
    model = Model(scorer, Vocabulary(users), items.ids)
    return slot.enter(save_private_model(slot.warehouse, model, ORIGIN, items, history, 0).model_id)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def forget(slot, *users):
    add_forgotten(slot.warehouse, users)
    assert stop_serving(slot.config)[1] == []


def prune(slot, **retention):
    slot.edit(retention=retention)
    return prune_models(slot.warehouse, plan_retention(slot.config))


def users_on_disk(slot):
    files = slot.warehouse.path.glob("*/*/users.parquet")
    return {user for path in files for user in open_model(slot.warehouse, path.parent.name).user_ids.to_pylist()}


def test_the_folder_and_the_id_do_not_depend_on_the_users_even_after_a_forget(tmp_path):
    folders = []
    for users in (["ann", "bob"], ["cy"]):
        (tmp_path / users[0]).mkdir()
        slot = Slot(tmp_path / users[0])
        crown(slot, users=users)
        forget(slot, "bob")
        folders.append({path.name: contents(path) for path in (slot.warehouse.path / "models").iterdir()})
    assert folders[0] == folders[1]
    assert [json.loads(files["manifest.json"])["format"] for files in folders[0].values()] == [2, 2]


def test_it_serves_forgets_rolls_back_and_expires(slot):
    oldest, *_ = (crown(slot, weight) for weight in (1, 2, 3))
    assert slot.champion.recommend("bob") == [("b", 14.0), ("a", 8.0)]
    forget(slot, "ann")
    assert not slot.champion.knows("ann")
    assert slot.champion.recommend("bob") == [("b", 14.0), ("a", 8.0)]
    assert stop_serving(slot.config) == ([], [])

    assert prune(slot, runs_days=0, rollbacks=1) == (1, [])
    assert users_on_disk(slot) == {"bob"}
    assert not personal_folder(slot.warehouse, oldest).exists()
    slot("rollback", "--reason", "ratings fell")
    assert not slot.champion.knows("ann")
    assert slot.champion.recommend("bob") == [("b", 10.0), ("a", 6.0)]


@pytest.mark.parametrize("name", ["index.json", "users.safetensors", "users.parquet", "history.safetensors"])
def test_a_damaged_personal_file_is_an_error(slot, name):
    model_id = crown(slot)
    path = personal_folder(slot.warehouse, model_id) / name
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match=f"{name} is missing, cut short"):
        open_model(slot.warehouse, model_id).verify()


def test_another_models_personal_folder_is_refused(slot):
    other, own = (personal_folder(slot.warehouse, crown(slot, weight)) for weight in (1, 2))
    for name, content in contents(other).items():
        (own / name).write_bytes(content)
    with pytest.raises(InputError, match=r"index\.json is missing, cut short or changed"):
        _ = slot.champion


def test_pruning_takes_what_a_killed_save_left_and_spares_what_is_not_ours(slot):
    crown(slot)
    left = personal_folder(slot.warehouse, "0" * 20) / "users.parquet"
    theirs = [slot.warehouse.path / folder / "my_ranker" / "weights.bin" for folder in ("models", "personal")]
    for path in (left, *theirs):
        path.parent.mkdir()
        path.write_bytes(b"")
    assert prune(slot, runs_days=0) == (1, [])
    assert [path.exists() for path in (left, *theirs)] == [False, True, True]


def rating(user, item, day, value):
    when = {"day": date(2025, 1, day), "time": datetime(2025, 1, day)}
    ids = {"request_id": f"{user}-{day}", "user_id": user, "item_id": item}
    return when | ids | {"position": 1, "clicked": True, "engagement": 1.0, "rating": value, "randomized": False}


def planned_night(folder, events, items, **split):
    folder.mkdir()
    slot = Slot(folder)
    sources = {"impressions": {"path": "log.csv"}, "items": {"path": "items.csv"}}
    slot.edit(model=PRIVATE, split=split, sources=sources, gate={"rules": [{"metric": "epsilon", "max": 1}]})
    write_deltalake(slot.warehouse.uri("events"), pa.Table.from_pylist(events), partition_by="day")
    if items:
        write_deltalake(slot.warehouse.uri("items"), pa.Table.from_pylist(items))
    return slot, open_night(slot.config, date(2025, 1, 3))


def trained(night):
    for step in ("split", "pairs", "dataset", "train"):
        run_step(night, step)
    return open_model(night.warehouse, night.models["release"])


ROUNDS_A_NIGHT = 6  # of both fits
OTHERS = [rating(f"u{n}", f"i{(n + day) % 6}", day, 1.0 + n % 5) for n in range(12) for day in (1, 2, 3)]
ITEMS = [{"item_id": item, "first_day": None} for item in ("a", "new 1", "new 2", *(f"i{n}" for n in range(6)))]
ITEMS.append({"item_id": "announced", "first_day": date(2025, 2, 1)})
# The only rater of a listed item, of an unlisted one and of one that is not out yet, and of both days' new items.
LONE = [rating("lone", item, 1, 5.0) for item in ("a", "0 unlisted", "announced", "i0")]
LONE += [rating("lone", "new 1", 2, 5.0), rating("lone", "new 2", 3, 5.0)]


@pytest.mark.spark
def test_a_night_with_and_without_a_user_differs_only_through_the_noised_sums(spark, tmp_path, monkeypatch):
    split = {"by": "time", "min_cold_items": 1, "cold_share": 0.2}
    heard = []
    exact = []
    receive = Server.receive
    with_noise = Rules.with_noise

    def hear_the_first_nights_sums(server, totals):
        heard.append(totals)
        receive(server, heard[(len(heard) - 1) % ROUNDS_A_NIGHT])

    def note_the_exact_sum(rules, upload, rng, **how):
        exact.extend([] if how["on_client"] else [upload.update])
        return with_noise(rules, upload, rng, **how)

    monkeypatch.setattr(Rules, "with_noise", note_the_exact_sum)
    monkeypatch.setattr(Server, "receive", hear_the_first_nights_sums)
    slot, night = planned_night(tmp_path / "with", OTHERS + LONE, ITEMS, **split)
    with_user = trained(night)
    without = trained(planned_night(tmp_path / "without", OTHERS, ITEMS, **split)[1])

    moved = np.linalg.norm(np.subtract(exact[:ROUNDS_A_NIGHT], exact[ROUNDS_A_NIGHT:]), axis=1)
    assert moved == pytest.approx([CLIP] * ROUNDS_A_NIGHT, rel=0.02)  # by that user's clipped update, and no other
    assert with_user.model_id == without.model_id
    folders = [contents(one.warehouse.model_folder(one.model_id)) for one in (with_user, without)]
    assert folders[0] == folders[1]
    assert set(folders[0]) == {"manifest.json", "arrays.safetensors", "items.parquet"}

    pairs = [[event[key] for event in OTHERS] for key in ("user_id", "item_id")]
    np.testing.assert_allclose(with_user.model.score_pairs(*pairs), without.model.score_pairs(*pairs), atol=1e-5)
    assert "does not list them: 2." in night.result("train").notes[0]
    slot.enter(with_user.model_id)
    assert slot.champion.knows("lone")
    assert len(slot.champion.recommend("lone", k=3)) == 3


def test_one_user_cannot_decide_how_a_private_night_is_split(tmp_path):
    nights = [
        planned_night(tmp_path / str(len(events)), events, ITEMS, min_users=13)[1] for events in (OTHERS, OTHERS + LONE)
    ]
    assert [night.run.split for night in nights] == ["hash", "hash"]


def test_a_private_night_needs_a_catalogue(tmp_path):
    _, night = planned_night(tmp_path / "night", OTHERS, [])
    with pytest.raises(InputError, match=r"only rater.*`sources\.items`"):
        run_step(night, "split")
