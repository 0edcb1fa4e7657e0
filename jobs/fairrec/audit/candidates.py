"""A model's candidates, in the order in which a policy takes them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec.audit.inputs import Input
from fairrec.audit.population import Population
from fairrec_core.errors import InputError
from fairrec_core.metrics import Lists, tables

MOST_CELLS = 100_000_000  # the users, times the most candidates that one of them has
MOST_OUT_OF_ORDER = 0.01  # of the users
MOST_MOVED_BY_TIES = 0.5  # of the places in the lists


def candidates_of(given: Input, population: Population, ranked: Lists) -> Lists:
    """All of each user's rows, by score. Without a score, minus the rank is taken.

    Args:
        given: The candidates' table.
        population: Gives the codes.
        ranked: The start of the same lists as `audit` orders them, which is by rank where there is one.
    """
    table = given.table
    users = population.users
    depth = int(np.bincount(users.ids.encode(table["user_id"])).max())
    if depth * len(users) > MOST_CELLS:
        raise InputError(
            f"{given.source} gives a user up to {depth:,} candidates, and the inputs hold {len(users):,} users. The "
            f"limit for their product is {MOST_CELLS:,}. Keep each user's best few hundred, or take a sample of users."
        )
    _require_one_order(given, ranked)
    score = table["score"] if "score" in table.column_names else pc.negate(table["rank"].cast(pa.float64()))
    scored = table.select(["user_id", "item_id"]).append_column("score", score)
    candidates = tables.lists(scored, users, population.items, given.source, depth)
    _require_few_ties(given, ranked, candidates)
    return candidates


def _require_one_order(given: Input, ranked: Lists) -> None:
    if ranked.scores is None:
        return
    rises = (ranked.scores[:, 1:] > ranked.scores[:, :-1]) & (ranked.items[:, :-1] >= 0)
    if (share := np.count_nonzero(rises.any(axis=1)) / max(len(ranked.served), 1)) > MOST_OUT_OF_ORDER:
        raise InputError(
            f"{given.source}: rank and score put {share:.0%} of the lists in different orders, and a policy goes by "
            "the score. Drop the rank or, if the score is a distance or a re-ranker set the ranks, drop the score."
        )


def _require_few_ties(given: Input, ranked: Lists, candidates: Lists) -> None:
    """Ranks that only settle a few ties may go. Where they carry the order, another model would be repaired."""
    if ranked.scores is None:
        return
    listed = ranked.items[:, : candidates.items.shape[1]]
    filled = np.logical_and.accumulate(listed >= 0, axis=1)  # after a skipped rank, all places move
    moved = filled & (listed != candidates.items[:, : listed.shape[1]])
    if (share := int(moved.sum()) / max(int(filled.sum()), 1)) > MOST_MOVED_BY_TIES:
        raise InputError(
            f"{given.source}: so many scores tie that {share:.0%} of the ranks would change, as a policy goes by the "
            "score. Give the scores unrounded, or drop the score to keep the ranks."
        )
