"""The files that the `dataset` step writes for one run, as the core reads them."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
from upath import UPath

from fairrec.io.files import children, exists, read_parquet
from fairrec_core.data import Catalogue, Events, Pairs, Role, Users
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

    def training(self) -> TrainingData:
        paths = [path for path in children(self.folder / "train") if path.suffix == ".parquet"]
        load = cache(_shard) if len(paths) <= SHARDS_KEPT_IN_MEMORY else _shard
        pairs = self._pairs(read_parquet(self.folder / "fit_pairs.parquet"))
        return TrainingData(self.users, self.items, [partial(load, path) for path in paths], pairs)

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
        return HeldOut(events, coded, self._events(cold_part), cold) if cold.any() else HeldOut(events, coded)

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


def _events(table: pa.Table, user: np.ndarray, item: np.ndarray) -> Events:
    engagement, rating = (table[name].to_numpy().astype(np.float32) for name in ("engagement", "rating"))
    return Events(user, item, table["clicked"].to_numpy(), engagement, rating)
