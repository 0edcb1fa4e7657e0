"""The `gate:` section of a config."""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, ValidationInfo, field_validator, model_validator

from fairrec_core.data import Slicing
from fairrec_core.evidence import Measure
from fairrec_core.evidence.collect import can_slice
from fairrec_core.gate.rule_values import Reference, as_written, bound_values, parse_bound, parse_label
from fairrec_core.labels import CROSS
from fairrec_core.metrics import metric_named
from fairrec_core.metrics.exposure_ratio import ExposureRatio
from fairrec_core.settings import Settings

BOUNDS = ("min", "max", "max_gap", "min_ratio", "max_drop", "max_gap_growth")
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class Rule(Settings):
    """One metric and one bound, or `min` and `max`. Bounds are inclusive, and only a drop can be relative."""

    metric: str
    by: tuple[str, ...] = ()
    min: float | dict[str, float] | None = None  # for every segment, or for each one that it names
    max: float | dict[str, float] | None = None
    max_gap: float | None = Field(None, ge=0)
    min_ratio: float | None = Field(None, gt=0, le=1)
    max_drop: float | str | None = None  # below 0 it demands an improvement
    max_gap_growth: float | None = None  # the largest gap, less that of `against`. Below 0 it must shrink
    against: Literal["champion", "baseline", "control"] | None = None
    relative_to: Reference | None = None  # of exposure_ratio; None is clicks
    name: Words | None = None
    owner: Words | None = None  # whom to tell
    severity: Literal["block", "warn"] = "block"
    evidence: Literal["interval", "point"] = "interval"
    per_level: bool = False
    segments: tuple[str, ...] = ()  # covered however small they are
    exclude: tuple[str, ...] = ()  # not covered however large they are
    min_share: float | None = Field(None, ge=0, le=1)  # these two override the gate's
    max_unknown: float | None = Field(None, ge=0, le=1)

    def __hash__(self) -> int:
        return hash((self.metric, self.by))

    @field_validator("by", "segments", "exclude", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        many = (given,) if isinstance(given, str | int | float) else given
        if not isinstance(many, list | tuple):
            return many
        return [parse_label(one) if isinstance(one, bool) else one for one in many]

    @field_validator(*BOUNDS, mode="before")
    @classmethod
    def _number_or_percentage(cls, given: Any, info: ValidationInfo) -> Any:
        key = str(info.field_name)
        if not isinstance(given, dict):
            return None if given is None else parse_bound(given, key)
        if key not in ("min", "max"):
            raise ValueError(f"only min and max can have a bound for each segment. Give {key} one number.")
        if not given:
            raise ValueError(f"{key} names no segment. Write it as {{short: 0.15}}, or give one number for all.")
        return {parse_label(segment): parse_bound(bound, key) for segment, bound in given.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        metric = metric_named(self.metric)
        by = self.slicing
        bounds = tuple(self.bounds)
        if len(bounds) != 1 and bounds != ("min", "max"):
            raise ValueError(f"a rule needs exactly one of {', '.join(BOUNDS)} (or min with max), not {len(bounds)}.")
        lacks_items = metric.by_item == "must" and not by.item
        badly_sliced = by.name and not lacks_items and not can_slice(metric, by)
        comparing = "max_drop" if self.max_gap_growth is None else "max_gap_growth"
        half_a_drop = (getattr(self, comparing) is None) != (self.against is None)
        lowest, highest = metric.value_range
        span = highest - lowest
        drop = self.bounds.get("max_drop", 0)
        whole = 1 if metric.better == "higher" else -1  # the relative drop of a model whose value is 0
        beyond = [
            self.max_gap is not None and self.max_gap >= span,
            not self.is_relative and self.max_drop is not None and drop >= span,
            self.max_gap_growth is not None and self.max_gap_growth >= span,
            self.min is None and any(bound > highest for bound in bound_values(self.max)),
            self.max is None and any(bound < lowest for bound in bound_values(self.min)),
        ]
        names_segments = self.named_segments or self.exclude
        ranges = [(self.bound_for("min", one), self.bound_for("max", one)) for one in (None, *self.named_segments)]
        both_ways = [segment for segment in self.named_segments if self.excludes(segment)]
        has_levels = "pairs" in metric.needs or metric.level_name == "position"
        problems = {
            "only describes the data, so no rule can use it.": not metric.gates,
            f"cannot be sliced by {by.name}. Slice it another way, or drop `by`.": badly_sliced,
            "compares groups of items. Add `by: item.ATTRIBUTE`.": lacks_items,
            "needs `by` to compare or name segments.": (self.compares_segments or names_segments) and not by.name,
            "has one value for all the segments, so it cannot compare or name them. Use max or max_drop.": (
                metric.pools_items and (self.compares_segments or names_segments)
            ),
            "can be negative, so a ratio means nothing. Use max_gap.": self.min_ratio is not None and metric.signed,
            f"needs {comparing} and `against` (champion, baseline or control) together.": half_a_drop,
            "has a bound for each segment, which says what it covers. Drop `segments`.": (
                self.bounds_only_named and self.segments
            ),
            "takes no relative_to, which is for exposure_ratio@K.": self.relative_to is not None and not self.reference,
            f"both names and excludes {', '.join(both_ways)}. Drop one of the two.": both_ways,
            "has no better direction, so it cannot drop.": self.max_drop is not None and metric.better is None,
            "can be negative, so a percentage of it means nothing. Give a number.": self.is_relative and metric.signed,
            f"would take its value to 0 or below. Keep it {'below' if whole > 0 else 'above'} {whole:.0%}.": (
                self.is_relative and drop / whole >= 1
            ),
            "has no engagement levels. Drop per_level.": self.per_level and not has_levels,
            "has min above max. Swap them.": any(
                low is not None and high is not None and low > high for low, high in ranges
            ),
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
        """A percentage is given as a share. Of bounds for each segment this is the loosest: see `bound_for`."""
        bounds = {}
        for kind in BOUNDS:
            stated = getattr(self, kind)
            if isinstance(stated, str):
                bounds[kind] = float(stated[:-1]) / 100
            elif stated is not None:
                bounds[kind] = (min if kind == "min" else max)(bound_values(stated))
        return bounds

    def bound_for(self, kind: str, segment: str | None) -> float | None:
        """The bound under the key `kind` that holds for `segment`, if there is one.

        >>> rule = Rule(metric="exposure_share@10", by="item.length", min={"short": 0.15}, max=0.9)
        >>> rule.bound_for("min", "short"), rule.bound_for("min", "long"), rule.bound_for("max", "long")
        (0.15, None, 0.9)
        """
        stated = getattr(self, kind)
        return stated.get(segment) if isinstance(stated, dict) else self.bounds.get(kind)

    @property
    def named_segments(self) -> tuple[str, ...]:
        """Those that it covers however small they are: under `segments`, or with a bound or a share of their own."""
        named = [*self.segments, *(segment for bounds in self._own_bounds for segment in bounds)]
        if isinstance(self.relative_to, dict) and not (self.slicing.user or self.bounds_only_named):
            named += [segment for segment in self.relative_to if not self.excludes(segment)]
        return tuple(dict.fromkeys(named))

    @property
    def _own_bounds(self) -> list[dict[str, float]]:
        return [bound for bound in (self.min, self.max) if isinstance(bound, dict)]

    @property
    def bounds_only_named(self) -> bool:
        """Whether every bound is for a segment by name, so that the others are not the rule's concern."""
        return len(self._own_bounds) == len(self.bounds)

    def excludes(self, segment: str | None) -> bool:
        """One label excludes every crossing that has it as a part."""
        if segment is None or not self.exclude:
            return False
        return not self.labels_in(segment).isdisjoint(self.exclude)

    def labels_in(self, segment: str) -> set[str]:
        """Its own, and those that it crosses. A label may hold the sign that joins them, and is then not split.

        >>> Rule(metric="recall@10", by="item.size", min=0.1).labels_in("10 × 20")
        {'10 × 20'}
        """
        parts = segment.split(CROSS)
        return {segment, *parts} if len(parts) == len(self.slicing.attributes) else {segment}

    def leaves_aside(self, segment: str | None) -> bool:
        """Whether the rule's own words keep `segment` out of it."""
        return self.excludes(segment) or (self.bounds_only_named and segment not in self.named_segments)

    @property
    def reference(self) -> Reference | None:
        """What an exposure ratio is relative to. None for any other metric."""
        return (self.relative_to or "clicks") if self.metric.startswith("exposure_ratio@") else None

    @property
    def measured(self) -> str:
        """The metric whose sums it reads. A ratio to the catalogue or to stated shares needs no clicks."""
        if self.reference in (None, "clicks"):
            return self.metric
        return self.metric.replace("exposure_ratio", "weighted_share")

    @property
    def measures(self) -> list[Measure]:
        """All that must be measured to judge it."""
        measures = [Measure(self.measured, self.slicing)]
        if isinstance(metric := metric_named(self.metric), ExposureRatio):
            measures.append(Measure(metric.share, self.slicing))  # a release has no held-out clicks of its own
            if self.reference == "catalogue":
                measures.append(Measure(metric.share, Slicing(self.slicing.item)))
        return list(dict.fromkeys(measures))

    @property
    def is_relative(self) -> bool:
        """Whether `max_drop` is a percentage of the reference model's value."""
        return isinstance(self.max_drop, str)

    @property
    def compares_segments(self) -> bool:
        return any(bound is not None for bound in (self.max_gap, self.min_ratio, self.max_gap_growth))

    @property
    def label(self) -> str:
        """What it asks, whatever its name.

        >>> Rule(metric="ndcg@10", against="champion", max_drop=0.01).label
        'ndcg@10: max_drop 0.01 against champion'
        """
        by = f" by {self.slicing.name}" if self.by else ""
        by += f" without {', '.join(self.exclude)}" if self.exclude else ""
        by += f" relative to {as_written(self.reference)}" if self.reference else ""
        bounds = ", ".join(f"{kind} {as_written(getattr(self, kind))}" for kind in self.bounds)
        against = f" against {self.against}" if self.against else ""
        return f"{self.metric}{by}: {bounds}{against}{' per level' if self.per_level else ''}"

    @property
    def title(self) -> str:
        """What to call it: its name, or without one its label."""
        return self.name or self.label

    @property
    def guards_accuracy(self) -> bool:
        metric = metric_named(self.metric)
        lowest, highest = metric.value_range
        floors, worst = (self.min, lowest) if metric.better == "higher" else (self.max, highest)
        return metric.is_accuracy and (
            self.max_drop is not None or any(floor != worst for floor in bound_values(floors))
        )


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

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [rule.name.casefold() for rule in self.rules if rule.name]
        if twice := [rule.name for rule in self.rules if rule.name and names.count(rule.name.casefold()) > 1]:
            raise ValueError(f"several rules have the name {twice[0]!r}. Give each a name of its own.")
        return self

    @property
    def tie_credit(self) -> float:
        return 0.5 if self.ties == "half" else 0.0

    @property
    def measures(self) -> list[Measure]:
        return [measure for rule in self.rules for measure in rule.measures]

    @property
    def digest(self) -> str:
        """Changes with any rule or setting, and not with a key that a later release adds."""
        stated = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(stated.encode()).hexdigest()[:16]
