"""What spends from a release's error budget, and what a day that is run again is compared with."""

import json
import shutil
import tarfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fairrec import Decision, InputError, load_config
from fairrec.pipeline.attempts import attempt_of
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import run_step
from fairrec.pipeline.steps import train
from fairrec.pipeline.steps.plan import plan
from fairrec.registry.ledger import Entry, Ledger
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import Evidence
from fairrec_core.gate import Gate
from tests.decision_support import FLOOR, rewrite_manifest


class Nights:
    """The warehouse of format 2, with its one judged run and an empty ledger."""

    def __init__(self, folder):
        with tarfile.open(Path(__file__).parent / "warehouses" / "v2.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        self.config = load_config(folder / "fairrec.yaml")
        self.warehouse = Warehouse(folder / "warehouse")
        shutil.rmtree(self.warehouse.uri("ledger"))
        self.ledger = Ledger(self.warehouse, "demo")
        (run,) = Run.find(self.warehouse)
        self.first = RunContext(self.warehouse, run)

    def another(self, days_later=0, *, judged=True, **gate):
        day = self.first.run.day + timedelta(days_later)
        entry = self.ledger.champion(day)
        stored = self.first.run.stored_config
        run = replace(
            self.first.run,
            run_id=f"run{len(Run.find(self.warehouse))}",
            day=day,
            planned_at=datetime.now(UTC),
            champion_entry=entry.entry if entry else 0,
            config_json=json.dumps(stored | {"gate": stored["gate"] | gate}),
        )
        run.save(self.warehouse)
        night = RunContext(self.warehouse, run)
        if judged:
            shutil.copytree(self.first.decision_folder, night.decision_folder)
        return night

    def enter(self, night, role="candidate", action="promote"):
        entry = Entry("demo", night.run.day, action, self.first.models[role], night.run.run_id)
        self.ledger.append(lambda _: entry)

    def correct_the_day(self):
        """Another version of an input, as any correction gives."""
        self.warehouse.table("items").alter.set_table_description("corrected")


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def judge_again(night):
    shutil.rmtree(night.decision_folder)
    run_step(night, "gate")
    return Decision.verify(night.decision_folder)


def test_each_run_that_could_promote_spends_once_under_whatever_config(nights):
    assert attempt_of(nights.first) == 1
    assert attempt_of(nights.another()) == 2
    assert attempt_of(nights.another(error_budget="per_decision")) is None
    assert attempt_of(nights.another(mode="observe")) is None
    assert attempt_of(nights.another(judged=False)) == 4
    assert attempt_of(nights.another(1, confidence=0.9)) == 4


def test_only_a_pass_that_changes_the_champion_renews_the_budget(nights):
    nights.enter(nights.first, "baseline", "override")
    second = nights.another(1)
    assert attempt_of(second) == 2
    nights.enter(second)
    third = nights.another(2)
    assert attempt_of(third) == 1
    nights.enter(third)
    assert attempt_of(nights.another(3)) == 2


def test_a_backfill_behind_a_newer_entry_spends_nothing(nights):
    nights.enter(nights.first)
    nights.enter(nights.another(5, judged=False), "baseline", "extend")
    assert [attempt_of(nights.another(days)) for days in (-1, 2, 6)] == [None, None, 1]


def test_the_gate_stores_its_attempt_and_says_what_the_next_pass_needs(nights):
    stored = Decision.verify(nights.first.decision_folder)
    assert (stored.estimator, stored.attempt) == (1, None) and "not recomputed" in stored.verification
    nights.another()
    decision = judge_again(nights.first)
    assert (decision.attempt, decision.gate.digest) == (2, stored.gate.digest)
    assert "attempt 2 at this release, so a pass is judged at 99.514%" in decision.notes[-1]
    assert "The next pass will need 99.611%, which takes about 2.0 times the users" in decision.notes[-1]
    rewrite_manifest(Path(nights.first.decision_folder), attempt=None)
    with pytest.raises(InputError, match="do not give the stored verdict"):
        Decision.verify(nights.first.decision_folder)


def test_an_audit_says_that_it_keeps_no_budget():
    decision = Decision.judge(Gate(rules=[FLOOR], error_budget="per_release"), Evidence(), [])
    assert decision.attempt is None and "judged on its own" in decision.notes[-1]


def test_a_finished_night_is_not_run_again_for_the_new_key(nights):
    assert plan(nights.config, nights.warehouse).run_id == nights.first.run.run_id


def test_tuning_is_told_the_attempt(nights, monkeypatch):
    def search(*arguments, attempt, **options):
        raise LookupError(attempt)

    monkeypatch.setattr(train, "search", search)
    nights.another()
    with pytest.raises(LookupError, match=r"^2$"):
        train.train(nights.first)


@pytest.mark.parametrize("has_predecessor", [False, True])
def test_a_day_that_is_run_again_is_compared_with_the_champion_before_it(nights, has_predecessor):
    models = nights.first.models
    before = models["baseline"] if has_predecessor else None
    if before:
        nights.enter(nights.another(-1), "baseline")
    replace(nights.first.run, champion_id=before).save(nights.warehouse)
    nights.enter(nights.first)
    nights.correct_the_day()

    again = plan(nights.config, nights.warehouse)
    assert (again.champion_id, again.champion_entry) == (before, len(nights.ledger.entries()))
    assert again.run_id != nights.first.run.run_id
    other_rules = nights.config.with_changes(gate={"rules": [{"metric": "ndcg@10", "min": 0.1}]})
    assert plan(other_rules, nights.warehouse).champion_id == before
    assert plan(nights.config.with_changes(seed=1), nights.warehouse).champion_id == models["candidate"]
    monitoring = plan(nights.config.for_purpose("monitor"), nights.warehouse, champion_of="demo")
    assert monitoring.champion_id == models["candidate"]


def test_a_candidate_that_is_the_champion_says_that_nothing_changed(nights):
    nights.enter(nights.first)
    notes = judge_again(RunContext(nights.warehouse, replace(nights.first.run, champion_entry=1))).notes
    assert "so the candidate is compared with the baseline" in notes[0]
    assert notes[1].startswith("Nothing changed")
