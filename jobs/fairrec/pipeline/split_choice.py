"""Chooses where a night cuts its events. `auto` cuts by time, and pools days until enough users click."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import pyarrow.dataset as ds

from fairrec.config import Config
from fairrec.warehouse.boundaries import SplitBoundaries, TrainingCoverage
from fairrec.warehouse.surfaces import Events

MOST_POOLED = 0.5  # of the clicks. A fit on fewer than the rest would say little of its release


@dataclass(frozen=True)
class SplitChoice:
    config: Config
    events: Events
    days: list[date]  # that have events
    day: date
    tunes: bool

    def boundaries(self, champion: TrainingCoverage | None, *, has_stand_in: bool) -> SplitBoundaries:
        """A champion without a stand-in keeps its own way, where the other would hold out what it has seen."""
        split = self.config.split
        if split.by != "auto":
            return self._cut(split.by)
        if self.config.model.is_private:  # one user must not decide what the others train on
            return self._cut(champion.by if champion else "hash")
        best = self._by_time() or self._cut("hash")
        tonight = best.coverage(split.gate_share)
        return self._cut(champion.by) if champion and not has_stand_in and champion.saw_the_events(tonight) else best

    def _cut(self, by: Literal["time", "hash"], pooled: int = 0) -> SplitBoundaries:
        split = self.config.split
        tune_days = split.tune_days
        if pooled > split.gate_days:  # tuning needs as many users, but leaves most of the other days to train on
            tune_days = max(tune_days, min(pooled, ((self.day - self.days[0]).days + 1 - pooled) // 3))
        days = {"gate_days": max(split.gate_days, pooled), "tune_days": tune_days if self.tunes else 0}
        return SplitBoundaries.of(split.model_copy(update=days), by, self.day)

    def _by_time(self) -> SplitBoundaries | None:
        usual = self._cut("time")
        if not self.days or self.days[0] > usual.train_until:
            return None
        if self.day not in self.days:  # missing logs are refused, and not hidden by another split
            return usual
        clicked = ds.field("clicked")
        day = ds.field("day")
        users: set[str] = set()
        pooled_clicks = 0
        limit = None
        for first in reversed([one for one in self.days if one <= self.day]):
            cut = self._cut("time", (self.day - first).days + 1)
            if cut != usual:
                # A team that trains its own model counts on the window that it was told.
                if self.config.model.is_external or self.days[0] > cut.train_until:
                    return None
                limit = limit or MOST_POOLED * self.events.count(clicked & (day <= self.day))
                if pooled_clicks + self.events.count(clicked & (day == first)) > limit:
                    return None
            for batch in self.events.batches(["user_id"], clicked & (day == first)):
                pooled_clicks += len(batch)
                users.update(batch["user_id"].unique().to_pylist())
                if len(users) >= self.config.split.min_users:
                    return cut
        return None
