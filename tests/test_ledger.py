import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from threading import Barrier
from unittest.mock import Mock

import pytest
from deltalake import write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError
from hypothesis import given, settings
from hypothesis import strategies as st

from fairrec.registry.ledger import Entry, Ledger
from fairrec.warehouse import Warehouse
from fairrec_core.errors import BusyError, StoreError


def add(ledger, model, day=1):
    return ledger.append(lambda _: Entry(ledger.name, date(2025, 1, day), "promote", model))


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["x", "y", None]), st.integers(1, 4)), max_size=6))
def test_each_name_has_its_own_unbroken_chain(changes):
    with tempfile.TemporaryDirectory() as folder:
        ledgers = {name: Ledger(Warehouse(folder), name) for name in "ab"}
        for name, model, day in changes:
            add(ledgers[name], model, day)
        for name, ledger in ledgers.items():
            own, entries = [change[1:] for change in changes if change[0] == name], ledger.entries()
            assert [(entry.model_id, entry.day.day) for entry in entries] == own
            assert [entry.entry for entry in entries] == list(range(1, len(own) + 1))
            assert [entry.previous_id for entry in entries] == [None, *(model for model, _ in own)][:-1]
            in_force = [entry for entry in entries if entry.day.day <= 2]
            assert ledger.champion(date(2025, 1, 2)) == (in_force[-1] if in_force else None)


@pytest.mark.parametrize("earlier", [0, 1])
def test_of_three_who_saw_the_same_champion_one_wins(tmp_path, earlier):
    ledger, together = Ledger(Warehouse(tmp_path), "feed"), Barrier(3)
    for _ in range(earlier):
        add(ledger, "old")

    def race(model):
        def propose(entries):
            if len(entries) > earlier:
                return None
            together.wait(timeout=60)
            return Entry("feed", date(2025, 1, 1), "promote", model)

        return ledger.append(propose)

    with ThreadPoolExecutor(3) as pool:
        winners = [entry for entry in pool.map(race, "xyz") if entry]
    assert len(winners) == 1
    assert ledger.entries()[earlier:] == winners


@pytest.mark.parametrize("failure", [CommitFailedError("taken"), OSError("Generic S3 error: timed out")])
def test_a_commit_that_is_stored_though_it_seems_to_fail_counts_once(tmp_path, monkeypatch, failure):
    def write(*arguments, **options):
        write_deltalake(*arguments, **options)
        raise failure

    monkeypatch.setattr("fairrec.registry.ledger.write_deltalake", write)
    ledger = Ledger(Warehouse(tmp_path), "feed")
    assert [add(ledger, "x")] == ledger.entries()


@pytest.mark.parametrize(
    ("failure", "raised", "attempts"),
    [(CommitFailedError("taken"), BusyError, 2), (OSError("Generic S3 error: timed out"), StoreError, 1)],
)
def test_only_a_conflict_is_tried_again_and_not_for_ever(tmp_path, monkeypatch, failure, raised, attempts):
    write = Mock(side_effect=failure)
    monkeypatch.setattr("fairrec.registry.ledger.write_deltalake", write)
    monkeypatch.setattr("fairrec.registry.ledger.ATTEMPTS", 2)
    with pytest.raises(raised):
        add(Ledger(Warehouse(tmp_path), "feed"), "x")
    assert write.call_count == attempts


def test_entries_cannot_be_deleted(tmp_path):
    ledger = Ledger(Warehouse(tmp_path), "feed")
    add(ledger, "x")
    with pytest.raises(DeltaError, match="append"):
        ledger.warehouse.table("ledger").delete()


def test_a_uid_with_no_name_can_change_the_champion(tmp_path, monkeypatch):
    for variable in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 1000660000)
    ledger = Ledger(Warehouse(tmp_path), "feed")
    add(ledger, "x")
    assert ledger.champion().who == "uid 1000660000"
