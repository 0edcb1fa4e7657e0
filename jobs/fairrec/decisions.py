"""A verdict with all that it rests on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import date
from functools import cached_property
from os import PathLike
from typing import Any, Self

from pydantic import TypeAdapter
from upath import UPath

from fairrec.files import from_parquet_bytes, parquet_bytes
from fairrec.sealing import MANIFEST, is_sealed, read_intact, read_manifest, seal
from fairrec_core.data import Slicing
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE, Evidence, Measure, MetricRow, metric_rows
from fairrec_core.evidence.arrow import from_table, to_table
from fairrec_core.gate import Gate, RuleResult, Verdict, decide
from fairrec_core.tuning.search import Trial

RULES, SUMS = "rules.json", "sums.parquet"
REPORT, SUMMARY, METRICS = "report.html", "summary.md", "metrics.csv"
FILES = (RULES, SUMS, REPORT, SUMMARY, METRICS, MANIFEST)
FIGURES = ("value", "low", "high", "bound")
Folder = UPath | PathLike[str] | str


@dataclass(frozen=True)
class Decision:
    """The verdict follows from `gate`, `evidence`, `refused` and `observational`. The rest describes it."""

    gate: Gate
    evidence: Evidence = field(repr=False)
    measures: Sequence[Measure] = field(repr=False)
    name: str = "audit"
    day: date | None = None
    run_id: str | None = None
    models: Mapping[str, str] = field(default_factory=dict)  # the model's id, by role
    refused: Mapping[str, str] = field(default_factory=dict)  # why a role must not be compared with
    observational: bool = False
    notes: Sequence[str] = ()  # what was not measured, and what was counted on the way
    disclosures: Sequence[str] = ()
    lineage: Mapping[str, str] = field(default_factory=dict)
    quality: Sequence[Mapping[str, Any]] = ()  # check, column, success, observed
    remedies: Sequence[str] = ()  # a label for each of a trial's strengths
    trials: Sequence[Trial] = ()
    trend: Sequence[Mapping[str, Any]] = ()  # of earlier nights: day, rule, outcome, value, low, high, bound

    @cached_property
    def verdict(self) -> Verdict:
        return decide(self.gate, self.evidence, refused=self.refused, observational=self.observational)

    @cached_property
    def metrics(self) -> list[MetricRow]:
        """The rows of every model."""
        return metric_rows(self.evidence, [*self.measures, *self.gate.measures], self.gate.confidence)

    @property
    def rule_rows(self) -> list[dict[str, Any]]:
        """Each rule's outcome, with the figures of the check that decided it."""
        return [_rule_row(result) for result in self.verdict.results]

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints: the verdict, each rule's outcome and the candidate's metrics."""
        rows = [asdict(row) for row in self.metrics]
        return self._outcomes() | {"metrics": [row for row in rows if row.pop("model") == CANDIDATE]}

    def _outcomes(self) -> dict[str, Any]:
        outcome = self.verdict.outcome
        return {"verdict": outcome and outcome.value, "rules": self.rule_rows}

    def write(self, folder: Folder) -> None:
        """Store it with its report. A finished folder is never rewritten: a retry of the same run leaves it alone."""
        from fairrec.report.page import render_html
        from fairrec.report.spreadsheet import render_metrics
        from fairrec.report.summary import render_summary

        folder = UPath(folder)
        if is_sealed(folder):
            stored = self.read(folder)
            same = (stored.run_id, stored.gate, stored.models) == (self.run_id, self.gate, dict(self.models))
            if self.run_id and same and not _differences(stored._outcomes(), self._outcomes()):
                return
            raise InputError(f"{folder} holds another decision, and a decision is never rewritten. Use a new folder.")
        contents = {
            RULES: self.gate.model_dump_json(indent=1).encode(),
            SUMS: parquet_bytes(to_table(self.evidence)),
            REPORT: render_html(self).encode(),
            SUMMARY: render_summary(self).encode(),
            METRICS: render_metrics(self.metrics).encode("utf-8-sig"),  # without the mark, Excel guesses the encoding
        }
        described = {name: getattr(self, name) for name in _DESCRIPTION}
        described["measures"] = [[measure.metric, measure.by.name] for measure in self.measures]
        seal(folder, contents, self._outcomes() | described)

    @classmethod
    def read(cls, folder: Folder) -> Self:
        """The decision in a finished folder. Its verdict is computed anew from the stored rules and sums."""
        folder = UPath(folder)
        manifest = read_manifest(folder)
        described = {name: manifest[name] for name in _DESCRIPTION if name in manifest}
        described["day"] = manifest["day"] and date.fromisoformat(manifest["day"])
        described["trials"] = TypeAdapter(tuple[Trial, ...]).validate_python(manifest["trials"])
        described["trend"] = [row | {"day": date.fromisoformat(row["day"])} for row in manifest["trend"]]
        return cls(
            Gate.model_validate_json(read_intact(folder, RULES, manifest)),
            from_table(from_parquet_bytes(read_intact(folder, SUMS, manifest))),
            [Measure(metric, Slicing.parse(by or ())) for metric, by in manifest["measures"]],
            **described,
        )

    @classmethod
    def verify(cls, folder: Folder) -> Self:
        """Like `read`, but it insists that every file is intact and that the sums give the stored verdict."""
        folder = UPath(folder)
        decision, manifest = cls.read(folder), read_manifest(folder)
        for name in manifest["sha256"]:
            read_intact(folder, name, manifest)
        if differences := _differences(manifest, decision._outcomes()):
            raise InputError(
                f"{folder}: the sums do not give the stored verdict: {'; '.join(differences)}. "
                "Do not rely on this decision; restore the folder from a backup."
            )
        return decision


_DESCRIPTION = [one.name for one in fields(Decision) if one.name not in ("gate", "evidence", "measures")]


def stored_outcome(folder: UPath) -> tuple[str | None, dict[str, str]]:
    """The verdict and the models' ids as they were written, for a look over many decisions."""
    manifest = read_manifest(folder)
    return manifest["verdict"], manifest["models"]


def _rule_row(result: RuleResult) -> dict[str, Any]:
    own = {name: getattr(result, name) for name in ("rule", "metric", "attribute", "blocking", "reason", "against")}
    of_check = ("segment", "other_segment", "level", *FIGURES, "more_users")
    decisive = {name: getattr(result.decisive, name, None) for name in of_check}
    return own | {"outcome": result.outcome.value} | decisive | {"not_covered": list(result.not_covered)}


def _differences(stored: Mapping[str, Any], computed: Mapping[str, Any]) -> list[str]:
    """Outcomes and figures must agree. The sentences need not, as a later release may word them better."""
    if len(stored["rules"]) != len(computed["rules"]):
        return [f"{len(stored['rules'])} rules are stored, and {len(computed['rules'])} were judged"]
    compared = [("the verdict", stored["verdict"], computed["verdict"])]
    for old, new in zip(stored["rules"], computed["rules"], strict=True):
        compared += [(f"the {name} of '{new['rule']}'", old[name], new[name]) for name in ("outcome", *FIGURES)]
    return [f"{what} is stored as {old} but comes out as {new}" for what, old, new in compared if not _agree(old, new)]


def _agree(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-9)
    return bool(old == new)
