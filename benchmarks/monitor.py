"""The parts of the benchmark `live` that need Spark: a day of 100M impressions, and KuaiRand's days in `monitor`."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import yaml
from deltalake import write_deltalake

from benchmarks.harness import Results, research_data
from benchmarks.scale import GB, Meter
from fairrec import Decision, load_config, run_night
from fairrec.operations.monitor import monitor
from fairrec.operations.monitoring.runs import draft_run
from fairrec.operations.monitoring.served import judge_served
from fairrec.pipeline.runner import RunListener
from fairrec.registry.ledger import Ledger
from fairrec.registry.monitoring import monitored_days
from fairrec.warehouse import Warehouse
from fairrec.warehouse.tables import TABLES

IMPRESSIONS = 100_000_000
A_USER = 20  # impressions, on average
ITEMS = 50_000
SLOTS = 10
AT_ONCE = 1_000_000
DAY = date(2025, 3, 2)
KUAIRAND_DAYS = [date(2022, 4, 25) + timedelta(number) for number in range(14)]
KUAIRAND_NIGHTS = (KUAIRAND_DAYS[10], KUAIRAND_DAYS[12])


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _events(impressions: int) -> Iterator[pa.RecordBatch]:
    """Pages of users in no order, some far more active than others. The day before gives them their histories."""
    rng = np.random.default_rng(0)
    schema = TABLES["events"].schema
    items = _ids("item-", np.arange(ITEMS))
    position = np.tile(np.arange(1, SLOTS + 1, dtype=np.int32), AT_ONCE // SLOTS)
    for day in [DAY - timedelta(1), *[DAY] * (impressions // AT_ONCE)]:
        visitors = (rng.random(AT_ONCE // SLOTS) ** 2 * (impressions // A_USER)).astype(np.int64)
        clicked = rng.random(AT_ONCE, np.float32) * (position + 2) < 0.5
        columns = {
            "day": pa.repeat(day, AT_ONCE),
            "user_id": _ids("user-", visitors).take(np.arange(AT_ONCE) // SLOTS),
            "item_id": items.take((rng.random(AT_ONCE, np.float32) ** 3 * (ITEMS - 1)).astype(np.int32)),
            "position": position,
            "clicked": clicked,
            "engagement": pa.array(rng.integers(1, 300, AT_ONCE).astype(float), mask=~clicked),
        }
        yield pa.record_batch([columns.get(one.name, pa.nulls(AT_ONCE, one.type)) for one in schema], schema=schema)


def _write_warehouse(folder: Path, impressions: int) -> Path:
    """As ingest would leave it."""
    warehouse = Warehouse(folder / "warehouse")
    warehouse.create()
    events = pa.RecordBatchReader.from_batches(TABLES["events"].schema, _events(impressions))
    write_deltalake(warehouse.uri("events"), events, partition_by=["day"])
    for side, count, attribute in (("item", ITEMS, "size"), ("user", impressions // A_USER, "region")):
        numbers = np.arange(count)
        table = pa.table({f"{side}_id": _ids(f"{side}-", numbers), attribute: _ids(attribute, numbers % 4)})
        write_deltalake(warehouse.uri(f"{side}s"), table)
    config = {
        "name": "feed",
        "sources": {
            "impressions": {"path": "log.parquet"},
            "items": {"path": "items.parquet", "attributes": ["size"]},
            "users": {"path": "users.parquet", "attributes": ["region"]},
        },
        "evaluation": {"by": ["item.size", "user.region"]},
        "monitor": {
            "rules": [
                {"metric": "exposure_share@10", "by": "item.size", "min": 0.2},
                {"metric": "click_rate", "by": "user.region", "max_gap": 0.01},
            ]
        },
        "spark": {"small_data": False, "master": "local[2]"},
    }
    (folder / "fairrec.yaml").write_text(yaml.safe_dump(config))
    return folder / "fairrec.yaml"


def _measure(path: str) -> dict[str, float]:
    meter = Meter()
    start = time.monotonic()
    config = load_config(path)
    served = judge_served(config, draft_run(config, "served", DAY, None), None, ())
    (clicks,) = (row for row in served.decision.metrics if row.metric == "click_rate" and not row.attribute)
    return {"seconds": time.monotonic() - start, "GB": meter.peak / GB, "rows": clicks.n, "users": clicks.users}


def in_spark(results: Results, impressions: int = IMPRESSIONS) -> None:
    """From the table `events` to the stored decision, in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        path = _write_warehouse(Path(folder), impressions)
        print(f"Written in {time.monotonic() - start:.0f} s.", file=sys.stderr, flush=True)
        command = [sys.executable, "-m", "benchmarks.monitor", "--measure", str(path)]
        cost = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    size = f"{impressions / 1e6:g}M impressions in Spark"
    results.check(f"{size}: counted", cost["rows"], "==", impressions)
    results.report(f"{size}: users", cost["users"])
    results.report(f"{size}: seconds", cost["seconds"])
    results.check(f"{size}: peak GB of the driver, the JVM and its workers", cost["GB"], "<=", 8)


def _kuairand_config(folder: Path) -> Path:
    data = research_data("kuairand")
    videos = pyarrow.csv.read_csv(data / "video_features_basic_pure.csv")
    seconds = videos["video_duration"].to_numpy() / 1000
    length = np.select([seconds < 30, seconds < 120, seconds >= 120], ["short", "medium", "long"], "unknown")
    pyarrow.csv.write_csv(pa.table({"item_id": videos["video_id"], "length": length}), folder / "videos.csv")
    columns = {"item_id": "video_id", "time": "time_ms", "clicked": "is_click", "engagement": "play_time_ms"}
    rules = [
        {"metric": "ndcg@10", "min": 0.005},
        {
            "metric": "click_rate",
            "by": "item.length",
            "min": 0.25,
            "exclude": ["unknown"],
            "name": "all lengths are liked",
        },
    ]
    of_log = {"metric": "exposure_ratio@10", "by": "item.length", "min": 0.7, "name": "exposure follows clicks"}
    config = {
        "name": "kuairand",
        "sources": {
            "timezone": "Asia/Shanghai",
            "impressions": {"path": f"{data.resolve()}/log_standard_*.csv*", "columns": columns},
            "items": {"path": "videos.csv", "attributes": ["length"]},
            "users": {"path": f"{data.resolve()}/user_features_*.csv*", "attributes": ["user_active_degree"]},
        },
        "model": "popular",
        "evaluation": {"by": ["item.length", "user.user_active_degree"]},
        "gate": {"rules": rules},
        "monitor": {"rules": [of_log | {"owner": "ranking team"}], "max_drift": None},
    }
    (folder / "fairrec.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder / "fairrec.yaml"


def kuairand(results: Results, keep: Path | None = None) -> None:
    """Two nights give the history its changes of champion. Kuaishou's own system served the log, so drift is off."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        config = load_config(_kuairand_config(folder))
        codes: Counter[int] = Counter()
        for day in KUAIRAND_DAYS:
            found = monitor(config, day, RunListener())
            codes[found.exit_code] += 1
            print(day, found.exit_code, *(one.decision.verdict.reasons for one in found.judged), file=sys.stderr)
            if day in KUAIRAND_NIGHTS:
                run_night(config, day)
        warehouse = Warehouse(config.warehouse)
        history = monitored_days(warehouse, config.name, subjects=["served"])
        last = Decision.verify(history[-1].folder)
        results.check("KuaiRand: monitored days", len(history), "==", len(KUAIRAND_DAYS))
        results.check(
            "KuaiRand: days in the last report's charts", len({row["day"] for row in last.trend}) + 1, "==", 14
        )
        promotions = len(Ledger(warehouse, config.name).entries())
        results.check("KuaiRand: changes of champion that they mark", len(last.changes), "==", promotions)
        for code, days in sorted(codes.items()):
            results.report(f"KuaiRand: days on which monitor exits {code}", days)
        for rule in last.gate.rules:
            values = [row["value"] for one in history for row in one.rules if row["rule"] == rule.label]
            known = [value for value in values if value is not None]
            results.report(f"KuaiRand: {rule.label}, worst group", f"{min(known):.3f} to {max(known):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["spark", "kuairand"], default=["spark", "kuairand"])
    parser.add_argument("--impressions", type=int, default=IMPRESSIONS, help="a multiple of a million")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for KuaiRand's config and warehouse")
    parser.add_argument("--measure", metavar="CONFIG", help="only judge this log, and print its costs as JSON")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(_measure(options.measure)))
        return
    results = Results("monitor")
    if "spark" in options.parts:
        in_spark(results, options.impressions)
    if "kuairand" in options.parts:
        kuairand(results, options.keep)
    results.finish()


if __name__ == "__main__":
    main()
