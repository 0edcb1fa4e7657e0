import json
import resource
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from threading import Barrier

import numpy as np
import pytest
from typer.testing import CliRunner
from upath import UPath

from fairrec.cli import app, main
from fairrec.config import stored
from fairrec.decision import FILES, MANIFEST, Decision, folders, record
from fairrec.io.files import listing
from fairrec.warehouse import manifest as manifests
from fairrec_core.errors import InputError
from fairrec_core.evaluation import EvalSpec
from fairrec_core.evidence import estimate
from fairrec_core.gate import Gate, Rule
from fairrec_core.tuning.search import Trial
from tests.decision_support import FLOOR, GAP, audit_plans, rewrite_manifest, unpack
from tests.s3_support import aws_variables, new_location, shared_store

LARGE = {"free": (400, 300), "paid": (200, 100)}


@pytest.fixture(scope="module")
def decision():
    audited = audit_plans(LARGE, [FLOOR, GAP, {"metric": "ndcg@10", "against": "champion", "max_drop": 0.1}])
    trials = (Trial(1, (0.5,), "ndcg@10", 0.3, {"a rule": None}, True, True),)
    trend = [{"day": date(2025, 3, 1), "rule": "a rule", "outcome": "pass", "value": np.float32(0.5)}]
    return replace(audited, day=date(2025, 3, 2), run_id="r1", models={"candidate": "m1"}, trials=trials, trend=trend)


@pytest.fixture
def folder(decision, tmp_path):
    decision.write(tmp_path / "out")
    return tmp_path / "out"


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_a_decision_comes_back_whole_from_any_file_system(decision):
    folder = UPath("memory://decisions/whole")
    decision.write(folder)
    assert Decision.verify(folder) == replace(
        decision, lineage=dict(decision.lineage), disclosures=[], quality=[], remedies=[]
    )
    assert {path.name for path in folder.iterdir()} == set(FILES)


def test_a_decision_records_how_it_was_evaluated_and_an_older_one_has_none(folder, tmp_path):
    evaluation = EvalSpec(k=5, repeats=True)
    assert Decision.judge(Gate(mode="observe"), evaluation.as_evidence(), []).evaluation == evaluation
    replace(Decision.read(folder), evaluation=evaluation).write(tmp_path / "new")
    assert Decision.verify(tmp_path / "new").evaluation == evaluation
    assert "A repeated click counts as a positive." in (tmp_path / "new" / "report.html").read_text()

    manifest = manifests.read_manifest(UPath(folder))
    del manifest["evaluation"]
    (folder / MANIFEST).write_bytes(manifests.manifest_bytes(manifest, manifest["sha256"]))
    Decision.verify(folder).write(tmp_path / "copy")
    assert Decision.verify(tmp_path / "copy").evaluation is None


def test_an_exact_and_an_undefined_check_come_back(tmp_path):
    rules = [{"metric": "recall@10", "by": "user.plan", "min_ratio": 0.5}, {"metric": "list_tie_rate", "max": 1}]
    decision = audit_plans({"free": (20, 0), "paid": (20, 0)}, rules)
    assert decision.verdict.results[0].decisive.value is None
    decision.write(tmp_path)
    assert Decision.verify(tmp_path).verdict == decision.verdict


def test_the_folder_holds_no_user_and_no_bucket(folder):
    assert set(contents(folder)) == set(FILES) and not any(name.endswith(".parquet") for name in FILES)
    assert not any(b"secret" in content for content, _ in contents(folder).values())
    figures = json.loads((folder / "figures.json").read_text())
    basis = figures["rules"][0]["checks"][0]["basis"]
    assert (basis["value"], basis["upper"]["pull"]) == pytest.approx((2 / 3, 1.5 * (1 / 3) / 601))
    assert set(basis) == {"value", "lower", "upper", "df", "possible"}
    assert set(basis["lower"]) == {"centre", "error", "pull"}
    assert min(row["users"] for row in figures["metrics"]) == 200


def test_a_finished_folder_is_never_rewritten(decision, folder):
    before = contents(folder)
    replace(decision, notes=["a retry"]).write(folder)
    lenient = Gate(rules=[{"metric": "recall@10", "min": 0}])
    for change in ({"run_id": "r2"}, {"run_id": None}, {"gate": lenient}, {"models": {"candidate": "m2"}}):
        with pytest.raises(InputError, match="never rewritten"):
            replace(decision, **change).write(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(InputError, match=name):
        Decision.verify(folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"verdict": "pass"}, "changed after"), ({"refused": {}}, "changed after"), ({"format": 3}, "Upgrade")],
)
def test_an_edited_or_newer_manifest_is_refused(folder, edit, message):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | edit))
    with pytest.raises(InputError, match=message):
        Decision.read(folder)


def test_a_verdict_that_the_checks_do_not_give_is_noticed_despite_right_checksums(folder):
    rewrite_manifest(folder, verdict="pass")
    with pytest.raises(InputError, match="the verdict is stored as pass but comes out as fail"):
        Decision.verify(folder)


def test_an_interval_that_its_error_does_not_give_is_noticed_despite_right_checksums(folder):
    figures = json.loads((folder / "figures.json").read_text())
    figures["rules"][0]["checks"][0]["basis"]["lower"]["error"] = 0.5
    (folder / "figures.json").write_text(json.dumps(figures))
    rewrite_manifest(folder)
    with pytest.raises(InputError, match="' is stored as pass but comes out as inconclusive"):
        Decision.verify(folder)


@pytest.fixture(params=[1, 2], ids="format {}".format)
def either_format(request, decision, tmp_path):
    """A decision that fails, and its rules' digest."""
    if request.param == 1:
        return unpack("plans-v1", tmp_path), "a67fd5a9670d9ebf"
    decision.write(tmp_path)
    return tmp_path, decision.gate.digest


def widen_every_interval(monkeypatch):
    monkeypatch.setattr(estimate.Spread, "reach", lambda self, t: 1.0)
    assert audit_plans(LARGE).verdict.outcome == "inconclusive"


def test_another_formula_under_the_same_version_is_an_error(decision, tmp_path, monkeypatch):
    decision.write(tmp_path)
    assert "was recomputed" in Decision.verify(tmp_path).verification
    widen_every_interval(monkeypatch)
    with pytest.raises(InputError, match="stored as fail but comes out as inconclusive"):
        Decision.verify(tmp_path)


def test_another_formula_changes_no_stored_decision(either_format, monkeypatch):
    folder, _ = either_format
    before = Decision.verify(folder)
    assert before.verdict.outcome == "fail"
    widen_every_interval(monkeypatch)
    monkeypatch.setattr(estimate, "ESTIMATOR", estimate.ESTIMATOR + 1)
    assert Decision.verify(folder) == Decision.read(folder) == before
    verified = CliRunner().invoke(app, ["verify", str(folder), "--json"])
    assert (verified.exit_code, json.loads(verified.stdout)) == (3, before.to_json())
    assert f"not recomputed: estimator {before.estimator} made it" in verified.stderr
    (folder / "summary.md").write_text("Pass")
    with pytest.raises(InputError, match=r"summary\.md"):
        Decision.verify(folder)


@pytest.mark.parametrize("raised_by", [0, 1])
def test_status_and_history_give_the_stored_verdict_under_another_formula(tmp_path, monkeypatch, raised_by):
    manifest = json.loads((unpack("v1", tmp_path) / MANIFEST).read_text())
    widen_every_interval(monkeypatch)
    monkeypatch.setattr(estimate, "ESTIMATOR", estimate.ESTIMATOR + raised_by)
    status, history = (
        CliRunner().invoke(app, [command, "-c", str(tmp_path / "fairrec.yaml"), "--json"])
        for command in ("status", "history")
    )
    printed = json.loads(status.stdout)
    assert (status.exit_code, printed["verdict"], printed["rules"]) == (3, "fail", manifest["rules"])
    assert printed["metrics"][0]["low"] == 0.1964605773493675
    assert json.loads(history.stdout)["runs"][0]["verdict"] == "fail"


def test_a_new_key_changes_no_stored_decision_and_no_digest(either_format, monkeypatch):
    class LaterRule(Rule):
        patience: int = 3

    class LaterGate(Gate):
        rules: tuple[LaterRule, ...] = ()
        strictness: float = 0.5

    folder, digest = either_format
    before = Decision.read(folder)
    monkeypatch.setattr(stored, "Rule", LaterRule)
    monkeypatch.setattr(stored, "Gate", LaterGate)
    after = Decision.verify(folder)
    assert (after.gate.strictness, after.gate.rules[0].patience) == (0.5, 3)
    assert (after.verdict, after.metrics, after.gate.digest) == (before.verdict, before.metrics, digest)
    assert LaterGate.model_validate_json((folder / "rules.json").read_text()).digest == digest


@pytest.fixture
def plain_pages(monkeypatch):
    """Drawing takes most of a write's time."""
    monkeypatch.setattr(record, "pages_of", lambda decision: dict.fromkeys(FILES[2:-1], decision.name.encode()))


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.system)])
def out(request, tmp_path, pytestconfig):
    if request.param == "disk":
        yield UPath(tmp_path / "out")
    else:
        with aws_variables(shared_store(pytestconfig)):
            yield UPath(new_location())


def test_of_several_writers_at_once_one_wins(decision, out, plain_pages):
    names = ["a", "b", "c", "d"]
    start = Barrier(len(names))

    def write(name):
        start.wait()
        try:
            replace(decision, name=name, run_id=None).write(out)
        except InputError:
            return None
        return name

    with ThreadPoolExecutor(len(names)) as pool:
        (winner,) = filter(None, pool.map(write, names))
    assert Decision.verify(out).name == (out / "report.html").read_text() == winner
    assert set(listing(out)) == set(FILES)


@pytest.mark.parametrize("fatal", FILES)
def test_another_decision_can_be_written_where_a_writer_died(decision, tmp_path, monkeypatch, plain_pages, fatal):
    def write_or_die(path, content, write=folders.write_whole):
        if path.name == fatal:
            path.with_name(f".{fatal}.{uuid.uuid4().hex}").write_bytes(content[:1])
            raise KeyboardInterrupt
        write(path, content)

    (tmp_path / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folders, "write_whole", write_or_die)
        decision.write(tmp_path)
    with pytest.raises(InputError, match="no finished decision"):
        Decision.read(tmp_path)
    replace(audit_plans(LARGE, [FLOOR]), name="second").write(tmp_path)
    assert Decision.verify(tmp_path).verdict.outcome == "pass"
    assert set(contents(tmp_path)) == {*FILES, "notes.txt"}


@pytest.mark.parametrize("name", FILES)
def test_a_users_own_file_is_never_overwritten(decision, tmp_path, plain_pages, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        decision.write(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_no_decision_is_written_beside_the_sums_of_an_audit_that_died(decision, tmp_path, plain_pages):
    (tmp_path / "sums.parquet").write_text("each user's clicks")
    with pytest.raises(InputError, match=r"sums\.parquet.*Delete it"):
        decision.write(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["sums.parquet"]
    (tmp_path / "sums.parquet").rename(tmp_path / f".sums.parquet.{uuid.uuid4().hex}")
    decision.write(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == set(FILES)


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    was = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # a late import would leave its bytecode cut short, and break every later one
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.dont_write_bytecode = was


def test_a_full_disk_is_worth_a_retry_and_a_wrong_folder_is_not(folder, tmp_path, monkeypatch, capsys):
    def exit_of(out):
        monkeypatch.setattr(sys, "argv", ["fairrec", "audit", "--predictions", str(rated), "--out", str(out)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code

    rated = tmp_path / "rated.csv"
    rated.write_text("user_id,item_id,rating,prediction\nu,a,4,3.5\n")
    with files_of_at_most(2000):
        assert "Run again" in exit_of(tmp_path / "kept")  # a text is exit code 1
    assert (tmp_path / "kept" / "rules.json").is_file()
    assert exit_of(tmp_path / "kept") == 0
    assert Decision.verify(tmp_path / "kept").metrics[0].value == 0.5
    assert (exit_of(rated), exit_of(rated / "below"), exit_of(folder)) == (2, 2, 2)
