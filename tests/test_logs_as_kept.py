"""Formats, folders and shapes in which teams keep their logs. None of this needs a JVM."""

import gzip
import json
import zipfile
from datetime import date
from decimal import Decimal
from uuid import UUID

import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import feather, orc
from typer.testing import CliRunner

from fairrec.audit import request
from fairrec.audit.inputs import Loader
from fairrec.cli import app
from fairrec.config import load_config
from fairrec.config.sources import Impressions
from fairrec.ingest.listing import list_files, settings_digest
from fairrec.ingest.records import digest
from fairrec.io.readers import ReadOptions, as_label_lists, as_text, read_table
from fairrec_core.errors import InputError
from tests.ingest_support import save

ROWS = [{"user_id": 7, "item_id": "007"}, {"user_id": 8, "item_id": "b"}]
TABLE = pa.Table.from_pylist(ROWS)
CLEAN = {"user_id": ["7", "8"], "item_id": ["007", "b"]}
CSV = "user_id,item_id\n7,007\n8,b\n"


def texts(path, columns=("user_id", "item_id"), **options):
    table = read_table(path, ReadOptions(**options), required=columns)
    return {name: as_text(table, name, path).to_pylist() for name in table.column_names}


def write_avro(path):
    fields = [{"name": "user_id", "type": "long"}, {"name": "item_id", "type": "string"}]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, ROWS)


WRITERS = {
    "a.orc": lambda path: orc.write_table(TABLE, path),
    "a.feather": lambda path: feather.write_feather(TABLE, path),
    "a.avro": write_avro,
    "a.xlsx": lambda path: TABLE.to_pandas().to_excel(path, index=False, startrow=2),
    "a.json": lambda path: path.write_text(json.dumps(ROWS, indent=2)),
    "a.csv.zst": lambda path: path.write_bytes(pa.compress(CSV.encode(), "zstd", asbytes=True)),
    "index.parquet": lambda path: pd.DataFrame(
        {"item_id": ["007", "b"]}, pd.RangeIndex(7, 9, name="user_id")
    ).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_read_whole_or_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert texts(path) == CLEAN
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=name):
        texts(path)


def test_a_file_without_a_suffix_needs_its_format(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "000000_0")
    with pytest.raises(InputError, match="`format` to one of csv, jsonl, parquet"):
        texts(path)
    assert texts(path, format="parquet") == texts(tmp_path) == CLEAN


def test_several_sheets_or_packed_files_are_not_cut_to_the_first(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("May", "June"):
            TABLE.to_pandas().to_excel(book, sheet_name=name)
            archive.writestr(f"{name}.csv", CSV)
    for name, remedy in {"a.xlsx": "set `sheet`", "a.zip": "Unpack it"}.items():
        with pytest.raises(InputError, match=remedy):
            texts(tmp_path / name)
    assert texts(tmp_path / "a.xlsx", sheet="June") == CLEAN


def test_a_sheet_of_notes_needs_no_setting(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"note": ["user_id and item_id are text"]}).to_excel(book, sheet_name="Read me")
        TABLE.to_pandas().to_excel(book, sheet_name="Rows")
    assert texts(tmp_path / "a.xlsx") == CLEAN


def test_json_below_a_comment_is_refused_by_that_line(tmp_path):
    save(tmp_path, {"a.json": "// export\n" + json.dumps(ROWS)})
    with pytest.raises(InputError, match="the line '// export'"):
        texts(tmp_path / "a.json")


def test_sparks_folder_has_partitions_empty_parts_and_bookkeeping(tmp_path):
    parts = {"item_id=007/part-0.csv": "user_id\n7\n", "item_id=b/part-0.csv": "user_id\n8\n"}
    others = {"item_id=b/part-1.csv": "", "_SUCCESS": "", "_temporary/0/part-0.csv": CSV, "manifest": "{}"}
    save(tmp_path, parts | others | {"item_id=b_$folder$": ""})
    (tmp_path / "item_id=b/part-2.csv.gz").write_bytes(gzip.compress(b""))
    assert texts(tmp_path) == CLEAN
    listed = list_files("impressions", Impressions(path=str(tmp_path)), "UTC")
    assert [file.path for file in listed] == [str(tmp_path / name) for name in parts]


def test_a_folder_above_the_table_gives_only_the_columns_that_are_asked_for(tmp_path):
    save(tmp_path, {"rank=64/lists/user_id=7/part-0.csv": "item_id,score\na,1\n"})
    table = read_table(tmp_path / "rank=64/lists", required=["item_id"], optional=["user_id", "rank"])
    assert table.to_pylist() == [{"item_id": "a", "user_id": "7"}]
    assert texts(tmp_path / "rank=64/lists", ["rank"]) == {"rank": ["64"]}


def test_an_id_of_several_columns():
    table = pa.table({"shop": ["a/b", "a", "a"], "sku": ["7", "b/7", None]})
    items = Loader.of({}, {"item_id": ["shop", "sku"]}).load(table, "items", "items").table
    assert items["item_id"].to_pylist() == ["a%2Fb/7", "a/b%2F7", None]


def test_parquet_with_rare_codecs_and_categories_as_structs(tmp_path):
    table = TABLE.append_column("categories", pa.array([[{"name": "a"}]] * 2))
    encodings = {"use_dictionary": False, "column_encoding": {"user_id": "BYTE_STREAM_SPLIT"}}
    pq.write_table(table, path := tmp_path / "a.parquet", compression="brotli", **encodings)
    assert texts(path) == CLEAN
    with pytest.raises(InputError, match="'categories' holds struct"):
        as_label_lists(table, "categories", path)


def test_ids_match_whatever_type_each_part_stores(tmp_path):
    for place, ids in enumerate([[7], ["007"], [Decimal("8.00")], pa.array([bytes(16)], pa.uuid())]):
        pq.write_table(pa.table({"id": ids}), tmp_path / f"{place}.parquet")
    assert texts(tmp_path, ["id"]) == {"id": ["7", "007", "8", str(UUID(int=0))]}


@pytest.mark.parametrize("features", [{}, {"delta.enableDeletionVectors": "true"}])
def test_a_partition_of_a_delta_table_gives_its_live_rows(tmp_path, features):
    rows = pa.table({"user_id": [7, 8, 9, 1], "item_id": ["007", "b", "c", "d"]})
    days = pa.array(["2026-03-01"] * 3 + ["2026-03-02"])
    write_deltalake(tmp_path, rows.append_column("dt", days), partition_by="dt", configuration=features)
    DeltaTable(tmp_path).delete("user_id = 9")
    assert texts(tmp_path / "dt=2026-03-01") == CLEAN
    for pattern in ("dt={day}", "dt={day}/*.parquet"):
        listed = list_files("impressions", Impressions(path=f"{tmp_path}/{pattern}"), "UTC")
        assert [(file.table, file.day) for file in listed] == [(str(tmp_path), date(2026, 3, day)) for day in (1, 2)]


def test_a_shallow_clone_has_the_files_of_its_original(tmp_path):
    write_deltalake(tmp_path / "original", TABLE)
    (data,) = (tmp_path / "original").glob("*.parquet")
    (log,) = (tmp_path / "original").glob("_delta_log/*.json")
    save(tmp_path, {f"clone/_delta_log/{log.name}": log.read_text().replace(data.name, f"file:{data}")})
    listed = list_files("impressions", Impressions(path=str(tmp_path / "clone")), "UTC")
    assert [file.path for file in listed] == [str(data)]
    assert texts(tmp_path / "clone") == CLEAN


def test_a_delta_table_with_column_mapping(tmp_path):
    write_deltalake(tmp_path, TABLE, configuration={"delta.columnMapping.mode": "name"})
    assert texts(tmp_path) == CLEAN


@pytest.mark.parametrize(
    "content",
    [
        "user_id,item_id\n7,007\nuser_id,item_id\n8,b\n",
        '"user_id","item_id"\n7,007\n\ufeff"user_id","item_id"\n8,b\n',
        CSV + "Total,\n",
        CSV + "TOTAL,2\n\n",
    ],
)
def test_repeated_headers_and_totals_are_no_rows(tmp_path, content):
    save(tmp_path, {"a.csv": content})
    assert texts(tmp_path / "a.csv") == CLEAN


def test_a_real_id_is_no_totals_row(tmp_path):
    save(tmp_path, {"a.csv": CSV + "sum,9\n"})
    assert texts(tmp_path / "a.csv", real_ids=["sum"])["user_id"] == ["7", "8", "sum"]


def test_a_backslash_escape_far_down(tmp_path):
    save(tmp_path, {"a.csv": "user_id,item_id\n" + "1,a\n" * 29_000 + '2,"a \\"b\\", c"\n'})
    assert texts(tmp_path / "a.csv")["item_id"][-1] == 'a "b", c'


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('user_id\titem_id\n1\t"Open\n2\tb\n3\tMix 12"\n4\td\n', {}, "takes in 3 lines"),
        ('user_id\titem_id\n1\ta\n2\t"tall" tom\n3\tc\n', {}, "line 3"),
        ("user_id\titem_id\n1\t7\ta\n2\t8\tb\n", {}, "one name fewer"),
        ("user_id,item_id\n1,a\n2," + "b" * 3_000_000 + "\n", {}, "line 3"),
        ("a|1,x\nb|2,y\n", {"header": ["user_id", "item_id"]}, "set `delimiter`"),
        ("1,5;x\n2,5;y\n", {"header": ["user_id", "item_id"], "decimal": ","}, "set `delimiter`"),
    ],
    ids=["stray quotes", "quoted word", "row names", "long line", "no header", "decimal comma"],
)
def test_text_that_would_be_misread_is_refused_with_the_true_cause(tmp_path, content, options, cause):
    save(tmp_path, {"a.csv": content})
    with pytest.raises(InputError, match=cause):
        texts(tmp_path / "a.csv", **options)


def test_nested_lists_become_rows_in_their_order(tmp_path):
    rows = [
        {"input": {"user": "u"}, "items": [{"id": "b", "score": 0.5}, {"id": "a", "score": 0.25}]},
        {"input": {"user": "v"}, "items": []},
        {"input": {"user": "w"}, "items": [{"id": "c", "score": 1.0}]},
    ]
    save(tmp_path, {"a.jsonl": "\n".join(map(json.dumps, rows))})
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    columns = {"user_id": "input.user", "item_id": "items.id", "score": "items.score"}
    for given in (tmp_path / "a.jsonl", tmp_path / "a.parquet", pd.DataFrame(rows)):
        lists = Loader.of({"explode": "items"}, columns).load(given, "recommendations", "recommendations").table
        assert [tuple(row.values()) for row in lists.to_pylist()] == [
            ("u", "b", 1, 0.5),
            ("u", "a", 2, 0.25),
            ("w", "c", 1, 1),
        ]
        with pytest.raises(InputError, match="explode"):
            Loader.of({}, {}).load(given, "recommendations", "recommendations")


def positives(outcomes, read=None, kind="truth"):
    table = pa.table({"user_id": ["u"] * 3, "item_id": list("abc"), **outcomes})
    return "".join(Loader.of(read, {}).load(table, kind, kind).table["item_id"].to_pylist())


def test_only_positives_count():
    assert positives({"clicked": [1, 0, None]}) == positives({"Label": ["yes", "no", "no"]}, kind="history") == "a"
    assert positives({"event": ["buy"] * 3}) == positives({"rating": [1, 4, 5]}, kind="history") == "abc"
    assert positives({"rating": [1, 4, 5]}, {"clicked_from_rating": 4}) == "bc"
    events = {"event": ["view", "Click", "buy"]}
    assert positives(events, {"truth.clicked_when": {"event": ["click", "buy"]}}) == "bc"
    assert positives(events, {"truth.where": {"event": "buy"}}) == "c"
    for outcomes in (events, {"grade": [0, -2, 2]}, {"rating": [1, 4, 5]}, {"clicked": [0, 0, 0]}):
        with pytest.raises(InputError, match="clicked_when"):
            positives(outcomes)


def test_each_file_of_an_audit_has_its_own_settings_and_no_flag_is_dropped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events = "".join(f"{n};a;view\n{n};b;click\n{n};c;click\n" for n in range(20))
    save(tmp_path, {"lists.csv": "user_id,items\n" + "".join(f"{n},a b\n" for n in range(20)), "events.csv": events})
    words = ["audit", "--recommendations", "lists.csv", "--truth", "events.csv", "--metric", "recall", "--json"]
    words += ["--read", "recommendations.explode=items", "--column", "recommendations.item_id=items"]
    words += ["--read", "truth.header=user_id,item_id,event", "--read", "truth.clicked_when={event: [click]}"]
    assert json.loads(CliRunner().invoke(app, words).stdout)["metrics"][0]["value"] == 0.5
    for again in (["--truth", "lists.csv"], ["-c", "a", "--config", "b"], ["--column", "recommendations.item_id=x"]):
        refusal = CliRunner().invoke(app, [*words, *again]).exception
        assert "given 2 times" in str(refusal) or "two values" in str(refusal)


def test_a_nights_config_holds_and_the_order_of_cut_offs_decides_nothing(tmp_path):
    def measuring(gate=None, k=None):
        return request.measuring_of(gate, k=k, mdg_k=None, engagement_levels=None, repeats=None, observational=False)

    save(tmp_path, {"a.yaml": "{evaluation: {k: 5, mdg_k: 30}, pairs: {observational: true, engagement_levels: 2}}"})
    assert measuring(tmp_path / "a.yaml") == request.Measuring([5], 30, 2, repeats=False, observational=True)
    assert measuring(tmp_path / "a.yaml", [10]).cut_offs == [5, 10]
    assert measuring(k=[5, 10]).cut_offs == measuring(k=[10, 5]).cut_offs == [10, 5]


@pytest.mark.parametrize(
    ("outcomes", "proposed"),
    [
        ({"Rating": [2.5, 5]}, {"clicked_from_rating": 4}),
        ({"event_type": ["view", "purchase"]}, {"clicked_when": {"event_type": ("purchase",)}}),
    ],
)
def test_init_proposes_the_columns_and_what_a_click_is(tmp_path, outcomes, proposed):
    log = pd.DataFrame({"userId": [1, 2], "movieId": [3, 4], **outcomes})
    log.to_csv(tmp_path / "log.csv")
    write_deltalake(tmp_path / "delta", log)
    for name in ("log.csv", "delta"):
        CliRunner().invoke(app, ["init", str(tmp_path / f"of-{name}"), "--from", str(tmp_path / name)])
        (source,) = load_config(tmp_path / f"of-{name}" / "fairrec.yaml").sources.impressions
        assert (source.columns["user_id"], source.columns["item_id"]) == ("userid", "movieid")
        assert source.model_dump(include=set(proposed)) == proposed


def test_settings_at_their_defaults_are_no_part_of_a_stored_digest():
    assert settings_digest(Impressions(path="a.csv", where={}, clicked_when={}), "UTC") == digest("{}", "UTC")
