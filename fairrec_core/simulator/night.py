"""Cuts simulated logs in memory, as the `split`, `pairs` and `dataset` steps cut real ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fairrec_core.data import Catalogue, Events, Pairs, Role, Users
from fairrec_core.data.profiles import level_edges, to_levels
from fairrec_core.simulator.traffic import Log
from fairrec_core.training import HeldOut, TrainingData

FIT, TUNE, GATE = range(3)
SIDE_SHARES = (0.4, 0.2, 0.4)
ENGAGEMENT_LEVELS = 4


@dataclass(frozen=True)
class SimulatedNight:
    """One night's data, in memory.

    Args:
        data: To train on.
        tuning: To tune remedies on.
        gate: To measure the model on.
        level_edges: The upper edges of all engagement levels but the last.
    """

    data: TrainingData
    tuning: HeldOut
    gate: HeldOut
    level_edges: list[float]


def cut(logs: Sequence[Log], sides: Sequence[np.ndarray], users: Users, items: Catalogue, seed: int) -> SimulatedNight:
    """The last day is the gate's, and the one before it is for tuning. `sides` has a side for each row of each log."""
    period = np.repeat([FIT] * (len(logs) - 2) + [TUNE, GATE], [len(log) for log in logs])
    days = np.repeat(np.arange(len(logs), dtype=np.float32), [len(log) for log in logs])
    log = replace(Log.concat(logs), age=len(logs) - 2.5 - days)  # from the middle of a day to the end of training
    side = np.concatenate(sides)

    # A tune or gate request serves no other purpose, whatever its day.
    usable = (side == FIT) | (side == period)
    training, tuning, gate = (log.events[usable & (period == one)] for one in (FIT, TUNE, GATE))
    roles = np.full(len(items), None, object)
    for one, role in ((GATE, Role.COLD_TEST), (TUNE, Role.COLD_TUNE), (FIT, Role.WARM)):
        roles[log.item[period == one]] = role.value
    items = items.with_columns(role=pa.array(roles, pa.string()))
    edges = level_edges(training.engagement, ENGAGEMENT_LEVELS)

    def pairs_among(rows: np.ndarray) -> Pairs:
        pairs = to_pairs(log.events[log.randomized & rows], edges)
        return pairs[items.warm[pairs.clicked] & items.warm[pairs.other]]

    def held_out(events: Events, own_side: int, role: Role) -> HeldOut:
        cold = items.has_role(role)
        pairs = pairs_among(side == own_side)
        return HeldOut(events, pairs, events[cold[events.item]], cold) if cold.any() else HeldOut(events, pairs)

    shuffled = training[np.random.default_rng(seed).permutation(len(training))]
    data = TrainingData.in_memory(users, items, shuffled, pairs_among((side == FIT) & (period == FIT)))
    return SimulatedNight(data, held_out(tuning, TUNE, Role.COLD_TUNE), held_out(gate, GATE, Role.COLD_TEST), edges)


def to_pairs(events: Events, edges: list[float]) -> Pairs:
    """Rows 2n and 2n + 1 were shown together. They make a pair if exactly one was clicked."""
    first = 2 * np.flatnonzero(events.clicked[::2] != events.clicked[1::2])
    clicked = events[first + ~events.clicked[first]]
    other = events[first + events.clicked[first]]
    return Pairs(clicked.user, clicked.item, other.item, to_levels(clicked.engagement, edges))
