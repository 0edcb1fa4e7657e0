"""Ingest of logs as teams keep them. test_logs_as_kept.py has the same inputs for `audit`."""

import shutil
from contextlib import ExitStack
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.sql import functions as F

from fairrec.config import load_config
from fairrec.config.presets import write_config
from fairrec.config.sources import Sources
from fairrec.ingest import binding, listing, loading
from fairrec.ingest.batch import read_batch
from fairrec.ingest.discovery import discover
from fairrec.ingest.known_ids import known_users, respelled_ids
from fairrec.operations.sampling import check_mapping
from fairrec.pipeline.steps.ingest import ingest
from fairrec.registry.forgotten import add_forgotten
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError
from tests.ingest_support import march, save, settings
from tests.test_cleaning import COMPOSED, DECOMPOSED
from tests.test_logs_as_kept import CSV, TABLE, WRITERS

pytestmark = pytest.mark.spark


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(tmp_path / "warehouse")


@pytest.fixture
def read(spark, warehouse):
    def read_all(sources=None, **given):
        sources = sources or Sources(**given)
        return read_batch(spark, warehouse, sources, discover(sources, [], None), cleanup)

    with ExitStack() as cleanup:
        yield read_all


def test_every_format_gives_the_rows_of_the_clean_file(read, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for name, write in WRITERS.items():
        write(logs / name)
    save(logs, {"joined.csv": "user_id,item_id\n7,007\nuser_id,item_id\n8,b\nTotal,2\n", "part-0.csv": ""})
    save(logs, {"_temporary/part-0.csv": CSV, "manifest": "{}", "x_$folder$": ""})
    decimals = TABLE.set_column(0, "user_id", pa.array([Decimal("7.00"), Decimal("8.00")]))
    pq.write_table(decimals, logs / "decimal.parquet")
    pq.write_table(
        TABLE, logs / "split.parquet", use_dictionary=False, column_encoding={"user_id": "BYTE_STREAM_SPLIT"}
    )
    counts = read(impressions={"path": str(logs)}).rows["impressions"].groupBy("user_id", "item_id").count()
    assert sorted(counts.collect()) == [("7", "007", len(WRITERS) + 3), ("8", "b", len(WRITERS) + 3)]


def test_hundreds_of_small_files_keep_their_days(read, tmp_path):
    days = [str(march(1) - timedelta(back)) for back in range(120)]
    for day in days:
        save(tmp_path, {f"{day}/a.csv": f"user_id,item_id\n{day},a\n"})
        pq.write_table(pa.table({"user_id": [day], "item_id": ["b"]}), tmp_path / day / "b.parquet")
    rows = read(impressions={"path": f"{tmp_path}/{{day}}"}).usable("impressions")
    found = rows.select("user_id", F.col("day").cast("string"), "item_id").collect()
    assert sorted(found) == sorted((day, day, item) for day in days for item in "ab")


def test_sparks_own_partitions_and_a_shallow_clone(read, spark, tmp_path):
    log = spark.range(100, numPartitions=1).select(
        F.col("id").alias("user_id"),
        F.lit("007").alias("item_id"),
        (F.col("id") < 10).alias("clicked"),
        (F.col("id") % 4 == 0).alias("randomized"),
    )
    log.write.partitionBy("clicked", "randomized", "item_id").parquet(str(tmp_path / "log"))
    write_deltalake(tmp_path / "original", log.toArrow())
    spark.sql(f"CREATE TABLE delta.`{tmp_path}/clone` SHALLOW CLONE delta.`{tmp_path}/original`")
    rows = read(impressions=[{"path": str(tmp_path / name)} for name in ("log", "clone")]).usable("impressions")
    counts = rows.groupBy("item_id").agg(F.count("*"), F.count_if("clicked"), F.count_if("randomized"))
    assert counts.collect() == [("007", 200, 20, 50)]


def test_ids_are_composed_joined_or_quarantined_and_the_forgotten_stay_out(read, warehouse, tmp_path):
    add_forgotten(warehouse, ["Zoe\u0308", "Ren\u00e9"])
    users = [COMPOSED, DECOMPOSED, "None", "nan", "1.23457E+17", "Zoe\u0308", "Rene\u0301"]
    save(tmp_path, {"a.csv": "user_id,shop,sku,arm\n" + "".join(f"{user},a/b,007,Random\n" for user in users)})
    source = {"path": str(tmp_path / "a.csv"), "columns": {"item_id": ["shop", "sku"]}, "real_ids": ["None"]}
    batch = read(impressions=source | {"randomized_when": {"arm": "random"}})
    rows = batch.usable("impressions").select("user_id", "item_id", "randomized").collect()
    assert sorted(rows) == [(user, "a%2Fb/007", True) for user in (COMPOSED, COMPOSED, "None")]
    reasons = {count.reason[:18]: count.rows for count in batch.counts if count.reason}
    assert reasons == {"forgotten": 2, "user_id is missing": 1, "user_id is a list,": 1}


def test_a_column_of_outcomes_or_of_structs_is_refused_by_name(read, tmp_path):
    save(tmp_path, {"events.csv": "user_id,item_id,Event Type\nu,a,view\nu,b,buy\n"})
    source = {"path": str(tmp_path / "events.csv")}
    with pytest.raises(InputError, match=r"'event_type'.*clicked_when"):
        read(impressions=source)
    pq.write_table(pa.table({"item_id": ["a"], "categories": [[{"name": "x"}]]}), tmp_path / "items.parquet")
    with pytest.raises(InputError, match="categories holds array<struct"):
        read(impressions=source | {"columns": {"clicked": None}}, items={"path": str(tmp_path / "items.parquet")})


def test_a_number_in_two_spellings_is_found_whichever_way_it_changed(spark):
    def rows(file, user, item):
        return [(user.format(n), item.format(n), file, file != "old") for n in range(10)]

    table = rows("old", "{}", "0{}") + rows("floats", "{}.0", "0{}") + rows("plain", "{}", "{}")
    frame = spark.createDataFrame(pd.DataFrame(table, columns=["user_id", "item_id", "file_id", "is_new"]))
    found = respelled_ids({"user_id": [frame], "item_id": [frame]}, {}, tolerated=5)
    assert {one.column: one.detail.split()[:3] for one in found} == {
        "user_id": ["floats", "spells", "10"],
        "item_id": ["plain", "spells", "10"],
    }


def test_a_campaign_or_a_quiet_day_does_not_look_like_new_ids(spark):
    users_on = [range(200), range(200), range(5000), range(200), range(10), range(200), range(9000, 9200)]
    visits = [(str(user), march(day)) for day, users in enumerate(users_on, 1) for user in users]
    shown = spark.createDataFrame(pd.DataFrame(visits, columns=["user_id", "day"]))
    (result,) = known_users(shown, {march(day): f"{day}.csv" for day in range(3, 8)})
    assert "Only 0 of the 200 users of 2026-03-07" in result.detail and "7.csv" in result.detail


def test_a_day_that_lost_its_leading_zeros_fails_the_batch(spark, warehouse, tmp_path):
    for day, width in {1: 4, 2: 4, 3: 1}.items():
        save(tmp_path, {f"{march(day)}.csv": "user_id,item_id\n" + "".join(f"{n:0{width}},a\n" for n in range(60))})
    config = settings(impressions={"path": f"{tmp_path}/{{day}}.csv"})
    with pytest.raises(InputError, match=r"(?s)03\.csv spells 60 values of user_id.*Only 0 of the 60 users"):
        ingest(config, warehouse, lambda: spark, march(3))
    assert warehouse.version("events") is None


def test_what_an_earlier_release_misread_is_read_again_unasked(spark, warehouse, tmp_path, monkeypatch):
    """It took a Delta table's partition for a plain folder, and folders for no columns."""
    for users in (["ann", "bob"], ["bot1", "bot2"]):
        rows = pa.table({"user_id": users, "item_id": ["a", "b"], "dt": ["2026-03-01"] * 2})
        write_deltalake(tmp_path / "delta", rows, partition_by="dt", mode="append")
    DeltaTable(tmp_path / "delta").delete("user_id LIKE 'bot%'")
    (folder := tmp_path / "plain/2026-03-01/clicked=false").mkdir(parents=True)
    pq.write_table(pa.table({"user_id": ["cy"], "item_id": ["a"]}), folder / "part-0.parquet")
    config = settings(impressions=[{"path": f"{tmp_path}/{path}"} for path in ("delta/dt={day}", "plain/{day}")])

    def clicked_after_ingest():
        ingest(config, warehouse, lambda: spark, march(1))
        return {row["user_id"]: row["clicked"] for row in warehouse.rows("events")}

    with monkeypatch.context() as earlier:
        earlier.setattr(binding, "READER", 1)
        earlier.setattr(listing, "_live_files", lambda *_: None)
        earlier.setattr(loading, "_partition_cells", lambda _: [])
        assert clicked_after_ingest() == dict.fromkeys(["ann", "bob", "bot1", "bot2", "cy"], True)
    assert clicked_after_ingest() == {"ann": True, "bob": True, "cy": False}
    assert ingest(config, warehouse, pytest.fail, march(1)) == ["No new files."]


def research_config(name, data, folder):
    (folder / "data").symlink_to(data(name))
    return load_config(shutil.copy(Path(__file__).parents[1] / "benchmarks/configs" / f"{name}.yaml", folder))


def test_open_bandit_goes_in_with_a_config_alone(read, research_data, tmp_path):
    batch = read(research_config("open-bandit", research_data, tmp_path).sources)
    rows = batch.usable("impressions").join(batch.usable("items"), "item_id")
    assert rows.agg(F.count("*"), F.count_if("clicked"), F.count_if("randomized")).first() == (60_000, 287, 30_000)


def test_the_kuairec_preset_maps_the_file_of_likes(research_data, tmp_path):
    """Its 4.7 million rows are too many for a test, so this tries the mapping on the first of them."""
    config = load_config(write_config(tmp_path, "kuairec", str(research_data("kuairec"))))
    feeds = [feed for feed in discover(config.sources, [], None).feeds if feed.files]
    assert [check_mapping(feed.files[0], feed.source, needs_outcome=True) for feed in feeds] == [[], []]


def test_the_kuairec_preset_reads_the_publishers_files_with_the_items_that_it_offers(read, tmp_path):
    header = "user_id,video_id,play_duration,video_duration,time,date,timestamp,watch_ratio\n"
    when = "2020-07-05 00:08:23.438,20200705,1593878903.438"
    files = {
        "big_matrix.csv": f"{header}1,7,600001,300000,{when},2.0000033\n1,8,2000,1000,{when},2.0\n",
        "small_matrix.csv": f"{header}2,7,500,1000,{when},0.5\n2,8,3000,1000,,,,3.0\n",
        "item_categories.csv": 'video_id,feat\n7,[3]\n8,"[21, 4]"\n',
    }
    save(tmp_path / "data", files)
    path = write_config(tmp_path, "kuairec")
    path.write_text(path.read_text().replace("  items:", "  # unused:").replace("  # items:", "  items:"))
    batch = read(load_config(path).sources)
    is_randomized = F.col("randomized").eqNullSafe(True)
    rows = batch.usable("impressions").select("user_id", "item_id", "clicked", is_randomized, "time")
    assert sorted(rows.collect()) == [
        ("1", "7", True, False, None),
        ("1", "8", False, False, None),
        ("2", "7", False, True, None),
        ("2", "8", True, True, None),
    ]
    tags = {row.item_id: set(row.categories) for row in batch.usable("items").collect()}
    assert tags == {"7": {"3"}, "8": {"21", "4"}}
