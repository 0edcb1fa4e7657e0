"""Past a limit or a cap on memory, a command ends with a remedy and an error's exit code."""

import json
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fairrec.audit import audit
from fairrec.io import memory
from fairrec.io.readers import read_table
from fairrec.spark.jars import find_java
from fairrec_core.errors import InputError

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
ROWS = 1100


@pytest.fixture
def flags(tmp_path):
    """A million users, of whom one has a list that is 1,000 ranks long. The ranks of all would take 4 GB."""
    pq.write_table(pa.table({"user_id": [0, 0], "item_id": [0, 1], "rank": [1, 1000]}), tmp_path / "lists.parquet")
    pq.write_table(pa.table({"user_id": range(1_000_000)}), tmp_path / "users.parquet")
    return ["audit", f"--recommendations={tmp_path}/lists.parquet", f"--users={tmp_path}/users.parquet"]


def run(before, arguments):
    program = f"{before}\nfrom fairrec.cli import main\nmain()"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, timeout=120)


def capped(gigabytes):
    return f"import resource; resource.setrlimit(resource.RLIMIT_AS, [int({gigabytes} * 2**30)] * 2)"


@linux
@pytest.mark.parametrize(
    ("before", "said"),
    [
        (capped(0.4), "needs at least 1 GB of addresses to start. Raise it."),
        (capped(1.5), "ran out of memory, of which `ulimit -v` allows 1.5 GB"),
        (
            "import fairrec.cli.memory as m; m.container_limit = lambda: 2**27; m._has_swap = bool",
            "ran out of memory",
        ),
    ],
    ids=["too few addresses", "ulimit", "container"],
)
def test_under_a_cap_on_memory_it_says_so_and_gives_no_verdict(flags, tmp_path, before, said):
    done = run(before, [*flags, "--k=1000", f"--out={tmp_path}/out"])
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert done.stderr.startswith("Error: ") and said in done.stderr
    assert not (tmp_path / "out" / "decision.json").exists()


@linux
def test_what_fits_under_the_cap_is_judged_and_loads_nothing_heavy(flags, tmp_path):
    heavy = "{'pandas', 'numba', 'torch', 'deltalake', 'duckdb', 'scipy.stats', 'scipy.linalg'}"
    report = f"import atexit, sys; atexit.register(lambda: print('loaded', {heavy} & {{*sys.modules}}))"
    done = run(f"{capped(1.5)}\n{report}", [*flags, f"--out={tmp_path}/out"])
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "loaded set()")


@linux
@pytest.mark.parametrize(("text", "limit"), [("1024\n", 1024), ("max\n", None)])
def test_a_containers_limit_is_that_of_its_control_group(tmp_path, monkeypatch, text, limit):
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text("0::/pod/job\n")
    (tmp_path / "pod").mkdir()
    (tmp_path / "pod" / "memory.max").write_text(text)
    assert memory.container_limit() == limit


def test_a_large_cap_is_stated_in_plain_digits(monkeypatch):
    monkeypatch.setattr(memory, "container_limit", lambda: 128 * 2**30)
    assert "its container allows 128 GB" in memory.ran_out()


def test_a_reader_that_runs_out_of_memory_does_not_blame_the_file(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise pa.ArrowMemoryError("malloc of size 64 failed")

    (tmp_path / "lists.parquet").touch()
    monkeypatch.setattr(pq, "ParquetFile", fail)
    with pytest.raises(MemoryError, match="Give it more"):
        read_table(tmp_path / "lists.parquet")


@pytest.mark.parametrize(
    ("by", "said"),
    [
        ("user.code", "1,100 distinct values, and the limit is 1,000. Group"),
        ("user.city,item.brand", "22,000 segments, and the limit is 10,000. Group"),
    ],
)
def test_too_many_segments_are_refused_before_any_sum(monkeypatch, by, said):
    monkeypatch.setattr("fairrec.audit.judge.observe", None)
    ids = range(ROWS)
    lists = pa.table({"user_id": ids, "item_id": ids, "rank": [1] * ROWS})
    users = pa.table({"user_id": ids, "code": ids, "city": [n % 110 for n in ids]})
    items = pa.table({"item_id": ids, "brand": [n % 200 for n in ids]})
    with pytest.raises(InputError, match=said):
        audit(recommendations=lists, users=users, items=items, by=by)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("long.csv", f"user_id,item_id,rank\n1,a,1\n2,{'a' * 3_000_000},1\n"),
        ("long.jsonl", json.dumps({"user_id": 1, "item_id": "a" * 3_000_000, "rank": 1})),
        ("deep.jsonl", f'{{"user_id": 1, "item_id": {"[" * 200_000}{"]" * 200_000}, "rank": 1}}'),
    ],
    ids=["long.csv", "long.jsonl", "deep.jsonl"],
)
def test_a_line_that_is_too_long_or_too_deep_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name) as refusal:
        audit(recommendations=tmp_path / name)
    assert len(str(refusal.value)) < 1000


def test_a_file_that_is_read_in_parts_gives_the_same_audit_and_names_a_bad_row(tmp_path, monkeypatch):
    rows = range(ROWS)
    lists = pa.table({"user_id": [f"u{n % 110}" for n in rows], "item_id": [n // 110 for n in rows], "score": rows})
    truth = lists.select([0, 1])[::7]
    pq.write_table(lists, tmp_path / "lists.parquet")
    monkeypatch.setattr("fairrec.io.readers.tables.PART_ROWS", 100)
    monkeypatch.setattr("fairrec.io.readers.tables._MERGED_ROWS", 300)
    from_file, from_frame = (audit(recommendations=one, truth=truth) for one in (tmp_path / "lists.parquet", lists))
    assert from_file.metrics == from_frame.metrics
    pq.write_table(lists.set_column(2, "score", [[*[1.0] * (ROWS - 1), None]]), tmp_path / "lists.parquet")
    with pytest.raises(InputError, match=r"after its first 1,000 rows: 1 of 100 values of score .* in row 100"):
        audit(recommendations=tmp_path / "lists.parquet")


@pytest.mark.parametrize("columns", [None, {"user_id": ("shop", "user_id")}], ids=["one column", "an id of two"])
def test_parts_may_hold_more_categories_together_than_the_codes_of_one_can(tmp_path, monkeypatch, columns):
    frames = [pd.DataFrame({"shop": "a", "user_id": [f"u{part}-{n}" for n in range(100)]}) for part in range(3)]
    frames = [frame.assign(item_id=frame.index % 7, rank=1) for frame in frames]
    for part, frame in enumerate(frames):  # pandas codes up to 127 categories in a byte
        frame.astype({"user_id": "category"}).to_parquet(tmp_path / f"{part}.parquet")
    monkeypatch.setattr("fairrec.io.readers.tables._MERGED_ROWS", 200)
    lists = pd.concat(frames)
    from_files, from_frame = (
        audit(recommendations=one, truth=lists[::3], columns=columns) for one in (tmp_path, lists)
    )
    assert from_files.metrics == from_frame.metrics


@pytest.mark.spark
def test_spark_with_too_small_a_heap_ends_the_step_and_names_the_setting(tmp_path, monkeypatch):
    """The results take twice the heap. As on a busy machine, the exit code comes later than the lost connection."""
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text(f'#!/bin/sh\n"{find_java()}" "$@" || {{ code=$?; sleep 2; exit $code; }}\n')
    java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    before = f"""
import fairrec.cli
from upath import UPath
from fairrec.config.spark import Spark
from fairrec.pipeline.runner import recorded
from fairrec.spark.session import start_session
from fairrec_core.errors import InputError

def step():
    spark = start_session(Spark(memory="512m", small_data=True))
    try:
        spark.sparkContext.range(0, 100, 1, 100).map(lambda _: bytes(10_000_000)).collect()
    except Exception as error:
        raise InputError("as a reader might call it") from error

fairrec.cli.app = lambda prog_name: recorded(UPath({str(tmp_path / "result.json")!r}), step)
"""
    done = run(before, [])
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: Spark ran out of memory. Raise spark.memory")
    assert not (tmp_path / "result.json").exists()  # which would tell a retry that the input is bad
