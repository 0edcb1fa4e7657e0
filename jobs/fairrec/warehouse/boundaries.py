"""How a night divides its data, and whether a model has seen what a night holds out."""

from datetime import date, timedelta
from enum import IntEnum
from typing import Literal, Self

from pydantic import BaseModel

from fairrec.config.night import Split


class Fit(IntEnum):
    """The fits of a night. Each learns from more than the one before. The values are stored in a run's data set."""

    TUNING = 0  # the training days
    JUDGED = 1  # and the tuning window
    RELEASE = 2  # and the gate's window, and the held-out items
    NONE = 3  # marks what no fit may learn from


class SplitBoundaries(BaseModel, frozen=True):
    """Days are inclusive. The gate's window runs from the day after `tune_until` to `day`."""

    by: Literal["time", "hash"]
    day: date
    train_from: date | None
    train_until: date
    tune_until: date

    @classmethod
    def of(cls, split: Split, by: Literal["time", "hash"], day: date) -> Self:
        tune_until = day - timedelta(split.gate_days if by == "time" else 0)
        train_until = tune_until - timedelta(split.tune_days if by == "time" else 0)
        train_from = None if split.train_days is None else train_until - timedelta(split.train_days - 1)
        return cls(by=by, day=day, train_from=train_from, train_until=train_until, tune_until=tune_until)

    def last_day(self, fit: Fit) -> date:
        return (self.train_until, self.tune_until, self.day)[fit]

    def coverage(self, gate_share: float) -> "TrainingCoverage":
        """The events that training and tuning may see."""
        return TrainingCoverage(by=self.by, through=self.tune_until, gate_share=gate_share if self.by == "hash" else 0)


class TrainingCoverage(BaseModel, frozen=True):
    """What went into a model's training and tuning. The shares are those kept from it, each chosen by hash."""

    by: Literal["time", "hash"] = "time"
    through: date
    gate_share: float = 0.0  # of the events
    gate_side: float = 0.0  # of the randomized requests
    cold_share: float = 0.0  # of the items

    def saw_the_events(self, tonight: "TrainingCoverage") -> str | None:
        """Why this model cannot be judged on the events that are held out from `tonight`'s model, if it cannot."""
        if tonight.by == "time" and self.through > tonight.through:
            return f"has seen events up to {self.through}, and the gate's window starts after {tonight.through}"
        if tonight.by == "hash" and self.gate_share < tonight.gate_share:
            return "was trained on events that are now the gate's"
        return None
