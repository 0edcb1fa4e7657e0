"""The sections that say how a night cuts its data, trains and measures."""

import math
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fairrec_core.data import Slicing
from fairrec_core.evaluation import EvalSpec
from fairrec_core.evaluation.spec import Gain
from fairrec_core.gate import Gate
from fairrec_core.settings import Settings


class Split(Settings):
    by: Literal["auto", "time", "hash"] = "auto"  # auto: by time if the data has times and enough users
    train_days: int | None = Field(None, ge=1)  # None trains on the whole history
    tune_days: int = Field(1, ge=1)
    gate_days: int = Field(1, ge=1)
    min_users: int = Field(300, ge=1)  # auto pools days until so many click in the gate's window
    tune_share: float = Field(0.1, gt=0, lt=0.5)  # these two apply to a split by hash
    gate_share: float = Field(0.1, gt=0, lt=0.5)
    min_cold_items: int = Field(20, ge=1)  # with fewer new items in a window, some items are held out instead
    cold_share: float | None = Field(None, ge=0, lt=1)  # how many; None is 0.2 if the config is about new items, else 0


class Sides(Settings):
    fit: float = Field(0.4, ge=0)
    tune: float = Field(0.2, ge=0)
    gate: float = Field(0.4, gt=0)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not math.isclose(total := self.fit + self.tune + self.gate, 1):
            raise ValueError(f"fit, tune and gate add up to {total:g}. Make them add up to 1.")
        return self


class Pairing(Settings):
    window_days: int = Field(28, ge=1)
    sides: Sides = Sides()
    engagement_levels: int = Field(4, ge=1, le=20)
    observational: bool = False  # pair ordinary traffic instead, and label the results as biased
    slots: tuple[int, ...] = ()  # the randomized positions, where the log flags whole requests
    max_items: int = Field(100, ge=2)  # of one request; more are sampled down
    max_requests: int = Field(1000, ge=1)  # of one user


class Training(Settings):
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    processes: int = Field(1, ge=1)  # above 1, training runs in Spark's executors
    from_champion: bool = False


class Evaluation(Settings):
    k: int = Field(EvalSpec.k, ge=1, le=1000)  # the length of a served list
    mdg_k: int = Field(EvalSpec.mdg_k, ge=1, le=1000)  # the rank past which a new item gains nothing
    repeats: bool = False  # a click on an item of the user's history is a positive, and lists keep such items
    gain: Gain | None = None  # what grades a positive, for graded_ndcg
    by: tuple[tuple[str, ...], ...] | None = None  # the slices in `metrics`; None is every attribute

    @field_validator("by", mode="before")
    @classmethod
    def _one_or_crossed(cls, given: Any) -> Any:
        given = [given] if isinstance(given, str) else given
        return [(one,) if isinstance(one, str) else one for one in given] if isinstance(given, list | tuple) else given

    @property
    def slicings(self) -> list[Slicing]:
        return [Slicing.parse(by) for by in self.by or ()]

    def spec(self, gate: Gate) -> EvalSpec:
        return EvalSpec(self.k, self.mdg_k, gate.tie_credit, self.repeats, self.gain)
