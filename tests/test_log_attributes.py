"""A log's own columns, through ingest. A Delta commit costs seconds, so the tests share what the ingests left."""

import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from upath import UPath

from fairrec import InputError, load_config
from fairrec.config.sources import EVENT_COLUMNS
from fairrec.config.surface import Surface
from fairrec.demo import write_logs
from fairrec.pipeline.runner import run_ingest
from fairrec.spark import tables
from fairrec.spark.erasing import erase_everywhere
from fairrec.spark.surfaces import of_surface
from fairrec.warehouse import Warehouse
from fairrec.warehouse.surfaces import Events
from tests.ingest_support import march, save
from tests.sharing_support import surface_config
from tests.warehouses.write import SIMULATION

pytestmark = pytest.mark.spark
SQL = "İ' OR '1'='1"
SHOWN = "user_id,item_id,time,page,side\n"
CLICKS = "user_id,item_id,time,page\n"
FILES = {
    "shown/2026-03-01.csv": "user_id,item_id,time\nold,a,2026-03-01 23:59\n",
    "shown/2026-03-02.csv": SHOWN
    + "both,a,2026-03-02 10:00,home,l\nboth,a,2026-03-02 10:00,search,l\n"
    + "twice,a,2026-03-02 10:00,home,l\ntwice,a,2026-03-02 10:00, home ,l\ntwice,a,2026-03-02 10:00,,\n"
    + "later,a,2026-03-02 10:00,home,l\nlater,a,2026-03-02 10:01,search,l\n"
    + f"blank,a,2026-03-02 10:00,home,l\nblank,a,2026-03-02 10:01,{SQL},l\n"
    + "orphan,a,2026-03-02 10:00,home,l\n",
    "shown/2026-03-03.csv": SHOWN + "wrong,a,2026-03-03 10:00,home,l\nsecret,a,2026-03-03 10:00,home,l\n",
    "clicks/2026-03-02.csv": CLICKS
    + "old,a,2026-03-02 00:01,home\nboth,a,2026-03-02 10:02,home\nlater,a,2026-03-02 10:02,home\n"
    + "blank,a,2026-03-02 10:02,\norphan,a,2026-03-02 10:02,search\n",
    "clicks/2026-03-03.csv": CLICKS + "secret,a,2026-03-03 10:02,home\n",
}
KNOWN_PAGES = {
    "type": "expect_column_values_to_be_in_set",
    "kwargs": {"column": "page", "value_set": ["home", "search"], "severity": "warning"},
}


def pages(warehouse):
    """By user, each event's page and whether it was clicked."""
    found = {}
    for row in warehouse.rows("events"):
        found.setdefault(row["user_id"], []).append((row["page"], row["clicked"]))
    return {user: sorted(events, key=str) for user, events in found.items()}


@pytest.fixture(scope="module")
def logs(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("attributes")
    warehouse = Warehouse(folder / "warehouse")

    def config(name, of_impressions, of_clicks):
        sources = {
            "impressions": {"path": f"{folder}/shown/{{day}}.csv", "attributes": of_impressions},
            "clicks": {"path": f"{folder}/clicks/{{day}}.csv", "attributes": of_clicks},
        }
        quality = {"volume": None, "expectations": [KNOWN_PAGES]}
        return surface_config(warehouse, folder, name, sources=sources, quality=quality)

    save(folder, FILES)
    with ThreadPoolExecutor(2) as pool:
        surfaces = [config(name, ["page", "side"], ["page"]) for name in ("home", "search")]
        said = [result.notes for result in pool.map(run_ingest, surfaces, [march(3)] * 2)]
    first = pages(warehouse)

    for name in ("shown/2026-03-01.csv", "shown/2026-03-02.csv", "clicks/2026-03-02.csv"):
        (folder / name).unlink()
    save(folder, {"shown/2026-03-03.csv": FILES["shown/2026-03-03.csv"].replace("home", "search", 1)})
    run_ingest(config("home", ["page"], []), march(3), reread=True)
    second = pages(warehouse)
    return SimpleNamespace(**locals())


def test_of_two_ingests_at_once_the_second_finds_nothing_new(logs):
    assert sorted(notes == ["No new files."] for notes in logs.said) == [False, True]


def test_an_item_on_two_pages_is_two_events_and_on_one_page_one(logs):
    assert logs.first["both"] == [("home", True), ("search", False)]
    assert logs.first["twice"] == [("home", False)]


def test_a_click_goes_to_its_own_page_and_a_blank_fits_any(logs):
    assert logs.first["later"] == [("home", True), ("search", False)]
    assert logs.first["orphan"] == [("home", False)]
    assert logs.first["blank"] == [(SQL, True), ("home", False)]
    assert logs.first["old"] == [(None, True)]


def test_an_expectation_checks_an_attribute(logs):
    (row,) = logs.warehouse.rows("quality", success=False)
    assert (row["column"], row["observed"]) == ("page", "1 unexpected")


def test_a_correction_moves_an_event_and_expired_days_keep_their_values(logs):
    assert logs.second == logs.first | {"wrong": [("search", False)]}
    sides = {(row["day"].day, row["side"]) for row in logs.warehouse.rows("events")}
    assert sides == {(1, None), (2, "l"), (3, None)}


@pytest.mark.parametrize("values", [["HOME"], [SQL, None]])
def test_spark_and_arrow_take_the_same_slice(logs, spark, values):
    surface = Surface(where={"page": values})
    own = of_surface(tables.read(spark, logs.warehouse, "events", 0), surface).toArrow()
    by_arrow = pa.Table.from_batches(Events(logs.warehouse, surface, 0).batches(["user_id"]))
    assert own.column_names == list(EVENT_COLUMNS)
    assert sorted(own["user_id"].to_pylist()) == sorted(by_arrow["user_id"].to_pylist())
    assert len(own) == (2 if None in values else 7)


def test_a_forgotten_users_values_go_and_the_others_stay(logs, spark):
    erased = erase_everywhere(spark, logs.warehouse, ["secret"])
    assert [erased[table] for table in ("events", "clicks", "log_rows")] == [1, 1, 2]
    assert pages(logs.warehouse) == {user: events for user, events in logs.second.items() if user != "secret"}


@pytest.mark.parametrize("format", [1, 2])
def test_a_released_warehouse_takes_an_attribute_and_loses_no_value(spark, tmp_path, format):
    with tarfile.open(Path(__file__).parent / "warehouses" / f"v{format}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    warehouse = Warehouse(tmp_path / "warehouse")
    before = warehouse.read("events")
    write_logs(UPath(tmp_path / "logs"), SIMULATION)
    expired, *present = sorted(tmp_path.glob("logs/impressions/*/part.parquet"))
    expired.unlink()
    for path in present:
        rows = pq.read_table(path)
        pq.write_table(rows.append_column("page", pa.repeat("home", len(rows))), path)
    config = load_config(tmp_path / "fairrec.yaml")
    sources = config.sources.model_dump()
    sources["impressions"][0]["attributes"] = ["page"]
    config = config.with_changes(sources=sources, surface={"where": {"page": "home"}})

    with pytest.raises(InputError, match="--reread"):
        run_ingest(config, None)
    run_ingest(config, None, reread=True)

    after = warehouse.rows("events", columns=EVENT_COLUMNS)
    assert sorted(after, key=str) == sorted(before.select(EVENT_COLUMNS).to_pylist(), key=str)
    assert Events(warehouse, config.surface).days() == warehouse.event_days()[1:]
    assert warehouse.read("events", version=0).column_names == before.column_names
