"""What a team hands in, and the helpers that it takes, as far as they need no JVM."""

import hashlib
import subprocess
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from typer.testing import CliRunner
from upath import UPath

from fairrec import InputError, champion_artifact, load_champion, load_config
from fairrec.cli import app
from fairrec.external.kinds import Vectors
from fairrec.external.statements import ArtifactStatement
from fairrec.external.vectors import GivenVectors, read_vectors
from fairrec.io.files import digest_of
from fairrec.registry.forgotten import add_forgotten
from fairrec.registry.ledger import Ledger
from fairrec.warehouse import Warehouse
from fairrec_core.data import Catalogue, Events, Users
from fairrec_core.training import Context, TrainingData

USERS = {"user_id": ["007", "7"], "vector": [[1.0, 0.0], [0.0, 1.0]], "offset": [0.0, 10.0]}
ITEMS = {"item_id": ["b", "a"], "vector": [[3.0, 4.0], [1.0, 2.0]]}


def write_config(folder, **sections):
    config = {
        "name": "feed",
        "sources": {"impressions": {"path": "logs.csv"}},
        "model": {"kind": "scores"},
        "gate": {"rules": [{"metric": "ndcg@10", "against": "champion", "max_drop": 0.01}]},
    }
    (folder / "fairrec.yaml").write_text(yaml.safe_dump(config | sections))
    return folder / "fairrec.yaml"


def write_vectors(folder, users=USERS, items=ITEMS):
    pq.write_table(pa.table(users), folder / "users.parquet")
    pq.write_table(pa.table(items), folder / "items.parquet")
    return UPath(folder)


def adopt(folder, uri, *flags, day="2025-03-01", reason="it is live"):
    arguments = ["adopt", str(uri), "--trained-through", day, "--reason", reason, "-c", str(write_config(folder))]
    return CliRunner().invoke(app, [*arguments, *flags], catch_exceptions=False)


def test_the_path_of_vectors_is_relative_to_the_config(tmp_path):
    config = load_config(write_config(tmp_path, model={"kind": "vectors", "path": "models/{day}"}))
    assert config.model.path == f"{tmp_path}/models/{{day}}"


@pytest.mark.parametrize(
    ("model", "remedies", "message"),
    [
        ("scores", [{"kind": "noise"}], "served by its own team"),
        ("scores", [{"kind": "calibration", "strength": 0.5}], "the rules decide the calibration remedy's `strength`"),
        ("vectors", ["policy", "calibration"], "List it alone"),
        ("bpr", ["policy"], "fairrec trains bpr itself"),
        ("auto", ["policy"], "fairrec trains auto itself"),
    ],
)
def test_a_policy_takes_only_the_remedies_that_it_can_stand_for(tmp_path, model, remedies, message):
    assert load_config(write_config(tmp_path, remedies=["calibration", "floor"])).tunes_policy
    assert not load_config(write_config(tmp_path, model="vectors", remedies=["calibration"])).tunes_policy
    with pytest.raises(InputError, match=message):
        load_config(write_config(tmp_path, model=model, remedies=remedies))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item_id": ["a", "a"]}, "row 2: item_id 'a' stands twice"),
        ({"item_id": ["a", None]}, "row 2: item_id None is empty"),
        ({"vector": [[1.0, 2.0], [1.0]]}, "row 2: item_id 'a' has a missing or short vector"),
        ({"vector": [None, [1.0, 2.0]]}, "row 1: item_id 'b' has a missing or short vector"),
        ({"vector": [[1.0, 2.0], [None, 1.0]]}, "row 2: item_id 'a' has a number that is missing, NaN or infinite"),
        ({"offset": [float("inf"), 0.0]}, "row 1: item_id 'b' has a number that is missing, NaN or infinite"),
        ({"vector": ["1,2", "3,4"]}, "vector is string"),
        ({"vector": [[1.0], [2.0]]}, "a user's vector has 2 numbers, and an item's 1"),
    ],
)
def test_broken_vectors_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_vectors(write_vectors(tmp_path, items=ITEMS | change))


def test_a_new_item_keeps_its_given_vector_and_one_without_is_scored_from_its_content(tmp_path):
    ids = [f"warm{n}" for n in range(40)] + ["given", "lacking"]
    table = {"item_id": ids, "categories": [["x"], ["y"]] * 21, "role": ["warm"] * 40 + ["cold_test"] * 2}
    items = {"item_id": ids[:-1], "vector": [[1.0, 0.0], [5.0, 0.0]] * 20 + [[-9.0, 0.0]]}
    events = Events.of_clicks(np.zeros(40, np.int32), np.arange(40, dtype=np.int32))
    data = TrainingData.in_memory(Users(pa.table({"user_id": ["007"]})), Catalogue(pa.table(table)), events)
    given = read_vectors(write_vectors(tmp_path, items=items))

    def scores(new_items):
        model = GivenVectors.of(Vectors(new_items=new_items), given).fit(data, Context())
        return model.score_pairs(["007"] * 3, ["warm1", "given", "lacking"])

    assert scores("content") == pytest.approx([5, -9, 5], abs=0.1)
    assert scores("default") == pytest.approx([5, -9, 111 / 41])


def test_a_folders_digest_is_that_of_its_sha256sum_listing(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("sub/b", "a"):
        (tmp_path / name).write_text(name)
    listing = subprocess.run(["sha256sum", "a", "sub/b"], cwd=tmp_path, capture_output=True, check=True).stdout
    assert digest_of(tmp_path) == hashlib.sha256(listing).hexdigest()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"uri": "model.pt"}, "relative path"),
        ({"uri": "https://models.example/1?token=x"}, "password or a query"),
        ({"digest": "../../elsewhere"}, "digest: found .*String should match"),
        ({"left_out": "no"}, "left_out: found 'no'.*boolean"),
        ({"trained_thru": "2025-03-01"}, "Did you mean 'trained_through'"),
    ],
)
def test_a_faulty_statement_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        ArtifactStatement.of({"uri": "/m", "digest": "a" * 64, "trained_through": "2025-03-01"} | change, "model.json")


def test_serving_gets_an_adopted_artifact_until_its_file_changes(tmp_path):
    model, warehouse = tmp_path / "live.pt", tmp_path / "warehouse"
    model.write_bytes(b"weights")
    assert "is now the champion" in adopt(tmp_path, model).stdout
    (entry,) = Ledger(Warehouse(warehouse), "feed").entries()
    assert (entry.action, entry.reason, entry.verdict, entry.day) == ("adopt", "it is live", None, date(2025, 3, 1))
    found = champion_artifact(warehouse, "feed")
    assert (found.uri, found.digest) == (str(model), hashlib.sha256(b"weights").hexdigest())
    with pytest.raises(InputError, match="champion_artifact"):
        load_champion(warehouse, "feed")
    model.write_bytes(b"other weights")
    with pytest.raises(InputError, match="but it has the digest"):
        champion_artifact(warehouse, "feed")


def test_adopt_is_no_way_round_the_gate(tmp_path):
    adopt(tmp_path, "models:/ranker/1", "--digest", "a" * 64)
    with pytest.raises(InputError, match="go round the gate"):
        adopt(tmp_path, "models:/ranker/2", "--digest", "b" * 64)
    assert champion_artifact(tmp_path / "warehouse", "feed").uri == "models:/ranker/1"


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ((), {}, "cannot work out the digest"),
        (("--digest", "a" * 64), {"reason": " "}, "reason is empty"),
        (("--digest", "a" * 64), {"day": "2999-01-01"}, "still to come"),
    ],
)
def test_adopt_refuses(tmp_path, flags, options, message):
    with pytest.raises(InputError, match=message):
        adopt(tmp_path, "models:/ranker/1", *flags, **options)
    assert not Ledger(Warehouse(tmp_path / "warehouse"), "feed").entries()


def test_adopted_vectors_are_served_without_forgotten_users(tmp_path):
    add_forgotten(Warehouse(tmp_path / "warehouse"), ["007"])
    adopt(tmp_path, write_vectors(tmp_path), "--vectors")
    champion = load_champion(tmp_path / "warehouse", "feed")
    assert champion.recommend("7") == [("b", 14), ("a", 12)]
    assert not champion.knows("007")
