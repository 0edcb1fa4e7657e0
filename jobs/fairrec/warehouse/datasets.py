"""The files that the `dataset` step writes for one run, as the core reads them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
from upath import UPath

from fairrec.io.files import children, exists, read_parquet
from fairrec_core.data import Catalogue, Events, Pairs, Role, Users
from fairrec_core.data.profiles import with_profiles
from fairrec_core.training import HeldOut, TrainingData

SHARD_ROWS = 1_000_000
SHARDS_KEPT_IN_MEMORY = 4


class Part(StrEnum):
    """What an event is used for besides training. One event can be in several parts."""

    HISTORY = "history"
    TUNE = "tune"
    COLD_TUNE = "cold_tune"
    TRUTH = "truth"
    COLD_TRUTH = "cold_truth"
    RATINGS = "ratings"
    SLOTS = "slots"


@dataclass(frozen=True)
class Dataset:
    folder: UPath

    @cached_property
    def items(self) -> Catalogue:
        return Catalogue(read_parquet(self.folder / "items.parquet"))

    @cached_property
    def users(self) -> Users:
        return Users(read_parquet(self.folder / "users.parquet"))

    def has(self, part: Part) -> bool:
        return exists(self._path(part))

    @cached_property
    def past(self) -> TrainingData:
        """The training days with all their items. Holding some out changes no user's history, and not the baseline."""
        paths = [path for path in children(self.folder / "train") if path.suffix == ".parquet"]
        load = cache(_shard) if len(paths) <= SHARDS_KEPT_IN_MEMORY else _shard
        pairs = self._pairs(read_parquet(self.folder / "fit_pairs.parquet"))
        return TrainingData(self.users, self.items, [partial(load, path) for path in paths], pairs)

    def training(self) -> TrainingData:
        """What a candidate may learn from."""
        return self._without_held_out if self.holds_out_items else self.past

    @cached_property
    def holds_out_items(self) -> bool:
        return bool(self.past.event_counts[1][~self.items.warm].any())

    @cached_property
    def _without_held_out(self) -> TrainingData:
        shards = [partial(_on_items, load, self.items.warm) for load in self.past.shards]
        data = replace(self.past, shards=shards)
        users, items = with_profiles(self.users, self.items, data.history)
        return replace(data, users=users, items=items)

    def tuning(self) -> HeldOut:
        pairs = read_parquet(self.folder / "tune_pairs.parquet")
        return self._held_out(self._events(Part.TUNE), pairs, Part.COLD_TUNE, Role.COLD_TUNE)

    def judged(self, pairs: pa.Table | None) -> HeldOut:
        """The gate's data, in memory. A night measures it in Spark instead."""
        rated = self._events(Part.RATINGS)
        events = Events.concat([self._events(Part.TRUTH), rated[~rated.clicked]])
        return self._held_out(events, pairs, Part.COLD_TRUTH, Role.COLD_TEST)

    def _held_out(self, events: Events, pairs: pa.Table | None, cold_part: Part, role: Role) -> HeldOut:
        cold = self.items.has_role(role)
        coded = Pairs.none() if pairs is None else self._pairs(pairs)
        held_out = HeldOut(events, coded, past=self.past)
        return replace(held_out, cold_events=self._events(cold_part), cold_items=cold) if cold.any() else held_out

    def _path(self, part: Part) -> UPath:
        return self.folder / "events" / f"part={part}"

    def _events(self, part: Part) -> Events:
        if not self.has(part):
            return Events.of_clicks(*np.zeros((2, 0), np.int32))
        table = read_parquet(self._path(part))
        events = _events(table, self.users.ids.encode(table["user_id"]), self.items.ids.encode(table["item_id"]))
        return events[np.lexsort((events.rating, events.engagement, events.clicked, events.item, events.user))]

    def _pairs(self, table: pa.Table) -> Pairs:
        clicked, other = (self.items.ids.encode(table[name]) for name in ("clicked_item", "other_item"))
        pairs = Pairs(self.users.ids.encode(table["user_id"]), clicked, other, table["level"].to_numpy())
        return pairs[np.lexsort((pairs.level, pairs.other, pairs.clicked, pairs.user))]


def _shard(path: UPath) -> Events:
    table = read_parquet(path)
    return _events(table, table["user"].to_numpy(), table["item"].to_numpy())


def _on_items(load: Callable[[], Events], kept: np.ndarray) -> Events:
    events = load()
    return events[kept[events.item]]


def _events(table: pa.Table, user: np.ndarray, item: np.ndarray) -> Events:
    engagement, rating = (table[name].to_numpy().astype(np.float32) for name in ("engagement", "rating"))
    return Events(user, item, table["clicked"].to_numpy(), engagement, rating)
