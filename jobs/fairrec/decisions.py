"""A verdict with all that it rests on, and the folder that keeps it for good."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import date
from functools import cached_property
from os import PathLike
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter
from pydantic_core import to_json
from upath import UPath

from fairrec_core.data import Slicing
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE, Evidence, Measure, MetricRow, metric_rows
from fairrec_core.evidence.arrow import from_table, to_table
from fairrec_core.gate import Gate, RuleResult, Verdict, decide
from fairrec_core.tuning.search import Trial

FORMAT = 1
MANIFEST, RULES, SUMS = "decision.json", "rules.json", "sums.parquet"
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
        if (folder / MANIFEST).exists():
            stored = self.read(folder)
            same = (stored.run_id, stored.gate, stored.models) == (self.run_id, self.gate, dict(self.models))
            if self.run_id and same and not _differences(stored._outcomes(), self._outcomes()):
                return
            raise InputError(f"{folder} holds another decision, and a decision is never rewritten. Use a new folder.")
        sums = pa.BufferOutputStream()
        pq.write_table(to_table(self.evidence), sums, compression="zstd")
        contents = {
            RULES: self.gate.model_dump_json(indent=1).encode(),
            SUMS: sums.getvalue().to_pybytes(),
            REPORT: render_html(self).encode(),
            SUMMARY: render_summary(self).encode(),
            METRICS: render_metrics(self.metrics).encode("utf-8-sig"),  # without the mark, Excel guesses the encoding
        }
        manifest = {"format": FORMAT, **self._outcomes(), **{name: getattr(self, name) for name in _DESCRIPTION}}
        manifest["measures"] = [[measure.metric, measure.by.name] for measure in self.measures]
        manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        manifest = json.loads(to_json(manifest, inf_nan_mode="null", fallback=lambda scalar: scalar.item()))
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (folder / name).write_bytes(content)
        # The manifest marks the folder as finished, so it comes last and appears whole or not at all.
        draft = folder / f"{MANIFEST}.part"
        draft.write_text(json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1))
        draft.rename(folder / MANIFEST)

    @classmethod
    def read(cls, folder: Folder) -> Self:
        """The decision in a finished folder. Its verdict is computed anew from the stored rules and sums."""
        folder = UPath(folder)
        manifest = _manifest(folder)
        described = {name: manifest[name] for name in _DESCRIPTION if name in manifest}
        described["day"] = manifest["day"] and date.fromisoformat(manifest["day"])
        described["trials"] = TypeAdapter(tuple[Trial, ...]).validate_python(manifest["trials"])
        described["trend"] = [row | {"day": date.fromisoformat(row["day"])} for row in manifest["trend"]]
        return cls(
            Gate.model_validate_json(_intact(folder, RULES, manifest)),
            from_table(pq.ParquetFile(pa.BufferReader(_intact(folder, SUMS, manifest))).read(use_threads=False)),
            [Measure(metric, Slicing.parse(by or ())) for metric, by in manifest["measures"]],
            **described,
        )

    @classmethod
    def verify(cls, folder: Folder) -> Self:
        """Like `read`, but it insists that every file is intact and that the sums give the stored verdict."""
        folder = UPath(folder)
        decision, manifest = cls.read(folder), _manifest(folder)
        for name in manifest["sha256"]:
            _intact(folder, name, manifest)
        if differences := _differences(manifest, decision._outcomes()):
            raise InputError(
                f"{folder}: the sums do not give the stored verdict: {'; '.join(differences)}. "
                "Do not rely on this decision; restore the folder from a backup."
            )
        return decision


_DESCRIPTION = [one.name for one in fields(Decision) if one.name not in ("gate", "evidence", "measures")]


def stored_outcome(folder: UPath) -> tuple[str | None, dict[str, str]]:
    """The verdict and the models' ids as they were written, for a look over many decisions."""
    manifest = _manifest(folder)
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


def _manifest(folder: UPath) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} holds no finished decision: {MANIFEST} is missing. Name the folder that has it.")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path} has format {manifest['format']}, and this fairrec reads up to {FORMAT}. Upgrade fairrec."
            )
        stated = manifest.pop("checksum")
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Restore the folder from a backup.") from None
    if stated != _checksum(manifest):
        raise InputError(f"{path} was changed after it was written. Restore the folder from a backup.")
    return manifest


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _intact(folder: UPath, name: str, manifest: Mapping[str, Any]) -> bytes:
    path = folder / name
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != manifest["sha256"][name]:
        raise InputError(f"{path} is missing, or was changed after it was written. Restore the folder from a backup.")
    return content
