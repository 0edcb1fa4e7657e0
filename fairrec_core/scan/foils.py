"""Random and most-popular output for the users of a model. Rules that these pass say little."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fairrec_core.metrics import Lists, Observations

RANDOM = "random"
POPULAR = "most-popular"
MOST_SKIPPED = 500  # of the most popular items, as a user has had them
USERS_AT_ONCE = 10_000


def foils(seen: Observations, *, repeats: bool = False) -> dict[str, Observations]:
    """`seen` with other lists and pair scores. Popularity is that of the history or, without one, of the truth."""
    if seen.lists is None and seen.pairs is None:
        return {}
    rng = np.random.default_rng(0)
    items = np.flatnonzero(~(seen.items.outside | seen.items.fillers))
    found = {RANDOM: replace(seen, cold_lists=None, predictions=None)}
    clicks = seen.truth if seen.history is None else seen.history
    if clicks is not None:
        popularity = np.bincount(clicks.indices, minlength=len(seen.items)).astype(float)
        found[POPULAR] = found[RANDOM]
    if seen.pairs is not None:
        scores = {RANDOM: rng.random((2, len(seen.pairs)))}
        if clicks is not None:
            scores[POPULAR] = popularity[[seen.pairs.clicked, seen.pairs.other]]
        for name, (clicked, other) in scores.items():
            found[name] = replace(found[name], pairs=replace(seen.pairs, clicked_score=clicked, other_score=other))
    if seen.lists is not None and len(items):
        served = seen.lists.served
        depth = min(seen.lists.items.shape[1], len(items))
        places = (rng.integers(len(items), size=(len(served), 1)) + np.arange(depth)) % len(items)
        lists = {RANDOM: rng.permutation(items)[places]}
        if clicks is not None:
            ranked = items[np.argsort(-popularity[items], kind="stable")[: depth + MOST_SKIPPED]]
            lists[POPULAR] = _first_unseen(ranked, None if repeats else seen.history, served, depth)
        for name, own in lists.items():
            listed = np.full_like(seen.lists.items, -1)
            listed[served, :depth] = own
            found[name] = replace(found[name], lists=Lists(listed))
    return found


def _first_unseen(ranked: np.ndarray, history: sparse.csr_array | None, users: np.ndarray, depth: int) -> np.ndarray:
    lists = np.tile(ranked[:depth], (len(users), 1))
    if history is not None:
        had = history[users][:, ranked]
        for start in range(0, len(users), USERS_AT_ONCE):
            block = slice(start, min(start + USERS_AT_ONCE, len(users)))
            lists[block] = ranked[np.argsort(had[block].toarray(), axis=1, kind="stable")[:, :depth]]
    return lists
