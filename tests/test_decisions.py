import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from upath import UPath

from fairrec import sealing
from fairrec.audit import audit
from fairrec.decisions import FILES, MANIFEST, SUMS, Decision
from fairrec_core.errors import InputError
from fairrec_core.gate import Gate
from fairrec_core.tuning.search import Trial


@pytest.fixture(scope="module")
def decision():
    rng = np.random.default_rng(0)
    users = [f"secret-{n}" for n in range(80)]
    lists = pd.DataFrame({"user_id": users, "item_id": rng.integers(3, size=80), "rank": 1})
    truth = lists.assign(item_id=rng.integers(3, size=80))
    rules = [{"metric": "recall@10", "min": 0.9}, {"metric": "ndcg@10", "against": "champion", "max_drop": 0.1}]
    audited = audit(recommendations=lists, truth=truth, gate={"rules": rules}, metrics=[])
    trials = (Trial(1, (0.5,), "ndcg@10", 0.3, {"a rule": None}, True, True),)
    trend = [{"day": date(2025, 3, 1), "rule": "a rule", "outcome": "pass", "value": np.float32(0.5)}]
    return replace(audited, day=date(2025, 3, 2), run_id="r1", models={"candidate": "m1"}, trials=trials, trend=trend)


@pytest.fixture
def folder(decision, tmp_path):
    decision.write(tmp_path)
    return tmp_path


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_a_decision_comes_back_whole_from_any_file_system(decision):
    folder = UPath("memory://decisions/whole")
    decision.write(folder)
    stored = Decision.verify(folder)
    assert (stored.verdict, stored.metrics) == (decision.verdict, decision.metrics)
    for name in ("gate", "measures", "day", "run_id", "models", "refused", "notes", "lineage", "trials", "trend"):
        assert getattr(stored, name) == getattr(decision, name)
    assert {path.name for path in folder.iterdir()} == set(FILES)


def test_the_folder_holds_no_user_id(folder):
    assert not any(b"secret" in content for content, _ in contents(folder).values())
    assert "secret" not in str(pq.read_table(folder / SUMS).to_pydict())


def test_a_finished_folder_is_never_rewritten(decision, folder):
    before = contents(folder)
    replace(decision, notes=["a retry"]).write(folder)
    lenient = Gate(rules=[{"metric": "recall@10", "min": 0}])
    for change in ({"run_id": "r2"}, {"gate": lenient}, {"models": {"candidate": "m2"}}):
        with pytest.raises(InputError, match="never rewritten"):
            replace(decision, **change).write(folder)
    assert contents(folder) == before


def test_an_interrupted_write_is_no_decision_and_can_be_finished(decision, folder):
    (folder / MANIFEST).unlink()
    (folder / SUMS).write_bytes(b"half")
    with pytest.raises(InputError, match="no finished decision"):
        Decision.read(folder)
    decision.write(folder)
    assert Decision.verify(folder).verdict == decision.verdict


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(InputError, match=name):
        Decision.verify(folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"verdict": "pass"}, "changed after"), ({"refused": {}}, "changed after"), ({"format": 2}, "Upgrade")],
)
def test_an_edited_or_newer_manifest_is_refused(folder, edit, message):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | edit))
    with pytest.raises(InputError, match=message):
        Decision.read(folder)


def test_a_verdict_that_the_sums_do_not_give_is_noticed_despite_right_checksums(folder):
    manifest = json.loads((folder / MANIFEST).read_text()) | {"verdict": "pass"}
    del manifest["checksum"]
    (folder / MANIFEST).write_text(json.dumps(manifest | {"checksum": sealing._checksum(manifest)}))
    with pytest.raises(InputError, match="the verdict is stored as pass but comes out as fail"):
        Decision.verify(folder)
