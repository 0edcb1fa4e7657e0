"""The record of a period, as plain data. Its fields are the keys of `history.json`."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

from fairrec.report.record import RuleRow

Judged = Literal["candidate", "served", "champion", "experiment"]


@dataclass(frozen=True)
class RuleInForce:
    label: str
    blocking: bool
    name: str | None
    owner: str | None
    options: dict[str, Any]  # those that the label leaves out, where they are not at their defaults


@dataclass(frozen=True)
class RuleSet:
    """The rules of the nights or of the monitor, from one run until they changed."""

    of: Literal["gate", "monitor"]
    day: date  # these three are of the first run under them, which may lie before the period
    run_id: str
    planned_at: datetime
    rules: list[RuleInForce]
    settings: dict[str, Any]
    changes: list[str]  # none for the set that the period began with


@dataclass(frozen=True)
class Judgement:
    """A run and its decision. One that is unfinished or damaged has no more than its plan says."""

    judged: Judged
    day: date
    run_id: str
    planned_at: datetime
    champion_id: str | None  # when it was planned
    versions: dict[str, int]  # of the input tables
    state: str | None = None  # what became of a candidate, as `fairrec history` lists it
    verdict: str | None = None
    model_id: str | None = None
    rules: list[RuleRow] = field(default_factory=list)
    lineage: dict[str, str] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)  # the verdict's warnings and the model's disclosures
    failed_checks: list[str] = field(default_factory=list)  # of the data
    checksum: str | None = None  # as in its decision.json
    damage: str | None = None  # why its folder does not verify

    @property
    def reasons(self) -> list[str]:
        return [row["reason"] for row in self.rules if row["blocking"] and row["outcome"] != "pass"]


@dataclass(frozen=True)
class Change:
    """An entry of the ledger."""

    entry: int
    at: datetime
    day: date
    action: str
    model_id: str | None
    previous_id: str | None
    run_id: str | None
    verdict: str | None
    who: str
    reason: str | None


@dataclass(frozen=True)
class Period:
    """All lists are oldest first."""

    name: str
    first: date
    last: date
    written_at: datetime
    written_by: str
    began_with: Change | None  # the last entry before the period
    changes: list[Change]
    rule_sets: list[RuleSet]
    nights: list[Judgement]
    live: list[Judgement]  # the monitor's

    @property
    def damaged(self) -> list[Judgement]:
        return [one for one in (*self.nights, *self.live) if one.damage]
