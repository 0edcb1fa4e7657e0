"""Outside models in a night. Each is the finished warehouse's champion in another form, so its metrics are known."""

import json
import shutil
from datetime import timedelta
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fairrec import Handover, InputError, champion_artifact, load_pairs, run_night
from fairrec.pipeline import graph, runner
from fairrec.pipeline.external.candidate import take_in
from fairrec.registry.ledger import Entry, Ledger
from fairrec.registry.models import open_model
from fairrec.spark import handover as frames
from tests import reference
from tests.conftest import Finished

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def waiting(finished, tmp_path_factory):
    """A night of the kind `scores` that has stopped after its export."""
    copy = finished.copy_to(tmp_path_factory.mktemp("waiting"))
    copy.edit(model={"kind": "scores"}, remedies=[])
    judged_fit = Entry("demo", copy.promoted.run.day, "override", copy.promoted.models["candidate"])
    Ledger(copy.warehouse, "demo").append(lambda _: judged_fit)  # its release has seen the gate's day
    with pytest.raises(InputError, match=r"the night waits for \S+model.json"):
        run_night(copy.config)
    return copy


@pytest.fixture
def team(waiting, tmp_path):
    copy = Finished(shutil.copytree(waiting.folder, tmp_path / "team"))
    night = runner.open_night(copy.config, None)
    return copy, night, Handover.of(night.warehouse, night.run)


def state(handover, folder, content=b"weights", **statement):
    (folder / "ranker.pt").write_bytes(content)
    handover.state(folder / "ranker.pt", **{"trained_through": handover.request.last_day, "left_out": True} | statement)


def answer(handover, artifact, model):
    users, items = handover.read("users")["user_id"], handover.read("items")

    def crossed(ids):
        user, item = np.divmod(np.arange(len(users) * len(ids)), len(ids))
        return pa.table({"user_id": users.take(user), "item_id": ids.take(item)})

    asked = {"lists": crossed(items["item_id"]), "cold_lists": crossed(items.filter(items["cold"])["item_id"])}
    for name, rows in (asked | {"pairs": handover.read("pairs")}).items():
        scores = model.score_pairs(rows["user_id"], rows["item_id"])
        handover.answer(artifact, name, rows.append_column("score", pa.array(scores)))


def metrics(warehouse, run_id, model):
    rows = warehouse.rows("metrics", run_id=run_id, model=model)
    return {(row["metric"], row["attribute"], row["segment"], row["level"]): row["raw"] for row in rows}


def keys(rows, *columns):
    return {tuple(row[name] for name in columns) for row in (rows if isinstance(rows, list) else rows.to_pylist())}


def test_the_export_hides_the_clicks_and_keeps_the_gates_requests_from_training(team):
    _, night, handover = team
    pairs = night.warehouse.rows("pairs", run_id=night.run.run_id, side="gate", warm=True)
    asked = handover.read("pairs")
    assert asked.column_names == ["user_id", "request_id", "item_id", "time"]
    both = keys(pairs, "request_id", "clicked_item") | keys(pairs, "request_id", "other_item")
    assert keys(asked, "request_id", "item_id") == both and len(asked) == len(both)
    assert asked == asked.sort_by([(name, "ascending") for name in asked.column_names])

    train, left_out = (keys(handover.read(name), "request_id") for name in ("train", "leave_out"))
    assert keys([one for one in pairs if one["request_day"] <= night.run.tune_until], "request_id") <= left_out
    assert not train & (left_out | keys(pairs, "request_id"))
    assert len(handover.read("train")) == night.output(graph.SPLIT).train_events


def test_load_pairs_gives_only_the_fit_side_with_its_groups(finished):
    night = finished.promoted
    pairs = load_pairs(finished.warehouse.path, "demo", by="item.creator_size")
    fit = finished.warehouse.rows("pairs", run_id=night.run.run_id, side="fit", warm=True)
    fit = [pair for pair in fit if pair["request_day"] <= night.run.train_until]
    assert len(pairs) == len(fit) > 0 and keys(pairs.table, "request_id") == keys(fit, "request_id")
    size = {item["item_id"]: item["creator_size"] for item in finished.warehouse.rows("items")}
    for column, members in (("clicked_item", pairs.clicked_in_group), ("other_item", pairs.other_in_group)):
        assert [pairs.groups[n] for n in members.argmax(axis=1)] == [size[i] for i in pairs.table[column].to_pylist()]
    with pytest.raises(InputError, match="no data set for the run nothing"):
        load_pairs(finished.warehouse.path, "demo", by="item.creator_size", run_id="nothing")


def test_a_model_that_may_have_seen_the_gates_data_is_refused(team):
    copy, night, handover = team
    state(handover, copy.folder, trained_through=night.run.day)
    with pytest.raises(InputError, match="the gate's window starts after"):
        runner.run_step(night, "train")
    state(handover, copy.folder, left_out=False)
    with pytest.raises(InputError, match=r"randomized requests .* does not say `left_out: true`"):
        runner.run_step(night, "train")
    state(handover, copy.folder, left_out=False, trained_through=night.run.day - timedelta(30))
    assert take_in(night).seen.gate_side == 0  # it is older than every pair


def test_tables_of_scores_get_the_same_metrics_and_a_changed_model_never_the_old_verdict(team):
    copy, night, handover = team
    state(handover, copy.folder)
    with pytest.raises(InputError, match=r"the night waits for \S+lists.parquet \(the candidate\)"):
        run_night(copy.config)
    (artifact,) = handover.to_score()
    answer(handover, artifact, night.champion.model)
    decision = run_night(copy.config)
    theirs, ours = (metrics(night.warehouse, night.run.run_id, role) for role in ("candidate", "champion"))
    assert theirs == pytest.approx(ours, abs=1e-4)
    assert (decision.run_id, decision.verdict.outcome) == (night.run.run_id, "pass")
    assert Ledger(night.warehouse, "demo").champion().run_id == night.run.run_id
    assert champion_artifact(night.warehouse.path, "demo") == artifact
    assert run_night(copy.config).run_id == night.run.run_id

    (copy.folder / "ranker.pt").write_bytes(b"other weights")
    with pytest.raises(InputError, match="changed after run"):
        runner.run_step(night, "train")
    with pytest.raises(InputError, match="but it has the digest"):
        run_night(copy.config)
    (copy.folder / "ranker.pt").write_bytes(b"weights")
    handover.state("models:/ranker/2", digest="b" * 64, trained_through=night.run.train_until, left_out=True)
    assert runner.open_night(copy.config, None).run.run_id != night.run.run_id


def test_vectors_are_repaired_without_retraining_and_new_ones_give_a_new_run(copied):
    folder, day = copied.folder / "vectors" / str(copied.promoted.run.day), copied.promoted.run.train_until
    folder.mkdir(parents=True)
    model = plain = open_model(copied.warehouse, copied.blocked.models["candidate"]).model
    for side, ids in (("user", model.users.ids), ("item", model.items.ids)):
        vectors, offsets = (getattr(model.scorer, f"{side}_{part}")[:-1] for part in ("vectors", "offsets"))
        table = pa.table({f"{side}_id": ids, "vector": vectors.tolist(), "offset": offsets})
        pq.write_table(table.take(np.arange(len(ids))[::-1]), folder / f"{side}s.parquet")
    (folder / "model.json").write_text(json.dumps({"trained_through": str(day), "left_out": True}))
    remedies = [{"kind": "offset", "by": "item.creator_size"}, {"kind": "floor", "strength": 0.7}]
    model = {"kind": "vectors", "path": "vectors/{day}", "new_items": "content"}
    copied.edit(model=model, remedies=remedies, split={"cold_share": 0})
    decision = run_night(copied.config)

    assert decision.verdict.results[0].outcome == "pass"
    before = metrics(copied.warehouse, copied.blocked.run.run_id, "candidate")
    after = metrics(copied.warehouse, decision.run_id, "candidate")
    within_group = ("intra_group_accuracy", "item.creator_size", "small", None)
    new_items = ("cold_share@10", None, None, None)
    pairs = copied.warehouse.rows("pair_scores", run_id=decision.run_id, model="candidate")
    for pair, side in product(pairs, ("clicked", "other")):
        (pair[f"{side}_score"],) = plain.score_pairs([pair["user_id"]], [pair[f"{side}_item"]])
    small = {item["item_id"] for item in copied.warehouse.rows("items", creator_size="small")}
    assert after[within_group] == pytest.approx(reference.intra_group_accuracy(pairs, small))
    assert after[new_items] >= 0.015 > before[new_items]
    assert any("trained outside fairrec" in one for one in decision.disclosures)
    assert runner.open_night(copied.config, None).run.run_id == decision.run_id
    pq.write_table(table, folder / "items.parquet")
    assert runner.open_night(copied.config, None).run.run_id != decision.run_id


def test_lists_skip_what_was_seen_and_follow_a_given_rank(spark):
    users = spark.createDataFrame([("u", ["a"]), ("v", ["a", "b"])], "user_id string, seen array<string>")
    items = spark.createDataFrame([("a",), ("b",), ("c",)], "item_id string")

    def listed(*rows):
        given = spark.createDataFrame(list(rows), "user_id string, item_id string, score double, rank int")
        unseen = frames.candidates(frames.typed(given, frames.LISTED), users, items, 3, 2, "F")
        return sorted(map(tuple, frames.lists(unseen, 2).collect()))

    good = [("u", "a", 9.0, 1), ("u", "c", 1.0, 2), ("u", "b", 2.0, 3), ("v", "c", 0.0, 1), ("nobody", "a", 0.0, 1)]
    assert listed(*good) == [("u", 1, "c", 1.0), ("u", 2, "b", 2.0), ("v", 1, "c", 0.0)]
    with pytest.raises(InputError) as error:
        listed(("u", "b", float("nan"), 1), ("u", "b", 1.0, 2), ("u", "z", float("-inf"), 3))
    for problem in (
        "2 rows have a score or rank that is missing, NaN or infinite, such as user_id 'u', item_id 'b'.",
        "1 rows hold an item that is not among those to list, such as user_id 'u', item_id 'z'.",
        "1 rows stand more than once",
        "1 users have a list that is missing or too short, such as user_id 'v'.",
    ):
        assert problem in str(error.value)


def test_a_missing_pair_and_a_missing_column_are_named(team):
    copy, night, handover = team
    state(handover, copy.folder)
    runner.run_step(night, "train")
    (artifact,) = handover.to_score()
    answer(handover, artifact, night.champion.model)
    pairs = pq.read_table(handover.answer_path(artifact, "pairs"))
    handover.answer(artifact, "pairs", pairs.slice(3))
    with pytest.raises(InputError, match=r"pairs.parquet: 3 rows that were asked for are missing, such as user_id"):
        runner.run_step(night, "score")
    handover.answer(artifact, "lists", pairs.rename_columns({"score": "scores"}))
    with pytest.raises(InputError, match="has no column 'score'"):
        runner.run_step(night, "score")
