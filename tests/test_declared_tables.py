"""A table's one declaration is all that writing, `forget` and `maintain` need."""

import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fairrec.spark import tables
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec.warehouse.tables import TABLES, TableSpec, columns, run_columns
from tests.operations_support import DAY, Slot

GONE = "zoe-forgotten"  # the highest id, which is the one that statistics would keep


@pytest.fixture(params=["delta-rs", pytest.param("spark", marks=pytest.mark.spark)])
def writer(request, monkeypatch):
    if request.param == "spark":
        request.getfixturevalue("spark")
    else:  # the warehouse has no table of Spark's, so this case does without a JVM
        for operation in ("forget", "maintain"):
            monkeypatch.setattr(f"fairrec.operations.{operation}.spark_for", lambda config: None)
        monkeypatch.setattr("fairrec.operations.forget.erase_everywhere", lambda *arguments: {})
    return request.param


def plan(slot, run_id, days_ago):
    planned_at = datetime.now(UTC) - timedelta(days_ago)
    config = slot.config.model_dump_json()
    run = Run("feed", DAY, run_id, run_id, planned_at, config, None, 0, None, None, "time", None, DAY, DAY, 0, None)
    run.save(slot.warehouse)
    return run


def append(request, warehouse, spec, rows):
    if spec.writer == "spark":
        frame = request.getfixturevalue("spark").createDataFrame(pa.Table.from_pylist(rows, spec.schema))
        tables.write(frame.coalesce(1), warehouse, spec.name, "append")
    else:
        warehouse.append(spec.name, rows)


def all_text(folder):
    data = [str(pq.ParquetFile(path).read().to_pylist()) for path in folder.rglob("*.parquet")]
    return " ".join([*data, *(path.read_text() for path in folder.rglob("*.json"))])


def test_a_new_table_is_erased_by_forget_and_tended_by_maintain(writer, request, tmp_path, monkeypatch):
    spec = TableSpec("surveys", run_columns("respondent"), writer, user_column="respondent", retention="run")
    monkeypatch.setitem(TABLES, spec.name, spec)
    slot = Slot(tmp_path)
    warehouse = slot.warehouse
    runs = [plan(slot, "expired", days_ago=90), plan(slot, "young", days_ago=0)]
    append(request, warehouse, spec, [run.key | {"respondent": user} for run in runs for user in ("ann", GONE)])

    assert "Removed rows: 2 of surveys." in slot("forget", GONE)
    assert [row["respondent"] for row in warehouse.rows("surveys")] == ["ann", "ann"]
    assert GONE in all_text(warehouse.path / "surveys")

    assert "Runs whose rows and files were removed: 1." in slot("maintain")
    assert [(row["run_id"], row["respondent"]) for row in warehouse.rows("surveys")] == [("young", "ann")]
    assert GONE not in all_text(warehouse.path / "surveys")


@pytest.mark.parametrize("table", ["surveys", "events"])
def test_delta_rs_writes_only_the_tables_that_are_declared_for_it(tmp_path, table):
    warehouse = Warehouse(tmp_path)
    for write in (warehouse.append, warehouse.overwrite):
        with pytest.raises(ValueError, match=f"no table '{table}' is declared for delta-rs"):
            write(table, pa.table({"user_id": ["ann"]}))
    assert not (tmp_path / table).exists()


@pytest.mark.parametrize("table", ["surveys", "runs"])
def test_spark_writes_only_the_tables_that_are_declared_for_it(tmp_path, table):
    with pytest.raises(ValueError, match=f"no table '{table}' is declared for spark"):
        tables.write(None, Warehouse(tmp_path), table, "append")


@pytest.mark.parametrize(
    "declaration",
    [
        {"schema": columns("who"), "user_column": "user_id"},
        {"schema": columns("user_id"), "user_column": "user_id", "retention": "append_only"},
        {"schema": columns("user_id run_id")},
        {"schema": columns("item_id"), "retention": "run"},
    ],
)
def test_a_declaration_that_forget_or_maintain_would_miss_is_refused(declaration):
    with pytest.raises(ValueError, match="surveys"):
        TableSpec("surveys", writer="spark", **declaration)


def test_no_table_with_user_ids_lacks_its_user_column():
    assert all(spec.user_column == "user_id" for spec in TABLES.values() if "user_id" in spec.schema.names)


def assert_as_declared(warehouse):
    """A stored table may lack a later release's columns, and `items` and `users` have more."""
    stored = [path.parent.name for path in warehouse.path.glob("*/_delta_log")]
    assert len(stored) > 10
    for table in stored:
        found = [(field.name, field.type) for field in pa.schema(warehouse.table(table).schema().to_arrow())]
        declared = [(field.name, field.type) for field in TABLES[table].schema]
        if table in ("items", "users"):
            found = found[:1]
        assert found == declared[: len(found)], table


def test_the_first_release_stored_the_declared_columns(tmp_path):
    with tarfile.open(Path(__file__).parent / "warehouses" / "v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert_as_declared(Warehouse(tmp_path / "warehouse"))


@pytest.mark.spark
def test_a_night_stores_the_declared_columns(finished):
    assert_as_declared(finished.warehouse)
