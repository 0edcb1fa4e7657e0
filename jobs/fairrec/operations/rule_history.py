"""The rules that runs were planned with, and what changed from one to the next."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from fairrec.config.stored import unchecked
from fairrec.report.period import RuleInForce, RuleSet
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import CONTROL
from fairrec_core.gate import Rule

OPTIONS = {"evidence", "segments", "min_share", "max_unknown"}
OF_MONITOR = ("max_age_days", "max_drift", "gate_only", "rollback")  # and not the owners' addresses
OF_EXPERIMENT = ("arm", "control", "since", "split", "max_in_two_arms")
Of = Literal["gate", "monitor"]


def rule_sets(of: Of, runs: Sequence[Run], inside: Collection[str]) -> list[RuleSet]:
    """The set that was in force before the first run `inside` the period, and each change up to its last.

    Args:
        of: Whose runs they are.
        runs: In the order in which they were planned, up to the last that counts.
        inside: The ids of the period's runs.
    """
    found: list[RuleSet] = []
    has_begun = False
    for run in runs:
        has_begun = has_begun or run.run_id in inside
        rules = [_in_force(rule) for rule in _rules(of, run)]
        settings = _settings(of, run)
        changes = list(_differences(found[-1], rules, settings)) if found else []
        if changes or not found:
            now = RuleSet(of, run.day, run.run_id, run.planned_at, rules, settings, changes if has_begun else [])
            found = [*found, now] if has_begun else [now]
    return found


def _rules(of: Of, run: Run) -> list[Rule]:
    """Those against the control hold a night's promotion, so they are the gate's too."""
    of_log = [unchecked(Rule, rule) for rule in (run.section("monitor") or {}).get("rules", ())]
    return [*run.gate.rules, *(rule for rule in of_log if of == "monitor" or rule.against == CONTROL)]


def _in_force(rule: Rule) -> RuleInForce:
    options = rule.model_dump(mode="json", include=OPTIONS, exclude_defaults=True)
    return RuleInForce(rule.label, rule.severity == "block", rule.name, rule.owner, options)


def _settings(of: Of, run: Run) -> dict[str, Any]:
    settings = run.gate.model_dump(mode="json", exclude={"rules"})
    experiment = run.section("experiment") or {}
    if of == "gate":
        waits = experiment.get("holds_promotion")
        return settings | {"approval": run.section("approval"), "experiment.holds_promotion": waits}
    monitor = run.section("monitor") or {}
    shared = {key: settings[key] for key in ("confidence", "min_share", "max_unknown")}
    shared |= {f"experiment.{key}": experiment[key] for key in OF_EXPERIMENT if key in experiment}
    return shared | {key: None if monitor.get(key) == [] else monitor.get(key) for key in OF_MONITOR}


def _differences(before: RuleSet, rules: Sequence[RuleInForce], settings: Mapping[str, Any]) -> Iterator[str]:
    dropped = [rule for rule in before.rules if rule not in rules]
    for rule in (rule for rule in rules if rule not in before.rules):
        earlier = next((one for one in dropped if _is_same_rule(one, rule)), None)
        if earlier is None:
            yield f"Added “{rule.label}”."
            continue
        dropped.remove(earlier)
        if earlier.label != rule.label:
            yield f"“{earlier.label}” became “{rule.label}”."
        yield from (f"In “{rule.label}”, {change}" for change in _changed(_keys(earlier), _keys(rule)))
    yield from (f"Dropped “{rule.label}”." for rule in dropped)
    yield from (f"The setting {change}" for change in _changed(before.settings, settings))


def _is_same_rule(first: RuleInForce, second: RuleInForce) -> bool:
    """By its name, or by what it measures, whatever its bound."""
    measured = {rule.label.rpartition(": ")[0] for rule in (first, second)}
    return len(measured) == 1 or (first.name is not None and first.name == second.name)


def _keys(rule: RuleInForce) -> dict[str, Any]:
    return {"name": rule.name, "owner": rule.owner, "severity": "block" if rule.blocking else "warn"} | rule.options


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    for key in dict.fromkeys([*before, *after]):
        if before.get(key) != after.get(key):
            yield f"{key} went from {_written(before.get(key))} to {_written(after.get(key))}."


def _written(value: Any) -> str:
    return "not set" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
