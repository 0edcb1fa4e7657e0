"""Nights that tune a policy for an outside model, which is the finished warehouse's blocked one in another form."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fairrec
from fairrec.pipeline import runner
from fairrec.registry.ledger import Entry, Ledger
from fairrec.registry.models import open_model
from fairrec_core.errors import NotYetError
from tests.test_outside_night import answer, state
from tests.test_serving import by_user, from_faiss, served

pytestmark = pytest.mark.spark
FAIR = {"metric": "inter_group_accuracy", "by": "item.creator_size", "max_gap": 0.4}


def blocked_model(copied):
    return open_model(copied.warehouse, copied.blocked.models["candidate"]).model


def judged(copied, decision):
    return by_user(copied.warehouse.rows("recommendations", run_id=decision.run_id, model="candidate", list="served"))


def test_the_lists_that_the_gate_judged_are_those_of_the_stored_policy(copied):
    model = blocked_model(copied)
    warnings = [{"metric": "miscalibration", "max": 0.3}, {"metric": "mdg_min20", "min": 0.05}]
    rules = [FAIR, *(rule | {"severity": "warn"} for rule in warnings)]
    remedies = [{"kind": "offset", "by": "item.creator_size"}, "calibration", "floor"]
    copied.edit(model={"kind": "scores"}, remedies=remedies, gate={"rules": rules}, evaluation={"mdg_k": 5})
    Ledger(copied.warehouse, "demo").append(lambda _: Entry("demo", copied.promoted.run.day, "retire", None))
    with pytest.raises(NotYetError, match=r"model\.json"):
        fairrec.run_night(copied.config)
    night = runner.open_night(copied.config, None)
    handover = fairrec.Handover.of(night.warehouse, night.run)
    assert (handover.request.candidates, handover.request.last_day) == (200, night.run.train_until)
    state(handover, copied.folder)
    with pytest.raises(NotYetError, match=r"lists\.parquet \(the candidate\)"):
        runner.run_step(night, "train")
    (artifact,) = handover.to_score()
    answer(handover, artifact, model)
    decision = fairrec.run_night(copied.config)

    assert decision.verdict.outcome == "pass"
    policy = fairrec.champion_policy(copied.warehouse.path, "demo")
    assert policy.offsets and policy.calibration
    seen = handover.read("users").to_pandas().set_index("user_id").seen.map(set)
    rows = pq.read_table(handover.answer_path(artifact, "lists")).to_pandas()
    rows = rows[[item not in seen[user] for user, item in zip(rows.user_id, rows.item_id, strict=True)]]
    lists = judged(copied, decision)
    assert by_user(fairrec.rerank(policy, rows, items=handover.read("items")).to_pylist()) == lists
    assert {user: policy.rerank(user, own.item_id, own.score) for user, own in rows.groupby("user_id")} == lists
    shown = served(copied.warehouse, "demo")
    assert shown and all(own == [item for item in lists[user] if item in own] for user, own in shown.items())

    handover.answer(artifact, "lists", pa.Table.from_pandas(rows))
    assert runner.open_night(copied.config, None).run.run_id != decision.run_id


def test_the_policy_of_vectors_is_folded_and_faiss_gives_the_judged_lists(copied):
    model = blocked_model(copied)
    folder = copied.folder / "vectors"
    folder.mkdir()
    for side, ids in (("user", model.users.ids), ("item", model.items.ids)):
        vectors, offsets = (getattr(model.scorer, f"{side}_{part}")[:-1] for part in ("vectors", "offsets"))
        table = pa.table({f"{side}_id": ids, "vector": vectors.tolist(), "offset": offsets})
        pq.write_table(table, folder / f"{side}s.parquet")
    statement = {"trained_through": str(copied.promoted.run.train_until), "left_out": True}
    (folder / "model.json").write_text(json.dumps(statement))
    copied.edit(model={"kind": "vectors", "path": "vectors"}, remedies=["policy"], gate={"rules": [FAIR]})
    decision = fairrec.run_night(copied.config)

    assert decision.verdict.outcome == "pass"
    assert any("adds to the raw scores by item.creator_size" in one for one in decision.disclosures)
    fairrec.export(copied.config, copied.folder / "out")
    clicked = (
        pq.read_table(copied.folder / "out/personal/histories.parquet").to_pandas().groupby("user_id").item_id.agg(set)
    )
    lists = judged(copied, decision)
    for user, found in from_faiss(copied.folder / "out", lists).items():
        still_unseen = [item for item in lists[user] if item not in clicked.get(user, ())]
        assert found[: len(still_unseen)] == still_unseen
