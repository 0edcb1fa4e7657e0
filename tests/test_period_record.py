"""The record of a period, of a warehouse with two promotions, a monitored day and a rollback."""

import csv
import hashlib
import html
import json
import re
import shutil
import sys
from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from fairrec import InputError, load_config, write_history
from fairrec.cli import main
from fairrec.operations.rule_history import rule_sets
from fairrec.registry.ledger import Entry, Ledger
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from tests.decision_support import RARE, unpack
from tests.operations_support import fairrec, released

MARKUP = "=1+1 <script>alert(1)</script>"
FILES = ["SHA256SUMS", "changes.csv", "decisions.csv", "figures.csv", "history.html", "history.json"]


@pytest.fixture(scope="module")
def lived(tmp_path_factory):
    folder = released("v2-nights", tmp_path_factory.mktemp("lived"))
    ledger = Ledger(Warehouse(folder / "warehouse"), "demo")
    second = ledger.entries()[1]
    forced = Entry("demo", date(2025, 3, 6), "override", second.model_id, second.run_id, None, "fail", "ana", MARKUP)
    ledger.append(lambda _: forced)
    fairrec(
        folder / "fairrec.yaml", "history", "--from", "2025-03-01", "--to", "2025-03-07", "--out", folder / "record"
    )
    return folder


@pytest.fixture
def verify(monkeypatch):
    def exit_code(folder):
        monkeypatch.setattr(sys, "argv", ["fairrec", "verify", str(folder)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return exit_code


def data_of(record):
    return json.loads((record / "history.json").read_text())


def text_of(record):
    page = (record / "history.html").read_text()
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_it_holds_every_decision_and_change_with_who_and_why(lived):
    warehouse = Warehouse(lived / "warehouse")
    record = lived / "record"
    assert sorted(path.name for path in record.iterdir()) == FILES
    runs = [run for run in Run.find(warehouse) if run.name != "ranker"]
    decisions = rows_of(record / "decisions.csv")
    assert [(row["run_id"], row["events_version"]) for row in decisions] == [
        (run.run_id, str(run.events_version)) for run in runs
    ]
    for row, run in zip(decisions, runs, strict=True):
        stored = json.loads((warehouse.decision_folder(run.name, run.day, run.run_id) / "decision.json").read_text())
        assert (row["verdict"], row["checksum"]) == (stored["verdict"], stored["checksum"])
        figures = [one for one in rows_of(record / "figures.csv") if one["run_id"] == run.run_id]
        assert [float(one["value"]) for one in figures[:2]] == [rule["value"] for rule in stored["rules"]]
    assert [row["action"] for row in rows_of(record / "changes.csv")] == ["promote", "promote", "rollback", "override"]

    text = text_of(record)
    for said in (
        "2 promotions, 1 override, 1 rollback.",
        "The lists felt stale.",
        "A model went live without a pass. ana overrode",
        "exposure_share@10 by item.creator_size: min 0.001",
        "No night was decided for 2025-03-01 to 2025-03-02, 2025-03-05 to 2025-03-07.",
        "What was served was not judged for 2025-03-01 to 2025-03-07.",
        "no claim of compliance",
        hashlib.sha256((record / "figures.csv").read_bytes()).hexdigest(),
    ):
        assert said in text


def test_a_reason_stays_text_and_no_user_is_named(lived):
    record = lived / "record"
    assert MARKUP in text_of(record) and "<script" not in (record / "history.html").read_text()
    assert rows_of(record / "changes.csv")[-1]["reason"] == f"'{MARKUP}"
    users = {row["user_id"] for row in Warehouse(lived / "warehouse").rows("users")}
    assert len(users) == 60
    for path in record.iterdir():
        assert users.isdisjoint(re.findall(r"\w+", path.read_text("utf-8")))


def test_a_small_segment_of_format_1_is_not_named(tmp_path):
    released("v1", tmp_path)
    small = unpack("plans-v1", tmp_path / "plans")
    assert RARE in (small / "decision.json").read_text()
    (decision,) = tmp_path.glob("warehouse/decisions/*/*/*")
    shutil.rmtree(decision)
    shutil.copytree(small, decision)
    record = write_history(load_config(tmp_path / "fairrec.yaml"), tmp_path / "record")
    assert not record.damaged and "user.plan" in (tmp_path / "record" / "figures.csv").read_text()
    assert not [path for path in (tmp_path / "record").iterdir() if RARE in path.read_text("utf-8")]


@pytest.mark.parametrize("name", FILES)
def test_verify_rejects_it_after_any_file_is_changed_or_removed(lived, verify, tmp_path, capsys, name):
    record = shutil.copytree(lived / "record", tmp_path / "record")
    assert verify(record) == 0
    content = (record / name).read_bytes()
    middle = len(content) // 2
    flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    for changed in (content + b"\n", flipped, content[:middle], b"", None):
        (record / name).unlink() if changed is None else (record / name).write_bytes(changed)
        capsys.readouterr()
        assert verify(record) == 2
        assert name in capsys.readouterr().err


def test_a_part_of_the_time_begins_with_the_champion_and_rules_before_it(lived, tmp_path):
    config = load_config(lived / "fairrec.yaml")
    entries = Ledger(Warehouse(config.warehouse), "demo").entries()
    write_history(config, tmp_path / "record", date(2025, 3, 5), date(2025, 3, 5))
    data = data_of(tmp_path / "record")
    assert (data["began_with"]["action"], data["began_with"]["model_id"]) == ("rollback", entries[0].model_id)
    assert (data["nights"], data["changes"], [one["judged"] for one in data["live"]]) == ([], [], ["champion"])
    assert [(one["of"], one["changes"]) for one in data["rule_sets"]] == [("gate", []), ("monitor", [])]

    listed = json.loads(fairrec(config.path, "history", "--from", "2025-03-04", "--to", "2025-03-04", "--json"))
    assert (len(listed["runs"]), [entry["action"] for entry in listed["ledger"]]) == (1, ["promote", "rollback"])


def test_what_was_done_in_a_period_to_an_earlier_day_is_in_its_record(lived, tmp_path):
    config = load_config(lived / "fairrec.yaml")
    done = Ledger(Warehouse(config.warehouse), "demo").entries()[2].at.date()
    write_history(config, tmp_path / "record", done, done)
    assert "The lists felt stale." in text_of(tmp_path / "record")


def test_a_damaged_or_lost_decision_is_named_and_not_left_out(lived, verify, tmp_path):
    folder = shutil.copytree(lived, tmp_path / "copy")
    first, second = sorted(folder.glob("warehouse/decisions/demo/*/*"))
    (first / "figures.json").write_text("{}")
    shutil.rmtree(second)
    record = write_history(load_config(folder / "fairrec.yaml"), tmp_path / "record")
    assert record.damaged == [first.name, second.name]
    assert text_of(tmp_path / "record").count("A decision does not verify.") == 2
    assert str(folder) not in (tmp_path / "record" / "history.json").read_text()
    assert verify(tmp_path / "record") == 0


def test_nothing_is_overwritten_and_a_wrong_request_is_refused(lived, tmp_path):
    config = load_config(lived / "fairrec.yaml")
    (tmp_path / "figures.csv").write_text("mine")
    decision = next(lived.glob("warehouse/decisions/demo/*/*"))
    for out, message in ((lived / "record", "holds SHA256SUMS"), (tmp_path, "figures.csv"), (decision, "a decision")):
        with pytest.raises(InputError, match=message):
            write_history(config, out)
    assert (tmp_path / "figures.csv").read_text() == "mine"
    with pytest.raises(InputError, match="Swap the two"):
        write_history(config, tmp_path / "new", date(2025, 3, 2), date(2025, 3, 1))
    with pytest.raises(InputError, match="no run and no champion of other"):
        write_history(config.with_changes(name="other"), tmp_path / "new")


def test_each_change_to_the_rules_is_spelled_out(lived):
    run = Run.find(Warehouse(lived / "warehouse"), name="demo")[0]
    floor = {"metric": "ndcg@10", "min": 0.1}
    gap = {"metric": "recall@10", "by": ["user.plan"], "max_gap": 0.05}

    def planned(number, rules, approval="auto", **settings):
        config = run.stored_config | {"gate": {"rules": rules, **settings}, "approval": approval}
        at = datetime(2025, 1, number, tzinfo=UTC)
        return replace(run, run_id=str(number), planned_at=at, config_json=json.dumps(config))

    runs = [
        planned(1, [floor], "required"),
        planned(2, [floor, gap], "required"),
        planned(3, [gap, floor], "required"),
        planned(4, [floor, gap | {"max_gap": 0.2, "severity": "warn", "evidence": "point"}], "required"),
        planned(5, [floor], confidence=0.8),
    ]
    loosened = "recall@10 by user.plan: max_gap 0.2"
    assert [(one.run_id, one.changes) for one in rule_sets("gate", runs, {"3", "4", "5"})] == [
        ("2", []),
        (
            "4",
            [
                f"“recall@10 by user.plan: max_gap 0.05” became “{loosened}”.",
                f"In “{loosened}”, severity went from block to warn.",
                f"In “{loosened}”, evidence went from not set to point.",
            ],
        ),
        (
            "5",
            [
                f"Dropped “{loosened}”.",
                "The setting confidence went from 0.95 to 0.8.",
                "The setting approval went from required to auto.",
            ],
        ),
    ]


def test_a_rule_against_the_control_and_an_experiments_limits_are_on_record(lived):
    run = Run.find(Warehouse(lived / "warehouse"), name="demo")[0]

    def planned(number, drop, mixed):
        rule = {"metric": "click_rate", "against": "control", "max_drop": drop}
        sections = {"monitor": {"rules": [rule]}, "experiment": {"arm": "bucket", "max_in_two_arms": mixed}}
        return replace(run, run_id=str(number), config_json=json.dumps(run.stored_config | sections))

    runs = [planned(1, 0.01, 0.01), planned(2, 0.2, 0.5)]
    of_gate, of_monitor = (rule_sets(of, runs, {"2"})[-1].changes for of in ("gate", "monitor"))
    assert of_gate == ["“click_rate: max_drop 0.01 against control” became “click_rate: max_drop 0.2 against control”."]
    assert of_monitor == [*of_gate, "The setting experiment.max_in_two_arms went from 0.01 to 0.5."]
