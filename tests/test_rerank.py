"""Every way to apply a policy gives the same lists."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import fairrec
from fairrec.cli import app
from fairrec.serving.policy_tables import reranked, rescored_pairs
from fairrec.spark import reranking
from fairrec_core.policy import SCALES, Batch, Offsets, Policy
from fairrec_core.policy.document import from_json, to_json
from fairrec_core.remedies.policies import with_groups
from tests.core.test_policy import CANDIDATES, ITEM_IDS, ITEMS, OFFSETS, TERMS, USER_IDS

DOCS = Path(__file__).parents[1] / "docs"
VECTORS = json.loads((DOCS / "policy-vectors.json").read_text())
POLICY = with_groups(Policy("range", OFFSETS, {"7": 0.25}, TERMS, depth=20, verdict="pass"), ITEMS)
SMALL = Policy(offsets=(Offsets(("size",), {"small": 0.3}),), groups={"size": {"b": ("small",)}})
ROWS = "user_id,item_id,score\nann,a,0.5\nann,b,0.4\nann,c,0.3\n"


def candidates():
    """Shuffled, with ties, a repeat, and requests of many lengths."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user_id": np.repeat(USER_IDS, 60), "item_id": CANDIDATES.ravel()})
    rows = rows[rng.random(len(rows)) < np.repeat(np.linspace(0.05, 1, 30), 60)]
    rows = pd.concat([rows, rows.tail(20)])
    return rows.assign(score=rng.integers(17, size=len(rows)) / 16).sample(frac=1, random_state=0)


def one_by_one(policy, rows, k=10):
    return {user: policy.rerank_with_scores(user, own.item_id, own.score, k) for user, own in rows.groupby("user_id")}


def by_user(rows):
    lists = {}
    for user, own in rows.sort_values("rank").groupby("user_id"):
        assert own["rank"].tolist() == list(range(1, len(own) + 1))
        lists[user] = list(zip(own.item_id, own.score, strict=True))
    return lists


def command(folder, *more, policy=SMALL, rows=ROWS, given="in.csv", out="out.csv"):
    (folder / "policy.json").write_text(to_json(policy))
    (folder / "in.csv").write_text(rows)
    words = ["rerank", "--policy", folder, "--recommendations", folder / given, "--out", folder / out, *more]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["name"])
def test_the_documented_vectors(case):
    policy = from_json(json.dumps(case["policy"]), case["name"])
    for request in case["requests"]:
        asked = [request[key] for key in ("user_id", "item_ids", "scores", "k")]
        if request.get("error"):
            with pytest.raises(fairrec.InputError):
                policy.rerank(*asked)
            continue
        assert policy.rerank(*asked) == request["list"]
        scores = [score for _, score in policy.rerank_with_scores(*asked)]
        assert scores == pytest.approx(request["list_scores"], abs=1e-9)


def test_the_documented_policy_is_applied_with_numpy_alone(tmp_path):
    (tmp_path / "policy.json").write_text((DOCS / "policies.md").read_text().split("```json")[1].split("```")[0])
    (tmp_path / "calibrated.json").write_text(to_json(POLICY))
    script = """
import sys
before = set(sys.modules)
import fairrec
print(*fairrec.load_policy("policy.json").rerank("u42", ["i7", "i3", "i9"], [0.81, 0.62, 0.60], k=2))
fairrec.load_policy("calibrated.json").rerank("u29", [1, 2], [0.5, 0.4])
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines() == ["i7 i9", "fairrec fairrec_core lazy_loader numpy"]


def test_a_policy_that_did_not_pass_warns_and_a_missing_one_is_named(tmp_path):
    assert "did not pass" in command(tmp_path, policy=replace(SMALL, verdict="fail")).stderr
    with pytest.warns(UserWarning, match="The verdict was 'fail'"):
        fairrec.load_policy(tmp_path / "policy.json")
    with pytest.raises(fairrec.InputError, match=r"cannot read a policy at \S+none.json"):
        fairrec.load_policy(tmp_path / "none.json")
    with pytest.raises(fairrec.InputError, match=r"in\.csv is not JSON"):
        fairrec.load_policy(tmp_path / "in.csv")


@pytest.mark.parametrize("scale", SCALES)
def test_a_frame_gets_the_lists_of_single_requests(scale, monkeypatch):
    monkeypatch.setattr("fairrec.serving.policy_tables.CELLS_AT_ONCE", 300)
    policy = replace(POLICY, scale=scale)
    expected = one_by_one(policy, candidates())
    assert by_user(fairrec.rerank(policy, candidates()).to_pandas()) == expected
    without_groups = replace(policy, groups={"_popularity": policy.groups["_popularity"]})
    assert by_user(fairrec.rerank(without_groups, candidates(), items=ITEMS.table).to_pandas()) == expected


def test_the_command_takes_todays_items_and_ranks_alone(tmp_path):
    def listed():
        return pd.read_csv(tmp_path / "out.csv").item_id.tolist()

    assert json.loads(command(tmp_path, "--json").stdout)["short_lists"] == 1
    assert listed() == ["b", "a", "c"]
    (tmp_path / "items.csv").write_text("item_id,size\na,large\nc,small\n")
    command(tmp_path, "--items", tmp_path / "items.csv", "--k", 2)
    assert listed() == ["b", "c"]
    ranks = "user_id,sku,rank\nann, c,2\nann,a,1\n"
    with pytest.raises(fairrec.InputError, match=r"in\.csv: there is no column 'score'"):
        command(tmp_path, "--column", "item_id=sku", rows=ranks)
    command(tmp_path, "--column", "item_id=sku", policy=replace(SMALL, scale="rank"), rows=ranks)
    assert listed() == ["a", "c"]


def test_the_command_refuses_what_would_give_wrong_lists_or_lose_a_file(tmp_path):
    (tmp_path / "items.csv").write_text("item_id,sizes\na,large\n")
    with pytest.raises(fairrec.InputError, match=r"items\.csv.*'size'"):
        command(tmp_path, "--items", tmp_path / "items.csv")
    with pytest.raises(fairrec.InputError, match="missing or NaN"):
        command(tmp_path, rows="user_id,item_id,score\nann,a,\nann,b,1\n")
    with pytest.raises(fairrec.InputError, match=r"in\.csv: a score is 7"):
        command(tmp_path, policy=Policy("logit"), rows="user_id,item_id,score\nann,a,7\n")
    with pytest.raises(fairrec.InputError, match="also read"):
        command(tmp_path, "--items", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_the_command_writes_nothing_into_a_folder_that_it_reads(tmp_path):
    (tmp_path / "parts").mkdir()
    (part := tmp_path / "parts/0.csv").write_text(ROWS)
    for out in (part, part.with_name("lists.csv")):
        with pytest.raises(fairrec.InputError, match="also read"):
            command(tmp_path, given="parts", out=out)
    assert [path.read_text() for path in part.parent.iterdir()] == [ROWS]


@pytest.mark.parametrize("row", ["ann,=A1", "@SUM(1),a", "ann,-2+cmd|x!A0"])
def test_no_id_goes_into_a_text_file_that_a_spreadsheet_would_run(tmp_path, row):
    rows = f"user_id,item_id,score\n{row},0.5\n"
    with pytest.raises(fairrec.InputError, match=r"as a formula.*\.parquet"):
        command(tmp_path, rows=rows)
    assert not (tmp_path / "out.csv").exists()
    command(tmp_path, rows=rows, out="out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").iloc[0, :2].tolist() == row.split(",")
    command(tmp_path, rows="user_id,item_id,score\n@ann,-x_9Q,0.5\n")
    assert pd.read_csv(tmp_path / "out.csv").iloc[0, :2].tolist() == ["@ann", "-x_9Q"]


def test_items_with_other_labels_do_not_switch_the_policy_off():
    policy = SMALL.with_items({"c": {"size": "small"}})
    rows = pa.table({"user_id": ["ann"] * 3, "item_id": list("abc"), "score": [0.5, 0.4, 0.3]})
    with pytest.raises(fairrec.InputError, match="no item has a size that the policy reads, such as 'small'"):
        fairrec.rerank(policy, rows, items=pa.table({"item_id": list("abc"), "size": list("LSS")}))
    moved = pa.table({"item_id": ["b"], "size": ["large"]})
    assert fairrec.rerank(policy, rows, items=moved)["item_id"].to_pylist() == list("cab")


@pytest.mark.parametrize(
    "ids",
    [pa.array([5.0, 7e7]), pa.array([5, 70_000_000], pa.decimal128(12, 2)), pa.array(["5  ", "70000000  "])],
    ids=["double", "decimal", "char"],
)
def test_the_executors_spell_ids_as_the_readers_of_files_do(ids, monkeypatch):
    monkeypatch.setattr(reranking, "ROWS_AT_ONCE", 1)
    rows = pa.record_batch({"user_id": ids.take([0, 0]), "item_id": ids, "score": [0.5, 0.4]})
    lists = pa.Table.from_batches(reranking._lists(Policy(lifts={"70000000": 1.0}), 10, [rows]))
    assert lists["item_id"].to_pylist() == ids.to_pylist()[::-1]


def test_two_spellings_of_an_item_in_a_table_are_one_item():
    rows = pa.table({"user_id": ["ann"] * 3, "item_id": ["caf\u00e9", "cafe\u0301", "a"], "score": [0.5, 0.4, 0.3]})
    assert reranked(Policy(), rows, 10)["item_id"].to_pylist() == ["caf\u00e9", "a"]


def test_a_user_whose_rows_span_batches_gets_one_list(monkeypatch):
    monkeypatch.setattr(reranking, "ROWS_AT_ONCE", 25)
    rows = pa.table(candidates().sort_values("user_id")).select(["user_id", "item_id", "score"])
    parts = reranking._lists(POLICY, 10, rows.to_batches(7))
    assert pa.Table.from_batches(parts) == reranked(POLICY, rows, 10)


@pytest.mark.parametrize("scale", ["logit", "range", "rank"])
def test_a_table_of_pairs_is_scored_as_in_the_search(scale):
    rng = np.random.default_rng(1)
    policy = replace(POLICY, scale=scale)
    held = np.where(np.arange(60) < 2 * np.arange(30)[:, None], CANDIDATES, -1)
    batch = Batch.of(held, rng.random(held.shape), ITEMS.tie_order, scale)
    items = rng.integers(120, size=(30, 2))
    scores = rng.random((30, 2))
    pairs = {"candidates": [row[row > -np.inf].tolist() or None for row in batch.scores]}
    for side, name in enumerate(("clicked", "other")):
        pairs |= {f"{name}_item": items[:, side].astype(str), f"{name}_score": scores[:, side]}
    scored = rescored_pairs(policy, pa.record_batch(pairs)).to_pandas()[["clicked_score", "other_score"]]
    expected = batch.pair_scores(policy.item_offsets(ITEM_IDS), np.arange(30), items, scores)
    assert scored.to_numpy().tolist() == expected.tolist()


@pytest.mark.spark
def test_spark_gives_the_lists_of_single_requests(spark):
    rows = candidates()
    rows.iloc[::50, rows.columns.get_loc("score")] = np.nan
    table = spark.createDataFrame(pa.Table.from_pandas(rows, preserve_index=False))
    assert by_user(fairrec.rerank_in_spark(POLICY, table).toArrow().to_pandas()) == one_by_one(POLICY, rows)
    with pytest.raises(fairrec.InputError, match="no column 'score'"):
        fairrec.rerank_in_spark(POLICY, table.withColumnRenamed("score", "scores"))
