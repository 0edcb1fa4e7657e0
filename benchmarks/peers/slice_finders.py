"""SliceLine and DivExplorer on users' recall, each limited to crossings of two that hold 1% of the users."""

import resource
import signal
import time
from functools import partial
from statistics import NormalDist
from typing import Any, NoReturn

import numpy as np

from benchmarks.timing import answer

SUPPORT = 0.01
MEMORY = 12 * 10**9  # bytes of address space
Slice = dict[int, int]  # a code for each of some attributes


def sliceline(codes: np.ndarray, recall: np.ndarray, alpha: float) -> dict[str, Slice | None]:
    """`alpha` weighs a slice's error against its size. At 1, the size only has to reach the support."""
    from sliceline.slicefinder import Slicefinder

    found = Slicefinder(alpha, k=1, max_l=2, min_sup=SUPPORT, verbose=False).fit(codes, 1 - recall).top_slices_
    first = {place: code for place, code in enumerate(found[0]) if code is not None} if len(found) else None
    return {f"SliceLine, alpha {alpha:g}": first}


def divexplorer(codes: np.ndarray, recall: np.ndarray, alpha: float) -> dict[str, Slice | None]:
    """Its guide marks a slice whose t is above 2. Bonferroni's correction is the fair tuning of that."""
    import pandas as pd
    from divexplorer import DivergenceExplorer
    from divexplorer import divexplorer as module

    module.fpgrowth_cm = partial(module.fpgrowth_cm, max_len=2)  # which its public call does not pass on
    frame = pd.DataFrame(codes).astype(str).rename(columns=str).assign(recall=recall)
    found = DivergenceExplorer(frame).get_pattern_divergence(SUPPORT, quantitative_outcomes=["recall"])
    firsts: dict[str, Slice | None] = {}
    for name, least in (("t > 2", 2), ("Bonferroni", NormalDist().inv_cdf(1 - 0.05 / len(found)))):
        marked = found[(found["recall_t"] > least) & (found["recall_div"] < 0)].sort_values("recall_div")
        first = dict(map(int, one.split("=")) for one in marked["itemset"].iloc[0]) if len(marked) else None
        firsts[f"DivExplorer, {name}"] = first
    return firsts


def search(peer: str, codes: np.ndarray, recall: np.ndarray, alpha: float, limit: float) -> dict[str, Any]:
    """The first axis is the scan. For each way of reading the peer: whether it reports, and the planted crossing."""

    def stop(*_: object) -> NoReturn:
        raise TimeoutError

    find = {"sliceline": sliceline, "divexplorer": divexplorer}[peer]
    find(codes[0, :500, :3], recall[0, :500], alpha)  # imports and compiles
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, limit)
    start = time.process_time()
    clock = time.perf_counter()
    firsts = []
    ending = "finished"
    try:
        for rows in zip(codes, recall, strict=True):
            firsts.append(find(*rows, alpha))
    except TimeoutError:
        ending = "stopped"
    except MemoryError:
        ending = "out of memory"
    signal.setitimer(signal.ITIMER_PROF, 0)
    names = list(firsts[0]) if firsts else []
    return {
        "cpu": time.process_time() - start,
        "wall": time.perf_counter() - clock,
        "ending": ending,
        "scans": len(firsts),
        "names": names,
        "reports": [np.mean([one[name] is not None for one in firsts]) for name in names],
        "planted": [np.mean([one[name] == {0: 0, 1: 0} for one in firsts]) for name in names],
    }


if __name__ == "__main__":
    answer(search)
