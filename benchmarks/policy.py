"""How long one request of 500 candidates takes under a policy of offsets, against a bare argsort of its scores."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import Results
from fairrec_core.policy import Offsets, Policy

ITEMS = 100_000
CANDIDATES = 500
REQUESTS = 200
ROUNDS = 30
FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "an array of integers": lambda ids: ids,
    "a list of integers": lambda ids: ids.tolist(),
    "a list of text": lambda ids: [f"item-{one}" for one in ids],
}
# The scale, the lifted group's share of the items, and its offset. The scores are probabilities of normal logits.
POLICIES = {
    "raw": ("raw", 0.3, 0.1),
    "logit": ("logit", 0.3, 0.7),
    "range": ("range", 0.3, 0.15),
    "rank": ("rank", 0.3, 1.5),
}
WORST = ("raw", 0.01, 1.0)  # any candidate could be carried into the list, so every id is looked up


def _seconds(work: Callable[..., object], requests: Sequence[tuple[Any, ...]]) -> float:
    start = time.thread_time()
    for request in requests:
        work(*request)
    return (time.thread_time() - start) / len(requests)


def _race(scale: str, share: float, offset: float, form: Callable[[np.ndarray], Any]) -> tuple[float, float]:
    """The CPU seconds of a request and of an argsort, in the quickest of the rounds, which alternate."""
    rng = np.random.default_rng(0)
    small = dict.fromkeys(map(str, form(np.flatnonzero(rng.random(ITEMS) < share))), ("small",))
    policy = Policy(scale, (Offsets(("size",), {"small": offset}),), groups={"size": small})
    scores = 1 / (1 + np.exp(-rng.normal(-2, 1, (REQUESTS, CANDIDATES))))
    requests = [("ann", form(rng.choice(ITEMS, CANDIDATES, replace=False)), row) for row in scores]
    bare = [(row,) for row in scores]
    ours, theirs = np.min([(_seconds(policy.rerank, requests), _seconds(np.argsort, bare)) for _ in range(ROUNDS)], 0)
    return ours, theirs


def request_speed(results: Results) -> None:
    for ids, form in FORMS.items():
        for name, settings in POLICIES.items():
            ours, theirs = _race(*settings, form)
            results.check(f"one request over an argsort: {name} scale, {ids}", ours / theirs, "<=", 5)
        ours, theirs = _race(*WORST, form)
        results.report(f"one request over an argsort: every id looked up, {ids}", ours / theirs)
    results.report("an argsort of 500 scores, microseconds", theirs * 1e6)


if __name__ == "__main__":
    found = Results("policy")
    request_speed(found)
    found.finish()
