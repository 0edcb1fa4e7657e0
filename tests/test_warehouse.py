import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from fairrec import InputError
from fairrec.config.sources import Sources
from fairrec.ingest.discovery import discover
from fairrec.warehouse import Warehouse

SCHEMA = pa.schema([("run_id", pa.string()), ("n", pa.int64())])


def test_writers_at_once_lose_and_double_no_row(tmp_path):
    def write(run_id):
        Warehouse(tmp_path).replace_run("trials", SCHEMA, run_id, [{"run_id": run_id, "n": n} for n in range(2)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcabc"))
    found = sorted((row["run_id"], row["n"]) for row in Warehouse(tmp_path).rows("trials"))
    assert found == [(run_id, n) for run_id in "abc" for n in range(2)]


@pytest.mark.parametrize("run_id", ["a' OR '1' = '1", "../a", ""])
def test_a_run_id_that_is_not_ours_replaces_and_finds_nothing(tmp_path, run_id):
    warehouse = Warehouse(tmp_path)
    warehouse.replace_run("trials", SCHEMA, "a", [{"run_id": "a", "n": 1}])
    with pytest.raises(InputError, match="is not a run id"):
        warehouse.replace_run("trials", SCHEMA, run_id, [])
    assert (len(warehouse.rows("trials")), warehouse.rows("trials", run_id=run_id)) == (1, [])


@pytest.mark.parametrize("name", ["my data", "it's $HOME; ä", "100% #1?"])
def test_a_warehouse_may_lie_in_any_folder(tmp_path, name):
    warehouse = Warehouse(tmp_path / name)
    warehouse.replace_run("trials", SCHEMA, "a", [{"run_id": "a", "n": 1}])
    assert warehouse.rows("trials") == [{"run_id": "a", "n": 1}]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_newer_warehouse_is_refused(tmp_path):
    (tmp_path / "fairrec.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"fairrec\.json has format 2.*Upgrade"):
        Warehouse(tmp_path)


@pytest.mark.parametrize("content", ["", "{}"])
def test_a_damaged_marker_is_named(tmp_path, content):
    (tmp_path / "fairrec.json").write_text(content)
    with pytest.raises(InputError, match=r"fairrec\.json does not state"):
        Warehouse(tmp_path)


def test_a_version_that_delta_has_dropped_is_not_taken_for_a_missing_table(tmp_path):
    warehouse = Warehouse(tmp_path)
    for run_id in "abc":
        warehouse.replace_run("trials", SCHEMA, run_id, [{"run_id": run_id, "n": 1}])
    warehouse.table("trials").create_checkpoint()
    (tmp_path / "trials" / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(InputError, match="trials no longer has version 0"):
        warehouse.read("trials", version=0)


def test_a_process_that_ends_right_after_a_read_is_not_aborted(tmp_path):
    for run_id in "abc":
        Warehouse(tmp_path).replace_run("trials", SCHEMA, run_id, [{"run_id": run_id, "n": 1}])
    code = "import sys; from fairrec.warehouse import Warehouse; Warehouse(sys.argv[1]).read('trials')"
    assert [subprocess.call([sys.executable, "-c", code, tmp_path]) for _ in range(5)] == [0] * 5


def test_a_place_that_cannot_hold_a_warehouse_or_logs_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot make a warehouse at .*file"):
        Warehouse(tmp_path / "file").create()
    with pytest.raises(InputError, match="Delta decodes %2F"):
        Warehouse(tmp_path / "feature%2Fx")
    with pytest.raises(InputError, match="cannot be at s4://lake"):
        Warehouse("s4://lake")
    with pytest.raises(InputError, match="cannot read s4://logs"):
        discover(Sources(impressions={"path": "s4://logs"}), [], None)
