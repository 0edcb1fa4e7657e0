"""The warehouse on a real S3 server, without a JVM."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from fairrec import InputError, load_champion
from fairrec.audit import audit
from fairrec.config import Config
from fairrec.config.sources import Sources
from fairrec.decision import Decision
from fairrec.ingest.discovery import discover
from fairrec.io.files import parquet_bytes, read_parquet, remove, write_whole
from fairrec.io.readers import read_table
from fairrec.operations.doctor import examine
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import run_step
from fairrec.registry.ledger import Entry, Ledger
from fairrec.warehouse import Warehouse, leases, locks
from fairrec.warehouse.runs import Run
from fairrec_core.errors import BusyError
from tests.operations_support import Slot
from tests.s3_support import aws_variables, new_location, new_warehouse, shared_store, through_proxy
from tests.sharing_support import check_that_surfaces_can_start_together
from tests.test_stored_models import crown

pytestmark = pytest.mark.system
DAY = date(2025, 1, 3)
SHORT_LEASE = 1  # a holder renews it eight times a second
HOLDER = f"""
import sys
from fairrec.warehouse import Warehouse, leases
leases.LEASE_SECONDS = {SHORT_LEASE}
with Warehouse(sys.argv[1]).lock("events"):
    print("holding", flush=True)
    input()
"""


@pytest.fixture(scope="module")
def store(pytestconfig):
    with aws_variables(shared_store(pytestconfig)):
        yield


@pytest.fixture
def warehouse(store):
    return new_warehouse()


@contextmanager
def an_hour_later(warehouse, pytestconfig):
    """The same warehouse, on a store whose clock has moved on. The clocks of the machines have not."""
    with through_proxy(shared_store(pytestconfig)) as proxy, proxy.injecting("GET .*/locks/", "an hour later"):
        yield Warehouse(str(warehouse))


def at_once(work, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


@contextmanager
def another_holder(warehouse):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, str(warehouse)], text=True, **pipes) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            yield holder
        finally:
            holder.kill()


def passed_night(warehouse, model_id, number):
    """A night that was planned against the ledger as it is now, and has passed its gate."""
    gate = {"rules": [{"metric": "recall@10", "min": 0.5}]}
    config = Config(name="feed", sources={"impressions": {"path": "logs.csv"}}, model="popular", gate=gate)
    champion = Ledger(warehouse, "feed").champion()
    run_id = f"run{number}"
    plan = (datetime.now(UTC), config.model_dump_json(), None, 0, None, None, "hash", None, DAY, DAY)
    night = RunContext(warehouse, Run("feed", DAY, run_id, run_id, *plan, champion.entry, champion.model_id))
    night.run.save(warehouse)
    clicks = pd.DataFrame({"user_id": range(200), "item_id": 1})
    decision = audit(recommendations=clicks.assign(rank=1), truth=clicks, gate=gate, metrics=[])
    replace(decision, day=DAY, run_id=run_id, models={"candidate": model_id}).write(night.decision_folder)
    return night


def test_a_model_a_run_and_a_decision_come_back_whole(warehouse):
    night = passed_night(warehouse, crown(warehouse).model_id, 0)
    assert load_champion(str(warehouse), "feed").recommend("up") == [("7", 2.0), ("007", 1.0)]
    assert Run.load(warehouse, "run0") == night.run
    assert Decision.verify(night.decision_folder).verdict.promotes


def test_a_folder_of_parts_is_read_and_removed(warehouse):
    folder = warehouse.work_folder("run") / "part=history"
    for name in ("a", "b"):
        write_whole(folder / f"{name}.parquet", parquet_bytes(pa.table({"id": [name]})))
    write_whole(folder / "_SUCCESS", b"")
    assert read_parquet(folder).to_pydict() == {"id": ["a", "b"]}
    remove(folder)
    assert not list(warehouse.path.rglob("*.parquet"))


def test_of_two_promotions_that_race_exactly_one_wins(warehouse):
    model_id = crown(warehouse).model_id
    start = threading.Barrier(2, timeout=120)
    nights = [passed_night(warehouse, model_id, number) for number in range(2)]

    def promote(number):
        start.wait()
        try:
            return run_step(nights[number], "promote").facts.promoted
        except InputError as refusal:
            assert "the verdict is out of date" in str(refusal)
            return False

    won = at_once(promote, 2)
    assert sorted(won) == [False, True]
    assert [entry.run_id for entry in Ledger(warehouse, "feed").entries()] == [None, f"run{won.index(True)}"]
    assert [row["item_id"] for row in warehouse.rows("served", user_id="up")] == ["7", "007"]


def test_the_ledger_alone_lets_one_of_those_through_who_saw_the_same_entries(warehouse):
    ledger = Ledger(warehouse, "feed")
    all_have_read = threading.Barrier(3, timeout=120)
    for seen in range(3):

        def propose(entries, seen=seen):
            if len(entries) > seen:
                return None
            all_have_read.wait()
            return Entry("feed", DAY, "promote", uuid.uuid4().hex)

        assert [one for one in at_once(lambda _: ledger.append(propose), 3) if one] == ledger.entries()[seen:]
    assert len(ledger.entries()) == 3


def test_writers_take_turns_and_may_take_their_own_again(warehouse):
    counter = warehouse.path / "counter"
    write_whole(counter, b"0")

    def count(_):
        for _ in range(4):
            with warehouse.lock("counter"):
                with warehouse.lock("counter"):
                    found = int(counter.read_bytes())
                write_whole(counter, b"%d" % (found + 1))

    at_once(count, 4)
    assert counter.read_bytes() == b"16"


def test_surfaces_can_start_together(store, tmp_path):
    check_that_surfaces_can_start_together(new_location(), tmp_path)


def test_an_error_frees_the_lock(warehouse, monkeypatch):
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0)
    with pytest.raises(KeyError), warehouse.lock("events"):
        raise KeyError
    assert not leases.Lease(warehouse.path / "locks" / "events").holding().holder


def test_a_lease_lasts_while_its_holder_lives_and_no_longer(warehouse, monkeypatch, pytestconfig):
    monkeypatch.setattr(locks, "WAIT_SECONDS", 0)
    lock = warehouse.path / "locks" / "events"
    with another_holder(warehouse) as holder:
        first = lock.stat().st_mtime
        assert any(time.sleep(0.1) or lock.stat().st_mtime > first for _ in range(600)), "it is never renewed"
        with pytest.raises(BusyError, match=f"process {holder.pid} on"), warehouse.lock("events"):
            pass
    monkeypatch.setattr(locks, "WAIT_SECONDS", 60)  # its last renewal may still be on the way
    with an_hour_later(warehouse, pytestconfig) as later, later.lock("events"):
        assert f"process {os.getpid()} on" in lock.read_text()


def test_a_holder_that_was_taken_for_dead_fails_and_leaves_its_successor_alone(warehouse, pytestconfig):
    with another_holder(warehouse) as holder:
        holder.send_signal(signal.SIGSTOP)
        with an_hour_later(warehouse, pytestconfig) as later, later.lock("events"):
            holder.send_signal(signal.SIGCONT)
            assert "another writer took over" in holder.communicate("\n")[1]
            assert holder.returncode == 1


def test_an_ousted_holder_takes_no_further_lock(warehouse, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", SHORT_LEASE)
    with pytest.raises(BusyError, match=r"took over .*locks/ingest"), warehouse.lock("ingest"):
        write_whole(warehouse.path / "locks" / "ingest", b"a successor\n")
        for _ in range(600):
            with warehouse.lock("events"):
                time.sleep(0.1)
        pytest.fail("it still writes")


def test_a_mistyped_bucket_is_refused_and_not_created(store, tmp_path):
    missing = Warehouse("s3://fairrce/warehouse")
    with pytest.raises(InputError, match="no bucket"):
        missing.create()
    slot = Slot(tmp_path)
    slot.edit(warehouse=str(missing), spark={"jars": "."})  # so that none are fetched
    assert [one.state for one in examine(slot.path) if "no bucket" in one.text] == ["problem"]


def test_delta_and_parquet_are_read_with_no_warehouse_on_the_store(warehouse):
    write_deltalake(warehouse.uri("delta"), pa.table({"id": ["a"]}))
    write_whole(warehouse.path / "parts" / "day=1" / "a.parquet", parquet_bytes(pa.table({"id": ["a"]})))
    code = "import sys; from fairrec.io.readers import read_table as r; print([r(a).to_pylist() for a in sys.argv[1:]])"
    fresh = {name: value for name, value in os.environ.items() if name != "AWS_ALLOW_HTTP"}
    command = [sys.executable, "-c", code, warehouse.uri("delta"), warehouse.uri("parts")]
    assert subprocess.check_output(command, env=fresh, text=True) == f"{[[{'id': 'a'}], [{'id': 'a', 'day': '1'}]]}\n"


def discover_logs(path):
    return discover(Sources(impressions={"path": path}), [], None)


@pytest.mark.parametrize("look_at", [Warehouse, read_table, discover_logs])
def test_wrong_keys_are_refused_and_not_shown(warehouse, look_at):
    wrong = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    with aws_variables(wrong | {"AWS_SECRET_ACCESS_KEY": "mistyped"}), pytest.raises(InputError) as refusal:
        look_at(str(warehouse))
    assert "AWS_ACCESS_KEY_ID" in str(refusal.value)
    assert "mistyped" not in str(refusal.value)
