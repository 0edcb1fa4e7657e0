"""Top-k, list metrics and BPR, each beside its peers, on the same threads and with results that must agree."""

import argparse
import os
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.harness import Results, peer_python
from benchmarks.timing import CLOCKS, best_time, run_peer
from fairrec_core.data import incidence
from fairrec_core.scoring import VectorScorer

ITEMS = 20_000
FACTORS = 64
K = 100
SEEN = 50
LIKED = 10
PARTS = ["top-k", "metrics", "bpr"]


def distinct_items(rng: np.random.Generator, users: int, each: int) -> np.ndarray:
    """Rising item codes for each user."""
    return np.sort(rng.integers(ITEMS - each + 1, size=(users, each)), axis=1) + np.arange(each)


def by_torch(users: np.ndarray, items: np.ndarray, seen: np.ndarray, block: int = 256) -> np.ndarray:
    import torch

    right = torch.from_numpy(items).T
    found = []
    for left, masked in zip(torch.from_numpy(users).split(block), torch.from_numpy(seen).split(block), strict=True):
        found.append(torch.topk((left @ right).scatter_(1, masked, -torch.inf), K).indices)
    return torch.cat(found).numpy()


def bare_product(users: np.ndarray, items: np.ndarray, block: int = 400) -> None:
    scores = np.empty((block, len(items)), np.float32)
    for start in range(0, len(users), block):
        left = users[start : start + block]
        np.matmul(left, items.T, out=scores[: len(left)])


def top_k(results: Results, size: int, timing: dict[str, Any]) -> None:
    import torch

    torch.set_num_threads(timing["threads"])
    rng = np.random.default_rng(0)
    how = (CLOCKS[timing["clock"]], timing["repeats"])
    users, items = (rng.standard_normal((rows, FACTORS), np.float32) for rows in (size, ITEMS))
    seen = distinct_items(rng, size, SEEN)
    scorer = VectorScorer.of(users, items)
    mask = incidence(np.arange(size).repeat(SEEN), seen.ravel(), (size, ITEMS))

    rank = partial(scorer.top_k, np.arange(size), np.arange(ITEMS), K, mask)
    first, _ = best_time(rank, how[0], repeats=1)
    ours, best = best_time(rank, *how)
    product, _ = best_time(lambda: bare_product(users, items), *how)
    given = {"users": users, "items": items, "seen": seen, "k": K, **timing}
    reply = run_peer(peer_python("top-k", "faiss-cpu", "implicit"), "top_k", given)
    peers = {name: (reply[f"{name}_seconds"], reply[name]) for name in ("faiss", "implicit")}
    peers["torch.topk"] = best_time(lambda: by_torch(users, items, seen), *how)

    results.report(f"top-{K} of {size:,} users × {ITEMS:,} items × {FACTORS}: ours, seconds", ours)
    results.report("  our first call, which also loads or compiles the kernel, seconds", first)
    results.report("  the bare product, seconds", product)
    for name, (seconds, found) in peers.items():
        results.report(f"  {name}, seconds", seconds)
        # Two items whose scores differ only by rounding may swap places.
        user, rank = np.nonzero(found != best.items)
        apart = np.abs(scorer.score_pairs(user, found[user, rank]) - best.scores[user, rank]).max(initial=0)
        results.check(f"  {name}, largest difference in the score at a rank", apart, "<=", 1e-4)
    results.check("top-k: times faster than the fastest peer", min(s for s, _ in peers.values()) / ours, ">=", 3)
    results.check("top-k: times the bare product", ours / product, "<=", 2)


def list_metrics(results: Results, size: int, timing: dict[str, Any]) -> None:
    """Both sides start from pandas frames with integer ids, in which each user's list is in rank order."""
    from fairrec.audit import audit

    rng = np.random.default_rng(0)
    user_ids = np.random.default_rng(1).permutation(size)
    items = rng.permuted(distinct_items(rng, size, 3 * K), axis=1)
    lists = np.stack([user_ids.repeat(K), items[:, :K].ravel(), np.tile(np.arange(1, K + 1), size)])
    truth = np.stack([user_ids.repeat(LIKED), rng.permuted(items, axis=1)[:, :LIKED].ravel()])
    listed = pd.DataFrame(dict(zip(["user_id", "item_id", "rank"], lists, strict=True)))
    liked = pd.DataFrame(dict(zip(["user_id", "item_id"], truth, strict=True)))
    names = {f"{family}@{K}": family for family in ("ndcg", "precision", "recall")}

    ours, rows = best_time(
        lambda: audit(recommendations=listed, truth=liked, metrics=list(names)).metrics,
        CLOCKS[timing["clock"]],
        timing["repeats"],
    )
    given = {"lists": lists, "truth": truth, "k": K, **timing}
    peer = run_peer(peer_python("rectools", "rectools"), "rectools_metrics", given)
    values = {row.metric: row.raw for row in rows}
    results.report(f"ndcg, precision and recall of {len(listed):,} list rows: ours with intervals, seconds", ours)
    results.report("  RecTools, seconds", peer["seconds"])
    results.check("  largest difference", max(abs(values[name] - peer[names[name]]) for name in names), "<=", 1e-9)
    results.check("list metrics: times faster than RecTools", peer["seconds"] / ours, ">=", 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="on a busy machine, use cpu and one thread")
    parser.add_argument("--repeats", type=int, default=2, help="each side's best run counts")
    parser.add_argument("--users", type=int, default=100_000)
    options = parser.parse_args()
    results = Results("speed")
    timing = {"threads": options.threads, "clock": options.clock, "repeats": options.repeats}
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):  # for the peers' processes, and what is imported later
        os.environ[f"{library}_NUM_THREADS"] = str(options.threads)
    threadpool_limits(options.threads)
    pa.set_cpu_count(options.threads)
    results.report("threads, and the clock", f"{options.threads}, {options.clock}")
    if "top-k" in options.parts:
        top_k(results, options.users, timing)
    if "metrics" in options.parts:
        list_metrics(results, options.users, timing)
    if "bpr" in options.parts:
        from benchmarks import bpr_speed

        bpr_speed.run(results)
    results.finish()


if __name__ == "__main__":
    main()
