"""The `gate:` section of a config."""

import hashlib
import json
import math
import re
from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from fairrec_core.data import Slicing
from fairrec_core.evidence import Measure
from fairrec_core.evidence.collect import can_slice
from fairrec_core.metrics import metric_named
from fairrec_core.settings import Settings

BOUNDS = ("min", "max", "max_gap", "min_ratio", "max_drop")
PERCENTAGE = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)) ?%")


class Rule(Settings):
    """One metric and one bound, or `min` and `max`. Bounds are inclusive, and only a drop can be relative."""

    metric: str
    by: tuple[str, ...] = ()
    min: float | None = None
    max: float | None = None
    max_gap: float | None = Field(None, ge=0)
    min_ratio: float | None = Field(None, gt=0, le=1)
    max_drop: float | str | None = None  # below 0 it demands an improvement
    against: Literal["champion", "baseline"] | None = None
    severity: Literal["block", "warn"] = "block"
    evidence: Literal["interval", "point"] = "interval"
    per_level: bool = False
    segments: tuple[str, ...] = ()  # covered however small they are
    min_share: float | None = Field(None, ge=0, le=1)  # these two override the gate's
    max_unknown: float | None = Field(None, ge=0, le=1)

    @field_validator("by", "segments", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return (given,) if isinstance(given, str) else given

    @field_validator(*BOUNDS, mode="before")
    @classmethod
    def _number_or_percentage(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, bool):
            raise ValueError(f"a bound is a number in the metric's own units, and not {str(given).lower()}.")
        if not isinstance(given, str | float):
            return given
        if found := PERCENTAGE.fullmatch(str(given).strip()):
            if info.field_name != "max_drop":
                raise ValueError(f"only max_drop can be a percentage. Write {given} as {float(found[1]) / 100:g}.")
            return f"{float(found[1]):.10f}".rstrip("0").rstrip(".") + "%"
        with suppress(ValueError):
            if math.isfinite(float(given)):
                return float(given)
        raise ValueError(f"found {given!r}, but a bound is a finite number such as 0.01, or for max_drop also 2%.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        metric = metric_named(self.metric)
        by = self.slicing
        bounds = tuple(self.bounds)
        if len(bounds) != 1 and bounds != ("min", "max"):
            raise ValueError(f"a rule needs exactly one of {', '.join(BOUNDS)} (or min with max), not {len(bounds)}.")
        lacks_items = metric.by_item == "must" and not by.item
        badly_sliced = by.name and not lacks_items and not can_slice(metric, by)
        half_a_drop = (self.max_drop is None) != (self.against is None)
        lowest, highest = metric.value_range
        span = highest - lowest
        drop = self.bounds.get("max_drop", 0)
        whole = 1 if metric.better == "higher" else -1  # the relative drop of a model whose value is 0
        beyond = [
            self.max_gap is not None and self.max_gap >= span,
            not self.is_relative and self.max_drop is not None and drop >= span,
            self.max is not None and self.max > highest and self.min is None,
            self.min is not None and self.min < lowest and self.max is None,
        ]
        problems = {
            "only describes the data, so no rule can use it.": not metric.gates,
            f"cannot be sliced by {by.name}. Slice it another way, or drop `by`.": badly_sliced,
            "compares groups of items. Add `by: item.ATTRIBUTE`.": lacks_items,
            "needs `by` to compare or name segments.": (self.compares_segments or self.segments) and not by.name,
            "can be negative, so a ratio means nothing. Use max_gap.": self.min_ratio is not None and metric.signed,
            "needs max_drop and `against` (champion or baseline) together.": half_a_drop,
            "has no better direction, so it cannot drop.": self.max_drop is not None and metric.better is None,
            "can be negative, so a percentage of it means nothing. Give a number.": self.is_relative and metric.signed,
            f"would take its value to 0 or below. Keep it {'below' if whole > 0 else 'above'} {whole:.0%}.": (
                self.is_relative and drop / whole >= 1
            ),
            "has no engagement levels. Drop per_level.": self.per_level and "pairs" not in metric.needs,
            "has min above max. Swap them.": self.min is not None and self.max is not None and self.min > self.max,
            f"cannot fail, as its values lie from {lowest:g} to {highest:g}. Write 5% as 0.05.": any(beyond),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(f"the rule on {self.metric} {problem}")
        return self

    @property
    def slicing(self) -> Slicing:
        return Slicing.parse(self.by)

    @property
    def bounds(self) -> dict[str, float]:
        """A percentage is given as a share."""
        stated = {name: getattr(self, name) for name in BOUNDS if getattr(self, name) is not None}
        return {name: float(bound[:-1]) / 100 if isinstance(bound, str) else bound for name, bound in stated.items()}

    @property
    def is_relative(self) -> bool:
        """Whether `max_drop` is a percentage of the reference model's value."""
        return isinstance(self.max_drop, str)

    @property
    def compares_segments(self) -> bool:
        return self.max_gap is not None or self.min_ratio is not None

    @property
    def label(self) -> str:
        """
        >>> Rule(metric="ndcg@10", against="champion", max_drop=0.01).label
        'ndcg@10: max_drop 0.01 against champion'
        """
        by = f" by {self.slicing.name}" if self.by else ""
        bounds = ", ".join(f"{name} {bound:g}" for name, bound in self.bounds.items())
        if self.is_relative:
            bounds = f"max_drop {self.max_drop}"
        against = f" against {self.against}" if self.against else ""
        return f"{self.metric}{by}: {bounds}{against}{' per level' if self.per_level else ''}"

    @property
    def guards_accuracy(self) -> bool:
        metric = metric_named(self.metric)
        lowest, highest = metric.value_range
        floor, worst = (self.min, lowest) if metric.better == "higher" else (self.max, highest)
        return metric.is_accuracy and (self.max_drop is not None or floor not in (None, worst))


class Gate(Settings):
    """The rules, and the settings that they share.

    >>> Gate(rules=[{"metric": "ndcg@10", "min": 0.1}]).rules[0].label
    'ndcg@10: min 0.1'
    """

    rules: tuple[Rule, ...] = ()
    mode: Literal["enforce", "observe"] = "enforce"  # observe reports, blocks nothing and promotes nothing
    confidence: float = Field(0.95, gt=0.5, lt=1)
    error_budget: Literal["per_release", "per_decision"] | None = None  # by default a night's is per release
    min_share: float = Field(0.01, ge=0, le=1)  # of the catalogue or the users, for a rule to cover a segment
    max_unknown: float = Field(0.10, ge=0, le=1)  # of the evidence: with no attribute, or left out by the metric
    ties: Literal["half", "zero"] = "half"  # what a tied pair counts; the paper has zero
    min_overlap: float = Field(0.1, ge=0, le=1)  # of a release's lists with those of the fit that was judged

    @model_validator(mode="after")
    def _needs_a_blocking_rule(self) -> Self:
        if self.mode == "enforce" and not any(rule.severity == "block" for rule in self.rules):
            raise ValueError("there is no blocking rule, so any model would pass. Add one, or set `mode: observe`.")
        return self

    @property
    def tie_credit(self) -> float:
        return 0.5 if self.ties == "half" else 0.0

    @property
    def measures(self) -> list[Measure]:
        return [Measure(rule.metric, rule.slicing) for rule in self.rules]

    @property
    def digest(self) -> str:
        """Changes with any rule or setting, and not with a key that a later release adds."""
        stated = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(stated.encode()).hexdigest()[:16]
