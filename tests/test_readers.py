import gzip
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from upath import UPath

from fairrec.audit.inputs import Loader
from fairrec.io.readers import ReadOptions, as_booleans, as_numbers, as_text, read_table
from fairrec.io.readers.id_lists import read_ids
from fairrec.io.readers.plain_csv import read_plain
from fairrec.io.readers.text import MALFORMED, open_text
from fairrec_core.errors import InputError

CLEAN = 'user_id,score,title\n007,0.5,"two\nlines"\n7,1.25,Café\n7.0,-3,\n'
TABLE = {"user_id": ["007", "7", "7.0"], "score": ["0.5", "1.25", "-3"], "title": ["two\nlines", "Café", None]}
SAVED = {
    "clean.csv": CLEAN.encode(),
    "semicolons.csv": CLEAN.replace(",", ";").encode(),
    "tabs.tsv": CLEAN.replace(",", "\t").encode(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "crlf.csv": CLEAN.replace("\n", "\r\n").encode(),
    "blank-rows.csv": ("\n" + CLEAN.replace("\n7,", "\n\n,,\n7,") + "\n,,\n").encode(),
    "header-case.csv": CLEAN.replace("user_id,score", "User ID, SCORE").encode(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "title.csv": ("Scores of May\n\n" + CLEAN).encode(),
    "title-from-a-spreadsheet.csv": ("Scores of May,,\n,,\n" + CLEAN).encode(),
    "odd [name]*.csv": CLEAN.encode(),
    "lines.jsonl": (
        '{"User_ID": "007", "score": 0.5, "title": "two\\nlines"}\n\n'
        '{"User_ID": 7, "score": 1.25, "title": "Café"}\n{"User_ID": 7.0, "score": -3}\n'
    ).encode(),
}


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_read_like_the_clean_one(tmp_path, name):
    assert read_table(saved(tmp_path, name, SAVED[name]), required=list(TABLE)).to_pydict() == TABLE


def test_parquet_delta_and_urls(tmp_path):
    from deltalake import write_deltalake

    table = pa.table({"USER_ID": [7, 8], "score": [0.5, None], "other": ["x", "y"]})
    pq.write_table(table, tmp_path / "one.parquet")
    write_deltalake(tmp_path / "delta", table)
    UPath("memory://readers/one.parquet").write_bytes((tmp_path / "one.parquet").read_bytes())
    UPath("memory://readers/one.csv").write_text("USER_ID,score,other\n7,0.5,x\n8,,y\n")
    for path in (tmp_path / "one.parquet", tmp_path / "delta", *UPath("memory://readers").iterdir()):
        read = read_table(path, required=["user_id"], optional=["score", "rank"])
        assert read.column_names == ["user_id", "score"]
        assert as_text(read, "user_id", path).to_pylist() == ["7", "8"]
        assert as_numbers(read, "score", path).to_pylist() == [0.5, None]
        assert read_table(path, required=["user_id"], optional=None).column_names == ["user_id", "score", "other"]


def test_parquet_at_a_url_keeps_its_partitions_and_lets_the_process_end(tmp_path):
    pq.write_to_dataset(pa.table({"id": list("abcdefgh"), "part": range(8)}), tmp_path, partition_cols=["part"])
    code = (
        "import sys, fsspec; from fairrec.io.readers import read_table; "
        "fsspec.filesystem('memory').put(sys.argv[1], 'lake', recursive=True); "
        "assert read_table('memory://lake').to_pydict() == {'id': list('abcdefgh'), 'part': list('01234567')}"
    )
    assert [subprocess.call([sys.executable, "-c", code, tmp_path]) for _ in range(5)] == [0] * 5


def test_a_wildcard_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match="without a wildcard"):
        read_table(tmp_path / "*.parquet")


def test_settings_settle_what_is_ambiguous(tmp_path):
    path = saved(tmp_path, "movies.dat", '1::Café, "Le"::A|B\n2::\'Til::B\n'.encode("latin-1"))
    with pytest.raises(InputError, match=r"movies\.dat is not utf-8.*`encoding`"):
        read_table(path)
    options = ReadOptions(encoding="latin-1", delimiter="::", quote="", header=["id", "title", "genres"])
    assert read_table(path, options)["title"].to_pylist() == ['Café, "Le"', "'Til"]


def test_a_quote_far_below_the_sniffed_rows_is_still_a_quote(tmp_path):
    path = saved(tmp_path, "long.csv", "id,title\n" + "1,plain\n" * 30_000 + '2,"a, ""b"""\n#3,c\n')
    assert read_table(path)[-2:].to_pydict() == {"id": ["2", "#3"], "title": ['a, "b"', "c"]}


def test_an_open_quote_that_swallows_lines_refuses_the_file_and_other_bad_lines_are_handed_over(tmp_path):
    def malformed(lines, **options):
        path = UPath(saved(tmp_path, "long.csv", "id,title\n" + "1,plain\n" * 30_000 + lines + "4,plain\n"))
        with open_text(path, "csv", ReadOptions(**options), ["id"], [], {}) as batches:
            return [line for batch in batches for line in batch[MALFORMED].drop_null().to_pylist()]

    for lines in ('2,"open\n', '2,"open\n3,"a, b"\n', '2,"Big" cafe\n'):
        with pytest.raises(InputError, match=r"long\.csv, line 30,002: .*unterminated quote.*`quote"):
            malformed(lines)
    assert malformed('2,"open\n', quote="") == []
    assert malformed('2\n3,"two\nlines",more\n') == ["2", '3,"two\nlines",more']


def test_a_title_that_holds_a_name_inside_a_word_is_no_header(tmp_path):
    path = saved(tmp_path, "videos.csv", "Video catalogue\n\nkind, ID\nfilm,7\n")
    assert read_table(path, required=["id"]).to_pydict() == {"id": ["7"]}


def test_dense_matrices(tmp_path):
    path = saved(tmp_path, "m.ascii", "0 4 1\r\n1 0 0\r\n")
    cells = read_table(path, ReadOptions(format="matrix"))
    assert cells.to_pydict() == {"row": ["0", "0", "1"], "column": ["1", "2", "0"], "value": ["4.0", "1.0", "1.0"]}
    names = saved(tmp_path, "map.txt", "fit:slim\nfit:very wide\nsale:yes".encode("utf-8-sig"))
    features = read_table(path, ReadOptions(format="one_hot", header_file=str(names)))
    assert features.to_pydict() == {"row": ["0", "1"], "fit": ["very wide", "slim"], "sale": ["yes", None]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "user_id,score\n", "has no rows"),
        ("a.csv", "uid,score\n1,2\n", "no column 'user_id'. Its columns are: 'uid', 'score'"),
        ("a.csv", "user_id,score,User_ID\n1,2,3\n", "more than one column named 'user_id'"),
        ("a.csv", "user_id,score\n1,2\n3,4,5\n6,7\n", "do not fit.*'3,4,5'"),
        ("a.csv", "user_id,score\n1,2\n3\n", "do not fit.*'3'"),
        ("a.jsonl", '{"user_id": 1, "score": 2}\n{"user_id": 2, "sc', "do not fit.*user_id"),
        ("a.csv.gz", gzip.compress(b"user_id,score\n" + b"1,2\n" * 99, mtime=0)[:-9], "is damaged"),
        ("a.parquet", "user_id,score\n1,2\n", "cannot be read as parquet"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_table(saved(tmp_path, name, content), required=["user_id", "score"])


@pytest.mark.parametrize("bad", ["1,5", "1e999", "many", float("inf")])
def test_what_is_no_finite_number_is_named_and_counted(bad):
    table = pa.table({"score": [type(bad)(1), None, bad]})
    with pytest.raises(InputError, match=rf"f\.csv, row 3: score is {bad!r}\. 1 of"):
        as_numbers(table, "score", "f.csv")


def test_padding_is_no_part_of_a_value():
    table = pa.table({"score": ["1\t", "\u00a01 ", "1\r\n", "\t"]})
    assert as_numbers(table, "score", "f").to_pylist() == [1, 1, 1, None]


def test_a_list_of_ids_may_be_packed_and_no_error_quotes_it(tmp_path):
    packed = gzip.compress(b"zq1\nzq2\n")
    assert read_ids(saved(tmp_path, "ids.txt.gz", packed)) == ["zq1", "zq2"]
    for name, content in {"cut.gz": packed[:-9], "plain.gz": "zq1", "quote": '"zq1"x', "cp1252": b"zq\xe9"}.items():
        with pytest.raises(InputError, match="cannot read") as refusal:
            read_ids(saved(tmp_path, name, content))
        assert "zq" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_score_without_a_value_is_refused_by_its_row():
    lists = pa.table({"user_id": [1, 1], "item_id": [1, 2], "score": ["1", "NaN"]})
    with pytest.raises(InputError, match="1 of 2 values of score are missing or NaN, the first in row 2"):
        Loader(ReadOptions(), {}).load(lists, "recommendations", "lists")


def test_booleans():
    table = pa.table({"text": ["TRUE", "no", "1"], "whole": [1, 0, 1], "bad": ["1", "maybe", "2"]})
    assert as_booleans(table, "text", "f").to_pylist() == as_booleans(table, "whole", "f").to_pylist() == [1, 0, 1]
    with pytest.raises(InputError, match=r"row 2: bad is 'maybe'\. 2 of"):
        as_booleans(table, "bad", "f")


CELLS = ["a", "id", "é 1", "", '""', '"x,y"', "1|2;3", "'", "#", " b", '"c', "Total"]


@given(
    st.lists(st.lists(st.sampled_from(CELLS), max_size=3)),
    st.sampled_from(["id,b", '"id","b"', "\ufeffb,id,c"]),
    st.sampled_from(["\n", "\r\n"]),
)
@settings(max_examples=40, deadline=None, derandomize=True)
def test_a_small_plain_file_reads_as_it_would_through_duckdb(tmp_path_factory, rows, header, end):
    width = header.count(",") + 1
    lines = [header, *(",".join([*row, "z", "z", "z"][:width]) for row in rows)]
    path = UPath(tmp_path_factory.mktemp("plain") / "table.csv")
    path.write_bytes(end.join(lines).encode())
    plain = read_plain(path, ReadOptions(), ["id"], None, {"day": "1"})
    assume(plain is not None)
    with open_text(path, "csv", ReadOptions(), ["id"], None, {"day": "1"}) as batches:
        assert plain == batches.read_all()


def test_a_slow_read_under_python_c_prints_no_progress_bar():
    program = """
from fairrec.io.duck import quiet_duckdb
with quiet_duckdb() as db:
    print(db.sql("SELECT current_setting('enable_progress_bar')").fetchall())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[(False,)]\n"
