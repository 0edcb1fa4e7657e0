"""Turns a scan's findings and today's values into rules, each of which the gate's own code has judged."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fairrec_core.data import Slicing
from fairrec_core.data.segments import is_unknown
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE, Evidence, census, collect
from fairrec_core.evidence.joins import tally
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate import Gate, Outcome, Rule, RuleResult, decide
from fairrec_core.gate.budget import pass_confidence
from fairrec_core.gate.coverage import cells_of, evidence_shares
from fairrec_core.gate.references import read_for, reference_mix
from fairrec_core.metrics import Observations, metric_named
from fairrec_core.metrics.exposure_ratio import ExposureRatio
from fairrec_core.scan.bounds import HALVING, Today
from fairrec_core.scan.findings import Finding, Scan
from fairrec_core.scan.foils import POPULAR, foils

DEFAULTS = Gate(mode="observe")
LEAST_LIFT = 0.2  # the room of a popularity lift, which can be near 0
TOO_THIN = "the value cannot be told from the worst that is possible"
NO_EXPOSURE = "their exposure cannot be told from none. To ask for some, write a `min` and repair the model"


@dataclass(frozen=True)
class Suggested:
    """A rule that the model passes."""

    rule: Rule
    today: Mapping[str | None, Today]  # by segment
    thin: Sequence[str | None] = ()  # the segments whose bound leaves less room than other users would need
    foils: Mapping[str, RuleResult] = field(default_factory=dict)  # of those that can be measured

    def bound_of(self, segment: str | None) -> float:
        (kind,) = self.rule.bounds
        return float(self.rule.bound_for(kind, segment) or 0)


@dataclass(frozen=True)
class Suggestion:
    """All that `scan --suggest` writes.

    Args:
        rules: Those on the whole model first, then those on the groups that were found.
        left_out: For each rule that could not be given, what it was on and why, with the segments if only some.
        foils: The outcome of random and of most-popular output under all the rules.
    """

    rules: Sequence[Suggested]
    left_out: Mapping[tuple[str, str], Sequence[str]]
    foils: Mapping[str, Outcome]


def suggest(
    seen: Observations, found: Scan, *, has_catalogue: bool, repeats: bool = False, attempt: int | None = None
) -> Suggestion:
    """Rules that keep the model, and each group that was found, from getting worse than it is today.

    Args:
        seen: The model's output, as it was scanned.
        found: Its scan.
        has_catalogue: Whether `seen` has the items that no list holds too.
        repeats: Whether a list may hold an item of the user's history.
        attempt: Under a night's error budget, the attempt that the rules must be passable at.
    """
    drafter = _Drafter(seen, has_catalogue, attempt, 2 + 2 * len(found.findings))
    rules = [*drafter.on_accuracy(), *drafter.on_variety(), *drafter.on_findings(found.findings)]
    outcomes = {}
    for name, foil in foils(seen, repeats=repeats).items():
        rules, outcomes[name] = drafter.against(name, foil, rules)
    if outcomes.get(POPULAR) == Outcome.PASS and not (has_catalogue or seen.history is not None):
        drafter.left_out["the variety of the lists", "it needs the items or the history"] = []
    return Suggestion(rules, drafter.left_out, outcomes)


def _measured(seen: Observations, rules: Sequence[Rule]) -> Evidence:
    measures = list(dict.fromkeys(measure for rule in rules for measure in rule.measures))
    evidence = census(seen.items, seen.users, ~seen.items.fillers, measures)
    return evidence | collect(seen, measures, CANDIDATE) | tally({CANDIDATE: seen}, measures)


@dataclass
class _Drafter:
    seen: Observations
    has_catalogue: bool
    attempt: int | None
    bounds: int  # about how many there will be
    left_out: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def judge(self, rule: Rule, evidence: Evidence) -> RuleResult:
        return decide(Gate(rules=(rule,)), evidence, attempt=self.attempt).results[0]

    def on_accuracy(self) -> Iterator[Suggested]:
        """Random output is fair by nearly every metric."""
        for name, metric in (
            ("accuracy", f"ndcg@{self.seen.k}"),
            ("accuracy on pairs", "pairwise_accuracy"),
            ("accuracy of the ratings", "rmse"),
            ("clicks", "click_rate"),
        ):
            if metric_named(metric).can_read(self.seen):
                yield from self._keep({"name": name, "metric": metric}, [None])

    def on_variety(self) -> Iterator[Suggested]:
        """Most-popular lists can be as accurate as a model's."""
        if self.has_catalogue and metric_named("coverage").can_read(self.seen):
            yield from self._keep({"name": "variety", "metric": "coverage"}, [None])
        if metric_named("popularity_lift").can_read(self.seen):
            yield from self._keep({"name": "not only hits", "metric": "popularity_lift"}, [None], LEAST_LIFT)

    def on_findings(self, findings: Sequence[Finding]) -> Iterator[Suggested]:
        """One rule for each metric and `by`. A group of items also keeps its exposure, whatever it was found by."""
        segments: dict[tuple[str, Slicing], dict[str | None, None]] = {}
        for finding in findings:
            metric = metric_named(finding.metric)
            if finding.value is None:
                self._leave_out(finding.metric, finding.by, finding.segment, "the figures are withheld")
                continue
            k = metric.number if metric.suffix == "@" else self.seen.k
            has_exposure = finding.by.item and metric_named(f"weighted_share@{k}").can_read(self.seen)
            for name in [metric.name, *([f"exposure_ratio@{k}"] if has_exposure else [])]:
                segments.setdefault((name, finding.by), {})[finding.segment] = None
        for (name, by), own in segments.items():
            stated = {"metric": name, "by": by.attributes}
            keep = self._keep_exposure if isinstance(metric_named(name), ExposureRatio) else self._keep
            try:
                yield from keep(stated, list(own))
            except InputError as error:  # such as more segments than a rule may have
                self._leave_out(name, by, None, str(error).rstrip("."))

    def _keep(
        self, stated: dict[str, Any], segments: Sequence[str | None], least_room: float = 0
    ) -> Iterator[Suggested]:
        metric = metric_named(stated["metric"])
        probe = Rule(**stated, min=0, max=0)
        evidence = _measured(self.seen, [probe])
        today = self._today(probe, evidence, segments)
        bounds = {}
        for segment in segments:
            bound = today[segment].bound(self.bounds, least_room) if segment in today else math.nan
            # A group of items has its rule on exposure, and any other has only this one.
            if metric.better == "higher" and bound <= 0 and not (metric.signed or probe.slicing.item):
                bound = today[segment].tight_bound(self.bounds)
            if metric.value_range[0] < bound < metric.value_range[1] and (bound > 0 or metric.signed):
                bounds[segment] = bound
            else:
                self._leave_out(probe.metric, probe.slicing, segment, TOO_THIN)
        yield from self._passing(stated, bounds, today, evidence)

    def _keep_exposure(self, stated: dict[str, Any], segments: Sequence[str | None]) -> Iterator[Suggested]:
        """Against the clicks or, where these are too few to show a halving, against the catalogue or as a share."""
        unclicked = stated | {"relative_to": "catalogue"}
        if not self.has_catalogue:
            unclicked = stated | {"metric": Rule(**unclicked, min=0).measured}
        # A group that a log never shows has no clicks in it either.
        forms = [unclicked] if self.seen.impressions is not None else [stated | {"relative_to": "clicks"}, unclicked]
        probes = [Rule(**form, min=0) for form in forms]
        evidence = _measured(self.seen, probes)
        for form, probe in zip(forms, probes, strict=True):
            today = self._today(probe, evidence, segments)
            if probe.reference == "clicks":
                today = {name: one for name, one in today.items() if one.room(self.bounds) < HALVING * one.value}
            bounds = {segment: bound for segment, one in today.items() if (bound := one.tight_bound(self.bounds)) > 0}
            yield from self._passing(form, bounds, today, evidence)
            segments = [segment for segment in segments if segment not in bounds]
        for segment in segments:
            self._leave_out(probes[0].metric, probes[0].slicing, segment, NO_EXPOSURE)

    def _today(self, rule: Rule, evidence: Evidence, segments: Sequence[str | None]) -> dict[str | None, Today]:
        sign = 1 if metric_named(rule.metric).better == "higher" else -1
        confidence = pass_confidence(DEFAULTS.confidence, self.attempt)
        readings = {segment: read_for(rule, evidence, CANDIDATE, segment) for segment in segments}
        today = {one: Today(own.estimate, sign, confidence) for one, own in readings.items() if own.users >= MIN_USERS}
        return {segment: one for segment, one in today.items() if math.isfinite(one.reach)}

    def _passing(
        self,
        stated: dict[str, Any],
        bounds: Mapping[str | None, float],
        today: Mapping[str | None, Today],
        evidence: Evidence,
    ) -> Iterator[Suggested]:
        if not bounds:
            return
        kind = "min" if next(iter(today.values())).sign > 0 else "max"
        rule = Rule(**stated, **{kind: bounds.get(None, bounds)})
        metric = metric_named(rule.measured)
        shares = evidence_shares(cells_of(evidence, CANDIDATE, metric, rule.slicing.name), metric)
        mixes = (shares, reference_mix(rule, evidence))
        unknown = max(sum(share for segment, share in mix.items() if is_unknown(segment)) for mix in mixes)
        if unknown > 0.8 * DEFAULTS.max_unknown:
            rule = Rule(**rule.model_dump(exclude_defaults=True), max_unknown=min(math.ceil(unknown * 20 + 1) / 20, 1))
        result = self.judge(rule, evidence)
        if result.outcome == Outcome.PASS:
            thin = [one for one, bound in bounds.items() if abs(today[one].value - bound) < today[one].room(2)]
            yield Suggested(rule, {segment: today[segment] for segment in bounds}, thin)
        else:
            self._leave_out(rule.metric, rule.slicing, None, f"the model could not pass. {result.reason.rstrip('.')}")

    def _leave_out(self, metric: str, by: Slicing, segment: str | None, why: str) -> None:
        segments = self.left_out.setdefault((f"{metric} by {by.name}" if by.name else metric, why), [])
        segments += [segment] if segment else []

    def against(self, name: str, foil: Observations, rules: list[Suggested]) -> tuple[list[Suggested], Outcome]:
        """The rules, made to stop the foil if they can be, and its outcome. Those on groups are the last resort."""
        readable = [one.rule for one in rules if metric_named(one.rule.measured).can_read(foil)]
        overall = [rule for rule in readable if not rule.by]
        evidence = _measured(foil, overall)
        results = {rule.name: self.judge(rule, evidence) for rule in overall}
        if all(result.outcome != Outcome.FAIL for result in results.values()):
            rules = self._tightened(rules, results)
            results = {one.rule.name: self.judge(one.rule, evidence) for one in rules if one.rule.name in results}
        outcomes = [Outcome.PASS, *(result.outcome for result in results.values())]
        if Outcome.FAIL not in outcomes:
            outcomes += [self.judge(rule, _measured(foil, [rule])).outcome for rule in readable if rule.by]
        judged = [
            replace(one, foils={**one.foils, name: results[one.rule.name]}) if one.rule.name in results else one
            for one in rules
        ]
        return judged, Outcome.worst(outcomes)

    def _tightened(self, rules: list[Suggested], of_foil: Mapping[str | None, RuleResult]) -> list[Suggested]:
        """With one bound on the whole model moved between today's interval and the foil's, if these are apart."""
        for place, one in enumerate(rules):
            check = of_foil[one.rule.name].decisive if one.rule.name in of_foil else None
            if check is None or check.low is None or check.high is None:
                continue
            today = one.today[None]
            between = today.sign * (today.value - (check.high if today.sign > 0 else check.low)) - today.reach
            if between > 0:
                rule = one.rule.model_copy(update={check.kind: today.at(today.reach + between / 2)})
                return [*rules[:place], replace(one, rule=rule), *rules[place + 1 :]]
        return rules
