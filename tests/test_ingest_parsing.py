"""Files in every format become the same rows."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from unittest.mock import patch
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyarrow.feather import write_feather
from pyspark.sql import functions as F

from fairrec.config.sources import Sources
from fairrec.ingest.batch import read_batch
from fairrec.ingest.discovery import discover
from fairrec.ingest.expectations import Check, validate
from fairrec.ingest.merging import attribute_clicks
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError

pytestmark = pytest.mark.spark
NOON = datetime(2026, 3, 1, 11, tzinfo=UTC)  # in Berlin
SECONDS = int(NOON.timestamp())


@pytest.fixture
def read(spark, tmp_path):
    def read_new(known=(), **sources):
        sources = Sources(timezone="Europe/Berlin", **sources)
        changes = discover(sources, list(known), None)
        return read_batch(spark, Warehouse(tmp_path / "warehouse"), sources, changes, cleanup)

    with ExitStack() as cleanup:
        yield read_new


def test_times_booleans_and_numbers_as_people_write_them(read, tmp_path):
    times = ["2026-03-01T11:00:00Z", "2026-03-01 12:00", "2026-03-01T06:00:00.000-05:00", f"{SECONDS}.0"]
    times += [SECONDS * 1000**power for power in range(4)]
    times += ["2026-03-01T11:00Z", "2026-03-01T06:00-05:00", "2026-03-01 12:00:00,250", "1,7723628e+12"]
    truths = ["true", "YES", "1", "T", "y", "True", "1.0", " yes "] + ["1"] * 4
    no_times = ["yesterday", "01/03/2026", "12:30", 20260301, "0001-01-01", "1,77236E+12"]
    good = [f"good;a;{when};{truth};0;1,5" for when, truth in zip(times, truths, strict=True)]
    bad = {
        "time is not": [f"u;a;{when};1;1;1" for when in no_times],
        "time is missing": ["u;a;NULL;1;1;1"],
        "item_id is missing": [f"u;;{SECONDS};1;1;1"],
        "clicked is not": [f"u;a;{SECONDS};maybe;1;1"],
        "position is not": [f"u;a;{SECONDS};1;{position};1" for position in (-1, "1,5", "1e12")],
        "engagement is negative": [f"u;a;{SECONDS};1;1;{watched}" for watched in (-1, "inf", "3d", "1.500")],
        "the line does not fit": ["u;a"],
    }
    lines = ["Log of March", "User_ID;Item_ID;TIME;Clicked;Position;Engagement", *good]
    lines += [line for some in bad.values() for line in some]
    (tmp_path / "log.csv").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")

    batch = read(impressions={"path": str(tmp_path / "log.csv"), "decimal": ","})
    rows = batch.usable("impressions").select(F.unix_seconds("time"), "day", "clicked", "position", "engagement")
    assert rows.collect() == [(SECONDS, date(2026, 3, 1), True, 0, 1.5)] * len(good)
    counted = {start: sum(c.rows for c in batch.counts if (c.reason or "").startswith(start)) for start in bad}
    assert counted == {start: len(some) for start, some in bad.items()}


def test_parquet_delta_and_dated_text_agree_and_delta_is_read_by_its_new_files(read, tmp_path):
    folder = tmp_path / "a b+c"
    folder.mkdir()
    odd = "the `user`.id"
    wall_clock = pa.array([datetime(2026, 3, 1, 12)], pa.timestamp("ns"))
    pq.write_table(pa.table({odd: [7.0], "ITEM_ID": ["parquet"], "time": wall_clock}), folder / "log[1].parquet")
    (folder / "log.csv").write_text(f"{odd},item_id,time\n7,csv,01/03/2026 12:00\n")

    def append(item):
        rows = pa.table({odd: [7], "item_id": [item], "time": [NOON]})
        write_deltalake(folder / "delta", rows, mode="append", partition_by="item_id")

    append("old: 1")
    sources = [{"path": str(folder / name), "columns": {"user_id": odd}} for name in ("*.parquet", "delta", "log.csv")]
    sources[2]["time_format"] = "dd/MM/yyyy HH:mm"
    known = discover(Sources(timezone="Europe/Berlin", impressions=sources[1]), [], None).to_read
    append("new: 2")

    batch = read(known=[replace(file, columns=("time",)) for file in known], impressions=sources)
    rows = batch.usable("impressions").select("item_id", "user_id", F.unix_seconds("time"), "clicked").collect()
    assert sorted(rows) == [(item, "7", SECONDS, True) for item in ("csv", "new: 2", "parquet")]
    assert {count.file for count in batch.counts} == {file.path for file in batch.files}
    for pattern in ("%d/%m/%Y", "EEE, dd MMM yyyy", "YYYY-MM-dd"):
        with pytest.raises(InputError, match="no Spark pattern"):
            read(impressions=sources[2] | {"time_format": pattern})


def test_padding_is_no_part_of_a_value_in_any_format(read, tmp_path):
    row = {"user_id": "7", "item_id": "a b", "clicked": "yes", "position": "2"}
    rows = [row | {"time": when} for when in ("2026-03-01 12:00", str(SECONDS), "1.77236E+12")]
    pads = (" ", "\t", "\u00a0", "\r\n")
    log = pa.Table.from_pylist([{name: pad + one[name] + pad for name in one} for one in rows for pad in pads])
    pq.write_table(log, tmp_path / "log.parquet")
    log.to_pandas().to_csv(tmp_path / "log.csv", index=False)
    pq.write_table(pa.table({"item_id": ["a b"], "categories": [[" x", "y\t"]]}), tmp_path / "items.parquet")
    batch = read(impressions={"path": str(tmp_path / "log.*")}, items={"path": str(tmp_path / "items.parquet")})
    usable = batch.usable("impressions").select(*row, F.unix_seconds("time"))
    assert usable.collect() == [("7", "a b", True, 2, SECONDS)] * 16  # the rounded time is none
    assert batch.usable("items").first().categories == ["x", "y"]


@pytest.mark.parametrize("machine", ["UTC", "America/New_York"])
def test_an_expectations_times_are_in_the_zone_of_the_logs(read, tmp_path, machine):
    (tmp_path / "log.csv").write_text("user_id,item_id,time\nu,a,2026-03-01 00:30\n")
    events = read(impressions={"path": str(tmp_path / "log.csv")}).usable("impressions")
    holds_from = {"2026-03-01 00:29": True, "2026-02-28T23:29Z": True, "2026-03-01": True}
    holds_from |= {"2026-03-01 00:31": False, "2026-02-28T23:31Z": False, "2026-03-02": False}
    checks = [
        Check(start, f"expect_column_{kind}_to_be_between", {"column": "time", "min_value": start}, "")
        for kind in ("values", "max")
        for start in holds_from
    ]
    with ExitStack() as restore:
        restore.callback(time.tzset)
        restore.enter_context(patch.dict(os.environ, TZ=machine))
        time.tzset()
        results = validate(events, checks)
    assert [result.success for result in results] == [*holds_from.values()] * 2
    assert not any(result.observed.startswith("error") for result in results)


def test_parquet_that_spark_would_abort_on_or_pass_through(read, tmp_path):
    days = pa.array([date(2026, 3, 1).toordinal() - date(1970, 1, 1).toordinal()] * 2 + [2**31 - 1], pa.date32())
    log = pa.table({"user_id": [b"7", b"\xff", b"7"], "item_id": ["a"] * 3, "time": days})
    pq.write_table(log, tmp_path / "log.parquet")
    batch = read(impressions={"path": str(tmp_path / "log.parquet")})
    assert batch.usable("impressions").select("user_id", "day").collect() == [("7", date(2026, 3, 1))]
    assert {count.reason[:19] for count in batch.counts if count.reason} == {
        "user_id holds bytes",
        "time is not an ISO ",
    }

    traced = log.slice(0, 1).set_column(0, "user_id", pa.array([bytes(16)], pa.uuid()))
    pq.write_table(traced, tmp_path / "uuid.parquet", compression="brotli")
    rows = read(impressions={"path": str(tmp_path / "uuid.parquet")}).usable("impressions")
    assert rows.select("user_id", "day").collect() == [(str(UUID(int=0)), date(2026, 3, 1))]


def test_one_event_table_in_partitions_with_nested_lists(read, tmp_path):
    shown = [[{"id": "a", "event": "view"}, {"id": "b", "event": "Click"}]]
    pages = pa.table({"user": [{"id": 7}] * 2, "page": ["home", "cart"], "items": shown * 2})
    for name, write in {"a.parquet": pq.write_table, "a.feather": write_feather}.items():
        (folder := tmp_path / "log" / f"request_id=00{name}%2F+" / "randomized=true").mkdir(parents=True)
        write(pages, folder / name)
    source = {"path": str(tmp_path / "log"), "explode": "items", "where": {"page": "home"}}
    source |= {"columns": {"user_id": "user.id", "item_id": "items.id"}, "clicked_when": {"items.event": ["click"]}}
    rows = read(impressions=source).usable("impressions")
    assert sorted(rows.select("request_id", "user_id", "randomized", "item_id", "position", "clicked").collect()) == [
        (f"00a.{format}/+", "7", True, *item)
        for format in ("feather", "parquet")
        for item in [("a", 1, False), ("b", 2, True)]
    ]


def test_the_clocks_change_and_a_day_of_reach_stays_24_hours(read, tmp_path):
    shown = ["spring,a,2026-03-28 12:00", "autumn,a,2026-10-24 12:00"]
    shown += ["skipped,a,2026-03-29 02:30", "twice,a,2026-10-25 02:30"]
    clicks = ["spring,a,2026-03-29 12:30", "autumn,a,2026-10-25 11:30"]  # 23.5 and 24.5 hours later
    for name, lines in {"shown": shown, "clicks": clicks}.items():
        (tmp_path / name).write_text("\n".join(["user_id,item_id,time", *lines]))
    batch = read(impressions={"path": str(tmp_path / "shown")}, clicks={"path": str(tmp_path / "clicks")})

    seconds = dict(batch.usable("impressions").select("user_id", F.unix_seconds("time")).collect())
    assert seconds["skipped"] == datetime(2026, 3, 29, 1, 30, tzinfo=UTC).timestamp()
    assert seconds["twice"] == datetime(2026, 10, 25, 0, 30, tzinfo=UTC).timestamp()
    new = batch.usable("clicks").withColumn("is_new", F.lit(True))
    hits = attribute_clicks(new, batch.usable("impressions"), by="user_id", within=timedelta(1))
    assert {row.user_id for row in hits.select("user_id").collect()} == {"spring", None}


def test_an_unreadable_category_flag_is_not_false(read, tmp_path):
    (tmp_path / "log.csv").write_text("user_id,item_id\nu,a\n")
    (tmp_path / "items.csv").write_text("item_id,Drama,Comedy\na,1,no\nb,,yes\nc,x,\n")
    items = {"path": str(tmp_path / "items.csv"), "columns": {"categories": ["Drama", "Comedy"]}}
    batch = read(impressions={"path": str(tmp_path / "log.csv")}, items=items)
    assert sorted(batch.usable("items").select("item_id", "categories").collect()) == [
        ("a", ["Drama"]),
        ("b", ["Comedy"]),
    ]
    assert [count.reason for count in batch.counts if count.reason] == [
        "categories holds what is not true/false, yes/no or 1/0"
    ]


def test_ratings_and_the_content_of_items(read, tmp_path):
    (tmp_path / "ratings.ascii").write_text("0 4\n3 0\n")
    full = {"id": "a", "tags": ["x", "y", "x"], "Name": "Red", "kind": "coat", "price": 2, "vector": [0.5, 1]}
    items = [full | {"since": "1975-05-04"}, {"id": "b", "tags": "y, z", "price": "NA"}, {"id": "c", "price": "dear"}]
    items += [{"id": "d", "kind": "coat"}, {"id": "d", "kind": "hat"}, {"id": "e", "vector": [1e39]}]
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    ratings = {"path": str(tmp_path / "ratings.ascii"), "format": "matrix", "randomized": True}
    ratings |= {"columns": {"user_id": "row", "item_id": "column", "rating": "value"}, "clicked_from_rating": 4}
    columns = {"item_id": "id", "categories": "tags", "text": ["name", "kind"], "numbers": ["price"]}
    columns |= {"embedding": "vector", "first_day": "since"}
    source = {"path": str(tmp_path / "items.jsonl"), "columns": columns, "attributes": ["kind"], "separator": ","}
    source |= {"attributes": ["kind", "genres"], "lists": ["genres"], "columns": columns | {"genres": "tags"}}

    batch = read(impressions=ratings, items=source)
    rows = batch.usable("impressions").select("user_id", "item_id", "day", "clicked", "randomized").collect()
    assert sorted(rows) == [("0", "1", None, True, True), ("1", "0", None, False, True)]
    assert sorted(batch.usable("items").select(*columns, "kind").collect()) == [
        ("a", ["x", "y"], "Red coat", [2.0], [0.5, 1.0], date(1975, 5, 4), "coat"),
        ("b", ["y", "z"], None, [None], None, None, None),
    ]
    assert sorted(map(tuple, batch.usable("items").select("genres").collect())) == [(["x", "y"],), (["y", "z"],)]
    assert {count.reason[:19]: count.rows for count in batch.counts if count.reason} == {
        "numbers holds what ": 1,
        "embedding holds wha": 1,
        "item_id is repeated": 2,
    }
