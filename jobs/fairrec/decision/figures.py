"""A decision's figures as they are stored: a row for each rule in the manifest, and the rest in a file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from fairrec.report.record import NUMBERS, OF_RESULT, rule_row
from fairrec_core.evidence import MetricRow
from fairrec_core.evidence.new_items import NewItems
from fairrec_core.gate import Check, Gate, Outcome, RuleResult, Verdict
from fairrec_core.gate.outcomes import Overlap


class RuleChecks(BaseModel, ser_json_inf_nan="strings"):
    checks: tuple[Check, ...]
    decisive: int | None  # its place among them

    @classmethod
    def of(cls, result: RuleResult) -> "RuleChecks":
        return cls(checks=result.checks, decisive=result.decisive and result.checks.index(result.decisive))


class Figures(BaseModel, ser_json_inf_nan="strings"):
    rules: list[RuleChecks]
    metrics: list[MetricRow]
    new_items: NewItems


def outcomes(verdict: Verdict) -> dict[str, Any]:
    stated = {"verdict": verdict.outcome and verdict.outcome.value, "rules": list(map(rule_row, verdict.results))}
    return stated | ({"overlap": rule_row(verdict.overlap.result)} if verdict.overlap else {})


def stored_verdict(manifest: Mapping[str, Any], gate: Gate, rules: Sequence[RuleChecks]) -> Verdict:
    results = tuple(
        RuleResult(
            **{name: row[name] for name in OF_RESULT},
            outcome=Outcome(row["outcome"]),
            decisive=None if own.decisive is None else own.checks[own.decisive],
            checks=own.checks,
            not_covered=tuple(row["not_covered"]),
            fit=row.get("fit"),
            next_step=row.get("next_step"),
            name=row.get("name"),
            owner=row.get("owner"),
        )
        for row, own in zip(manifest["rules"], rules, strict=True)
    )
    outcome = manifest["verdict"] and Outcome(manifest["verdict"])
    overlap = Overlap(row["value"], gate.min_overlap) if (row := manifest.get("overlap")) else None
    return Verdict(outcome, results, gate.mode == "enforce", tuple(manifest["warnings"]), overlap)


def differences(stored: Mapping[str, Any], verdict: Verdict) -> Iterator[str]:
    """Outcomes and figures must agree. The sentences need not, as a later release may word them better."""
    computed = outcomes(verdict)
    if len(stored["rules"]) != len(computed["rules"]):
        yield f"{len(stored['rules'])} rules are stored, and {len(computed['rules'])} were judged"
        return
    yield from _difference("the verdict", stored["verdict"], computed["verdict"])
    overlaps = [(stored["overlap"], computed["overlap"])] if "overlap" in stored.keys() & computed.keys() else []
    for old, new in [*zip(stored["rules"], computed["rules"], strict=True), *overlaps]:
        for name in ("outcome", *NUMBERS):
            yield from _difference(f"the {name} of '{new['rule']}'", old[name], new[name])


def check_differences(stored: Verdict, computed: Verdict) -> Iterator[str]:
    for result, again in zip(stored.results, computed.results, strict=True):
        for number, (old, new) in enumerate(zip(result.checks, again.checks, strict=True), 1):
            for name in ("outcome", *NUMBERS):
                what = f"the {name} of check {number} of '{result.rule}'"
                yield from _difference(what, getattr(old, name), getattr(new, name))


def _difference(what: str, old: Any, new: Any) -> Iterator[str]:
    are_floats = isinstance(old, float) and isinstance(new, float)
    if not (math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-9) if are_floats else old == new):
        yield f"{what} is stored as {old} but comes out as {new}"
