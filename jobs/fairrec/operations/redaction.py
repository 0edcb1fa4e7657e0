"""Takes out of a warehouse what format 1 stored of single users and small segments."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from fairrec.decision.format1 import without_labels
from fairrec.decision.redacting import may_need_redaction, redact
from fairrec.io.files import children, files_below, is_file, read_parquet, remove, write_json, write_whole
from fairrec.io.store_errors import accessing
from fairrec.spark import tables
from fairrec.warehouse import Warehouse
from fairrec.warehouse.store import of_run
from fairrec_core.errors import InputError
from fairrec_core.evidence import MetricRow
from fairrec_core.evidence.withholding import MIN_USERS, Place, publish

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

RUNS_A_COMMIT = 50
WITH_REASONS = ("train.json", "gate.json", "promote.json")
# The reasons of format 1 that come to a user segment's label within the 64 characters of a Delta statistic.
LABEL_IN_LOG = re.compile(r'has (only \d users|no evidence) for [^"=]*user\.|user\.[^";]*; the rule covers only')


def redact_decisions(warehouse: Warehouse) -> int:
    """Returns how many decisions it redacted. A damaged one loses its sums, and is named in an error at the end."""
    redacted = 0
    damaged = []
    for name, day, folder in _folders_to_redact(warehouse):
        with warehouse.lock(f"run-{folder.name}"):
            try:
                redacted += redact(folder, [warehouse.path / "reports" / name / stem for stem in (day, "latest")])
            except InputError as error:
                damaged.append(str(error))
    _redact_comparisons(warehouse)
    _redact_step_results(warehouse)
    if damaged:
        raise InputError(" ".join(["A damaged decision may still show small segments:", *damaged]))
    return redacted


def _folders_to_redact(warehouse: Warehouse) -> Iterator[tuple[str, str, UPath]]:
    for name in children(warehouse.path / "decisions"):
        for day in children(name):
            yield from ((name.name, day.name, folder) for folder in children(day) if may_need_redaction(folder))


def _redact_comparisons(warehouse: Warehouse) -> None:
    """Their figures are overall ones and the rules', but each rule's cell has its reason as a title."""

    def title(found: re.Match[str]) -> str:
        reason = html.unescape(found[1])
        return found[0] if without_labels(reason) == reason else f'title="{html.escape(without_labels(reason))}"'

    for name in children(warehouse.path / "reports"):
        pages = (folder / "comparison.html" for folder in children(name) if folder.name.startswith("compare-"))
        for page in filter(is_file, pages):
            before = page.read_bytes().decode()
            if (after := re.sub(r'(?<=<td class="n" )title="([^"]*)"', title, before)) != before:
                write_whole(page, after.encode())


def _redact_step_results(warehouse: Warehouse) -> None:
    work = warehouse.path / "work"
    of_runs = [folder / name for folder in children(work) for name in WITH_REASONS]
    of_monitor = [path for path in files_below(warehouse.work_folder("monitor")) if path.suffix == ".json"]
    for path in filter(is_file, [*of_runs, *of_monitor]):
        result = json.loads(path.read_bytes())
        if (notes := list(map(without_labels, result["notes"]))) != result["notes"]:
            write_json(path, result | {"notes": notes})


def redact_tables(spark: "SparkSession", warehouse: Warehouse) -> list[str]:
    """Returns the tables that it changed, whose old files must then be vacuumed."""
    changed = {"metrics": _redact_metrics(spark, warehouse), "verdicts": redact_verdicts(warehouse)}
    return [table for table, runs in changed.items() if runs]


def _redact_metrics(spark: "SparkSession", warehouse: Warehouse) -> int:
    small = pc.match_substring_regex(pc.field("attribute"), r"(^| × )user\.") & (pc.field("users") < MIN_USERS)
    found = warehouse.read("metrics", columns=["run_id"], where=small)
    run_ids = [] if found is None else sorted(found["run_id"].unique().to_pylist())
    for start in range(0, len(run_ids), RUNS_A_COMMIT):
        batch = run_ids[start : start + RUNS_A_COMMIT]
        kept = pa.concat_tables([_published_rows(warehouse, run_id) for run_id in batch])
        where = " OR ".join(map(of_run, batch))
        frame = spark.createDataFrame(kept).coalesce(1)
        tables.write(frame, warehouse, "metrics", "overwrite", ["run_id"], replaceWhere=where)
    return len(run_ids)


def _published_rows(warehouse: Warehouse, run_id: str) -> pa.Table:
    table = warehouse.read("metrics", run_id=run_id)
    assert table is not None
    stored = table.to_pylist()
    rows = [MetricRow(*(row[column.name] for column in fields(MetricRow))) for row in stored]
    by_place = dict(zip(map(Place.of, rows), stored, strict=True))
    return pa.Table.from_pylist([by_place[Place.of(row)] | asdict(row) for row in publish(rows).rows], table.schema)


def redact_verdicts(warehouse: Warehouse) -> int:
    """Returns how many runs had a label in a reason. A row's `segment` was judged, so it is never a small one."""
    stored = warehouse.rows("verdicts")
    rows = [row | {"reason": without_labels(row["reason"], row["attribute"])} for row in stored]
    run_ids = {new["run_id"] for old, new in zip(stored, rows, strict=True) if old["reason"] != new["reason"]}
    for run_id in sorted(run_ids):
        warehouse.replace_run_rows("verdicts", run_id, [row for row in rows if row["run_id"] == run_id])
    _drop_log_with_labels(warehouse)
    return len(run_ids)


def _drop_log_with_labels(warehouse: Warehouse) -> None:
    """The log keeps each old file's least and greatest reason. It goes by content, so a killed call is finished."""
    with warehouse.lock("verdicts"):
        if (table := warehouse.table("verdicts")) is None:
            return
        log = [path for path in children(warehouse.path / "verdicts" / "_delta_log") if path.name[:20].isdigit()]
        earlier = [path for path in log if int(path.name[:20]) < table.version()]
        if any(LABEL_IN_LOG.search(_text_of(path)) for path in earlier):
            table.create_checkpoint()
            for path in earlier:
                remove(path)


def _text_of(path: UPath) -> str:
    with accessing(path):
        return str(read_parquet(path).to_pylist()) if path.suffix == ".parquet" else path.read_bytes().decode()
