"""How often `scan` reports by luck, how often it finds a planted crossing, and its speed beside two peers."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import fairrec
from benchmarks.harness import Results, peer_python
from benchmarks.scan_data import PLANTED, RECALL, Rows, simulate
from benchmarks.scan_suggest import suggest
from benchmarks.timing import run_peer

PEERS = {"sliceline": ("sliceline==0.3.0", "numba"), "divexplorer": ("divexplorer==0.2.6",)}
PEER_SCANS = 5  # the first of ours, or as many of them as a peer ends within the limit
PEER_LIMIT = 40  # CPU seconds
PATIENCE = 1.5  # on a million users, a peer is stopped after so many times our CPU time
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def without_effect(seed: int) -> Rows:
    return simulate(seed, 5000, 20)


def with_crossing(seed: int) -> Rows:
    return simulate(seed, 20_000, 20, planted=0.5)


def null(results: Results) -> None:
    reports = [bool(fairrec.scan(**without_effect(seed).tables).findings) for seed in range(1000)]
    results.check("no effect: share of 1,000 scans that report anything", np.mean(reports), "<=", 0.05)


def planted(results: Results) -> None:
    firsts = []
    for seed in range(200):
        findings = fairrec.scan(**with_crossing(seed).tables).findings
        firsts += [first for first in findings[:1] if first.where == PLANTED]
    results.check("planted crossing: share of 200 scans with it first", len(firsts) / 200, ">=", 0.9)
    covered = [first.low <= -RECALL / 2 <= first.high for first in firsts]
    results.report("planted crossing: share of those intervals that hold the true gap", np.mean(covered))


def harder(results: Results) -> None:
    """With attributes of items, with groups whose effects explain their crossing, and with fewer hits."""
    scans = (fairrec.scan(**simulate(seed, 2000, 16, item_attributes=4).tables) for seed in range(100))
    share = np.mean([bool(one.findings) for one in scans])
    results.check("no effect, 4 of the attributes of items: share of 100 scans that report anything", share, "<=", 0.05)
    scans = (fairrec.scan(**simulate(seed, 10_000, 10, parents=0.7).tables) for seed in range(100))
    share = np.mean([any(len(finding.where) == 2 for finding in one.findings) for one in scans])
    results.check("two groups at 70% of the recall: share of 100 scans that report a crossing", share, "<=", 0.05)
    scans = (fairrec.scan(**simulate(seed, 20_000, 20, planted=0.5, recall=0.1).tables) for seed in range(50))
    share = np.mean([bool(one.findings) and one.findings[0].where == PLANTED for one in scans])
    results.report("planted crossing at a recall of 0.1: share of 50 scans with it first", share)


def peers(results: Results) -> None:
    for title, rows_of, key, what in (
        ("no effect", without_effect, "reports", "that report anything"),
        ("planted crossing", with_crossing, "planted", "with it first"),
    ):
        for peer, alpha in (("sliceline", 0.95), ("sliceline", 1.0), ("divexplorer", 0.0)):
            reply = _ask(peer, list(map(rows_of, range(PEER_SCANS))), alpha, PEER_LIMIT)
            for name, share in zip(reply["names"], reply[key], strict=True):
                results.report(f"{title}, {name}: share of {reply['scans']} scans {what}", share)


def speed(results: Results) -> None:
    """Our time is the whole command's, from Parquet files. The peers are handed each user's recall in memory."""
    rows = simulate(0, 1_000_000, 30, planted=0.5)
    findings, ours, gigabytes = _command(rows)
    results.check("a million users: the planted crossing is first", findings[0]["where"] == PLANTED, "==", 1)
    results.check("a million users: peak GB", gigabytes, "<", 4)
    # A peer that is stopped, or that gets only some of the rows, would take longer still.
    limit = PATIENCE * ours["cpu"]
    replies = []
    for peer in PEERS:
        for users in (1_000_000, 100_000):
            reply = _ask(peer, [Rows({}, rows.codes[:users], rows.recall[:users])], 0.95, limit)
            results.report(f"{peer} on {users:,} of these users: CPU seconds, {reply['ending']}", reply["cpu"])
            if reply["ending"] != "out of memory":
                break
        replies.append(reply)
    for clock, seconds in ours.items():
        results.report(f"a million users: our {clock} seconds", seconds)
        ratio = seconds / min(reply[clock] for reply in replies)
        results.check(f"a million users: our {clock} time over the faster peer's, at most", ratio, "<=", 1)


def mixed(results: Results) -> None:
    """The peers search no groups of items."""
    _, seconds, gigabytes = _command(simulate(0, 1_000_000, 25, item_attributes=5, planted=0.5))
    results.report("a million users, 5 of the 30 attributes of items: CPU seconds", seconds["cpu"])
    results.check("a million users, 5 of the 30 attributes of items: peak GB", gigabytes, "<", 4)


def _command(rows: Rows) -> tuple[list[dict[str, Any]], dict[str, float], float]:
    """The findings of `fairrec scan`, its seconds by clock, and its peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fairrec", "scan", "--json"]
        for kind, table in rows.tables.items():
            pq.write_table(table, Path(folder, f"{kind}.parquet"))
            command += [f"--{kind}", f"{folder}/{kind}.parquet"]
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        findings = json.load(process.stdout)["findings"]
        usage = os.wait4(process.pid, 0)[2]
    seconds = {"wall": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime}
    return findings, seconds, usage.ru_maxrss * 1024 / 1e9


def _ask(peer: str, scans: Sequence[Rows], alpha: float, limit: float) -> dict[str, Any]:
    rows = {"codes": np.stack([one.codes for one in scans]), "recall": np.stack([one.recall for one in scans])}
    python = peer_python(peer, *PEERS[peer])
    return run_peer(python, "slice_finders", rows | {"peer": peer, "alpha": alpha, "limit": limit})


PARTS: dict[str, Callable[[Results], None]] = {
    part.__name__: part for part in (null, planted, harder, peers, speed, mixed, suggest)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parts = parser.parse_args().parts
    os.environ.update(ONE_THREAD)
    results = Results("scan")
    with threadpool_limits(1):
        for name in parts:
            PARTS[name](results)
    results.finish()


if __name__ == "__main__":
    main()
