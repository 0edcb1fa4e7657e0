"""What fairrec makes of each fault of S3, which a proxy injects in front of a real server. No JVM."""

import gzip
import io
import math
import os
import re
import sys
import zipfile
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from upath import UPath

from fairrec import InputError, cli, load_champion
from fairrec.io import files
from fairrec.io.readers import ReadOptions, read_table
from fairrec.operations.doctor import examine
from fairrec.operations.pruning import prune_models
from fairrec.operations.retention import plan_retention
from fairrec.pipeline.runner import result_path, run_ingest
from fairrec.registry.forgotten import add_forgotten
from fairrec.registry.ledger import Ledger
from fairrec.registry.models import open_model, save_model
from fairrec.spark import upkeep
from fairrec.warehouse import Warehouse, leases
from fairrec_core.errors import BusyError, StoreError
from tests.operations_support import ORIGIN, Slot
from tests.s3_support import Fault, Proxy, aws_variables, new_location, new_warehouse, shared_store, through_proxy
from tests.test_s3_warehouse import passed_night

pytestmark = pytest.mark.system
COMMIT = r"PUT .*/_delta_log/\d+\.json"
DELETE_OBJECTS = r"POST .*\?delete"
CSV = b"user_id,item_id,rank\nann,a,1\n"
TABLE = pa.table({"user_id": ["ann"], "item_id": ["a"], "rank": ["1"]})


@pytest.fixture(scope="module")
def proxy(pytestconfig):
    with through_proxy(shared_store(pytestconfig)) as proxy:
        yield proxy


@pytest.fixture
def warehouse(proxy):
    return new_warehouse()


@pytest.fixture
def folder(proxy):
    """As a user's path, with s3fs's cache of listings on."""
    return UPath(new_location())


@pytest.fixture
def slot(warehouse, tmp_path):
    slot = Slot(tmp_path)
    slot.warehouse = warehouse
    slot.ledger = Ledger(warehouse, "feed")
    slot.edit(warehouse=str(warehouse))
    return slot


def ending(monkeypatch, *words):
    """What the program hands to `sys.exit`. A text is printed, and the exit code is then 1."""
    monkeypatch.setattr(sys, "argv", ["fairrec", *map(str, words)])
    with pytest.raises(SystemExit) as end:
        cli.main()
    return end.value.code


# A write is stored, and its answer is lost.


@pytest.mark.parametrize(("kind", "times"), [(500, 1), ("drop", 1), (403, math.inf)])
def test_one_rollback_goes_back_one_champion(proxy, slot, kind, times):
    _, second, _ = (slot.crown(weight) for weight in (1, 2, 3))
    with proxy.injecting(COMMIT, kind, times, stored=True):
        said = slot("rollback", "--reason", "slow")
    assert [entry.action for entry in slot.ledger.entries()] == ["promote"] * 3 + ["rollback"]
    assert slot.ledger.champion_id() == second
    assert f"{second} is now the champion" in said


def test_a_commit_that_is_not_stored_is_no_success(proxy, slot):
    slot.crown(1)
    with proxy.injecting(COMMIT, 403), pytest.raises(StoreError, match=r"may or may not .*fairrec status.*403"):
        slot.crown(2)
    assert len(slot.ledger.entries()) == 1


def test_the_first_entry_and_the_other_tables_take_each_row_once(proxy, slot):
    with proxy.injecting(COMMIT, 500, times=1, stored=True):
        model_id = slot.crown(1)
    assert [entry.model_id for entry in slot.ledger.entries()] == [model_id]
    for user in ("ann", "bob"):
        with proxy.injecting(COMMIT, 500, times=1, stored=True):
            add_forgotten(slot.warehouse, [user])
    assert len(slot.warehouse.rows("forgotten")) == 2


def test_a_run_replaces_its_rows(proxy, warehouse):
    for attempt in range(2):
        with proxy.injecting(COMMIT, 500, times=1, stored=True):
            warehouse.replace_run_rows("trials", "run", [{"run_id": "run", "trial": attempt}])
        assert warehouse.rows("trials", columns=["run_id", "trial"]) == [{"run_id": "run", "trial": attempt}]


def test_a_lease_is_taken_and_freed(proxy, warehouse):
    with aws_variables(_aws() | {"AWS_MAX_ATTEMPTS": "2"}):
        retrying = Warehouse(str(warehouse))
        lease = leases.Lease(retrying.path / "locks" / "events")
        with proxy.injecting("PUT .*/locks/", 500, times=1, stored=True) as fault, retrying.lock("events"):
            assert f"process {os.getpid()} on" in lease.holding().holder
            fault.times = 2
        assert (fault.hits, lease.holding().holder) == (2, "")


def _aws():
    return {name: value for name, value in os.environ.items() if name.startswith("AWS_")}


def test_a_holder_that_has_not_renewed_for_a_lease_asks_before_it_writes(proxy, warehouse, monkeypatch):
    with pytest.raises(BusyError, match="took over"), warehouse.lock("ingest"):
        files.write_whole(warehouse.path / "locks" / "ingest", b"a successor\n")
        now = leases.time.time
        monkeypatch.setattr(leases.time, "time", lambda: now() + leases.LEASE_SECONDS)
        with proxy.injecting("GET .*/locks/ingest", "cut short"), pytest.raises(StoreError), warehouse.lock("events"):
            pytest.fail("it writes, and does not know who holds the lock")
        with warehouse.lock("events"):
            pytest.fail("it writes after its successor")


# An error is never "absent".


@pytest.mark.parametrize("kind", [403, 500, 503, "drop"])
def test_no_look_at_a_path_takes_an_error_for_nothing(proxy, folder, kind):
    files.write_whole(folder / "inner" / "a", b"a")
    whole = (files.exists, files.is_file, files.is_dir, files.listing, files.has_bucket, files.remove)
    for look in (*whole, lambda path: list(files.files_below(path))):
        with proxy.injecting("", kind), pytest.raises(StoreError, match=folder.name):
            look(folder)
    with proxy.injecting("/inner/", kind), pytest.raises(StoreError, match="inner"):
        files.digest_of(folder)


def test_an_earlier_listing_hides_no_file_of_another_writer(folder):
    files.write_whole(folder / "a", b"a")
    another = UPath(str(folder), use_listings_cache=False)
    for name, look in {"b": lambda: files.exists(folder / "b"), "c": lambda: "c" in files.listing(folder)}.items():
        folder.fs.ls(folder.path)
        files.write_whole(another / name, b"new")
        assert look()


@pytest.mark.parametrize("kind", [403, 503, "drop"])
def test_maintenance_removes_no_retained_model_while_its_decision_cannot_be_read(proxy, slot, kind):
    champion = open_model(slot.warehouse, slot.crown(1))
    candidate = save_model(slot.warehouse, replace(champion.model, facts={"judged": 1.0}), ORIGIN)
    night = passed_night(slot.warehouse, candidate.model_id, 0)
    with proxy.injecting(r"decision\.json", kind), pytest.raises(StoreError, match=r"decision\.json"):
        prune_models(slot.warehouse, plan_retention(slot.config))
    found = plan_retention(slot.config)
    assert found.kept == [night.run]
    assert prune_models(slot.warehouse, found) == (0, [])
    candidate.verify()


@pytest.mark.parametrize(
    "pattern",
    [
        "prefix=.*/ledger/_delta_log",
        r"ledger/_delta_log/\d+\.json",
        r"ledger/.*\.parquet",
        "models/.*json",
    ],
)
def test_a_champion_that_cannot_be_reached_is_neither_missing_nor_damaged(proxy, slot, pattern):
    slot.crown(1)
    with proxy.injecting(pattern, 403), pytest.raises((OSError, StoreError)):
        load_champion(str(slot.warehouse), "feed")


def test_a_store_that_fails_is_no_missing_bucket_and_no_wrong_key(proxy):
    with proxy.injecting(r"^(?!.*fairrec\.json).*", 503), pytest.raises(StoreError):
        Warehouse(new_location()).create()
    with proxy.injecting("PUT", 503), pytest.raises(StoreError):
        Warehouse(new_location()).create()
    with proxy.injecting("", 400), pytest.raises(StoreError), files.reaching(location := new_location()):
        files.listing(UPath(location))


# DeleteObjects answers 200, with an error for each key.


def test_files_that_s3_keeps_are_not_reported_as_removed(proxy, folder):
    for name in ("a", "inner/b"):
        files.write_whole(folder / name, b"ann")
    for path, count in ((folder, 2), (folder / "a", 1)):
        with proxy.injecting(DELETE_OBJECTS, "keep keys"), pytest.raises(StoreError, match=f"not delete {count} file"):
            files.remove(path)
    files.remove(folder)
    assert not files.exists(folder)


def test_a_name_to_remove_is_no_pattern(folder):
    for name in ("a[1]", "a1", "a[1]b"):
        files.write_whole(folder / name, b"")
    files.remove(folder / "a[1]")
    assert list(files.listing(folder)) == ["a1", "a[1]b"]


def test_a_vacuum_that_leaves_files_fails(proxy, warehouse):
    for user in ("ann", "bob"):
        write_deltalake(warehouse.uri("events"), pa.table({"user_id": [user]}), mode="overwrite")
    table = warehouse.table("events")
    with proxy.injecting(DELETE_OBJECTS, "keep keys"), pytest.raises(OSError, match="DeleteObjects"):
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    upkeep.require_vacuumed(warehouse, "events", timedelta(days=7))
    with pytest.raises(StoreError, match=r"1 old file.* of the table events"):
        upkeep.require_vacuumed(warehouse, "events", timedelta(0))
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    upkeep.require_vacuumed(warehouse, "events", timedelta(0))


def test_an_ordinary_vacuum_must_remove_what_left_the_table_long_ago(tmp_path):
    warehouse = Warehouse(tmp_path)
    for _ in range(2):
        write_deltalake(warehouse.uri("events"), TABLE, mode="overwrite")
    commit = tmp_path / "events" / "_delta_log" / f"{1:020}.json"
    commit.write_text(re.sub(r'"deletionTimestamp":\d+', '"deletionTimestamp":1', commit.read_text()))
    with pytest.raises(StoreError, match="1 old file"):
        upkeep.require_vacuumed(warehouse, "events", timedelta(days=7))


def test_a_purge_fails_on_a_file_that_spark_takes_for_too_young(tmp_path):
    warehouse = Warehouse(tmp_path)
    warehouse.create()
    write_deltalake(warehouse.uri("events"), TABLE)
    (spare := tmp_path / "events" / "spare.parquet").touch()
    os.utime(spare, (2**32, 2**32))  # by a store whose clock is ahead
    with pytest.raises(StoreError, match=r"spare\.parquet"):
        upkeep.vacuum(None, warehouse, "events", timedelta(0))


# An error is never the input's fault.


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("a.csv", content)
    return archive.getvalue()


SAVED = {"a.csv": CSV, "a.csv.gz": gzip.compress(CSV), "a.zip": zipped(CSV), "a.parquet": files.parquet_bytes(TABLE)}


@pytest.mark.parametrize("kind", [403, 500, "drop", "cut short"])
@pytest.mark.parametrize("name", SAVED)
def test_a_file_that_s3_fails_to_hand_over_is_not_damaged(proxy, folder, name, kind):
    files.write_whole(folder / name, SAVED[name])
    with proxy.injecting(f"GET .*/{name}$", kind), pytest.raises(StoreError, match=f"{name} failed: .+ Run again"):
        read_table(folder / name)
    assert read_table(folder / name) == TABLE


@pytest.mark.parametrize(("pattern", "kind"), [(r"\.json", 403), (r"_delta_log/0+\.json", 500), (r"\.parquet", 403)])
def test_nor_is_a_delta_table(proxy, warehouse, pattern, kind):
    write_deltalake(warehouse.uri("lists"), TABLE)
    with proxy.injecting(f"GET .*{pattern}", kind), pytest.raises(StoreError, match=r"^[^\n\x1b]+$"):
        read_table(warehouse.uri("lists"))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "parts", "delta"])
def test_whichever_request_fails_a_read_is_whole_or_the_stores_fault(proxy, folder, name):
    if name == "parts":
        for part in ("x=1", "x=2"):
            files.write_whole(folder / name / part / "a.parquet", SAVED["a.parquet"])
    elif name == "delta":
        with files.reaching(str(folder)):
            write_deltalake(str(folder / name), TABLE)
    else:
        files.write_whole(folder / name, SAVED[name])
    whole = read_table(folder / name)
    outcomes = list(proxy.failing_in_turn(lambda: read_table(folder / name), 400))
    assert outcomes
    assert [one for one in outcomes if not isinstance(one, StoreError) and one != whole] == []


def test_nor_is_a_header_file(proxy, folder):
    for name, content in {"a.csv": CSV, "names": b"a\nb\nc"}.items():
        files.write_whole(folder / name, content)
    with proxy.injecting("GET .*/names", 500), pytest.raises(StoreError, match="names"):
        read_table(folder / "a.csv", ReadOptions(header_file=str(folder / "names")))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet"])
def test_a_damaged_file_on_s3_is_still_bad_input(folder, name):
    files.write_whole(folder / name, SAVED[name][:-9])
    with pytest.raises(InputError, match="Replace it"):
        read_table(folder / name)


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_so_is_a_delta_table_with_a_damaged_log_or_a_missing_file(warehouse, suffix):
    write_deltalake(warehouse.uri("lists"), TABLE)
    (path,) = (path for path in files.files_below(warehouse.path / "lists") if path.suffix == suffix)
    if suffix == ".json":
        files.write_whole(path, b"{")
    else:
        files.remove(path)
    with pytest.raises(InputError, match="cannot be read as delta"):
        read_table(warehouse.uri("lists"))


def test_a_command_exits_1_with_one_line(proxy, slot, folder, monkeypatch):
    slot.crown(1)
    files.write_whole(lists := folder / "a.csv", CSV)
    commands = {
        r"GET .*a\.csv": (500, "audit", "--recommendations", lists, "--truth", lists),
        r"GET .*ledger/_delta_log/\d+\.json": (403, "status", "-c", slot.path),
    }
    for pattern, (kind, *words) in commands.items():
        with proxy.injecting(pattern, kind):
            said = ending(monkeypatch, *words)
        assert said.startswith("Error: access to ")
        assert "An injected fault" in said
        assert "\n" not in said


def test_ingest_records_no_bad_input_for_logs_that_it_cannot_list(proxy, slot, folder):
    files.write_whole(folder / "logs" / "a.csv", CSV)
    slot.edit(warehouse=str(slot.warehouse), sources={"impressions": {"path": f"{folder}/*/*.csv"}})
    with proxy.injecting(f"prefix={folder.name}", 500), pytest.raises(StoreError):
        run_ingest(slot.config, None)
    assert not files.exists(result_path("ingest", slot.config))


# The store's address and abilities.


def test_the_endpoint_for_s3_wins_in_every_client(proxy, folder):
    with Proxy(proxy.endpoint) as other:
        other.faults.append(elsewhere := Fault("", 403))
        variables = {name: value for name, value in _aws().items() if name != "AWS_ALLOW_HTTP"}
        with aws_variables(variables | {"AWS_ENDPOINT_URL": other.endpoint, "AWS_ENDPOINT_URL_S3": proxy.endpoint}):
            warehouse = new_warehouse()
            add_forgotten(warehouse, ["ann"])
            assert len(warehouse.rows("forgotten")) == 1
    assert not elsewhere.hits


@pytest.mark.parametrize(
    ("kind", "state", "text"),
    [
        ("none", "ok", "obeys conditional puts"),
        ("ignore If-None-Match", "problem", "does not obey If-None-Match"),
        ("ignore If-Match", "problem", "does not obey If-Match"),
        (501, "problem", "does not obey If-None-Match"),
        (503, "problem", "Run again"),
    ],
)
def test_doctor_tries_conditional_puts_before_there_is_a_warehouse(proxy, folder, tmp_path, kind, state, text):
    slot = Slot(tmp_path)
    slot.edit(warehouse=str(folder), spark={"jars": "."})  # so that none are fetched
    with proxy.injecting("PUT", kind):
        (locks,) = (finding for finding in examine(slot.path) if finding.subject == "locks")
    assert locks.state == state
    assert text in locks.text
    assert not list(files.files_below(folder))
