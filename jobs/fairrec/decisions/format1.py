"""Reads a decision of format 1, which holds the sums of each user bucket and names small segments."""

import csv
import io
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from upath import UPath

from fairrec.decisions.figures import OF_CHECK, Figures, RuleChecks, outcomes, stored_verdict
from fairrec.decisions.folders import METRICS, SUMS
from fairrec.files import from_parquet_bytes
from fairrec.report.spreadsheet import as_typed
from fairrec.report.wording import withholding_notes
from fairrec.sealing import read_intact
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE, Evidence, MetricRow
from fairrec_core.evidence.arrow import from_table
from fairrec_core.evidence.new_items import NewItems
from fairrec_core.evidence.withholding import Place, is_small, publish
from fairrec_core.gate import Check, Gate, Outcome, Rule
from fairrec_core.gate.checks import LOWER_BOUNDS
from fairrec_core.gate.decide import warnings_on
from fairrec_core.gate.withholding import publish_verdict

ESTIMATOR = 1
SIDES = ("segment", "other_segment")
# The sentences of format 1 that name a segment, however small. Later ones word these differently for users.
TOO_THIN = re.compile(
    r"has (?:only \d users|no evidence) for (?P<by>[^=]*user\.[^=]*) = (?P<labels>.*?)"
    r"(?: at engagement level \d+)?, and at least",
    re.DOTALL,
)
ONLY_SEGMENT = re.compile(
    r"(?P<lead>segments of [^;]*user\.[^;]*; the rule covers) only (?P<labels>.*?)\."
    r"(?= Too small to be covered| The pairs are observational|\Z)",
    re.DOTALL,
)
NOT_COVERED = re.compile(
    r" Too small to be covered: (?P<labels>.*?)(?: and \d+ more)?\.(?= The pairs are observational|\Z)", re.DOTALL
)


def without_labels(text: str, attribute: str | None = None, large: Collection[str | None] = ()) -> str:
    """A reason or a note of format 1, with no label of a user segment but the `large` ones.

    >>> without_labels("recall@5 has only 1 users for user.email = a@b.c, and at least 10 users are needed.")
    'recall@5 has too few users in a segment of user.email, and at least 10 users are needed.'
    """

    def replaced(pattern: re.Pattern[str], wording: str) -> str:
        def one(found: re.Match[str]) -> str:
            labels = found["labels"].split(", ")
            return found[0] if all(label in large for label in labels) else found.expand(wording)

        return pattern.sub(one, text)

    context = attribute or text
    if "item." in context and "user." not in context:
        return text
    text = replaced(TOO_THIN, r"has too few users in a segment of \g<by>, and at least")
    text = replaced(ONLY_SEGMENT, r"\g<lead> one alone.")
    return replaced(NOT_COVERED, " Some segments have too few users to be covered.")


def upgraded(folder: UPath, manifest: Mapping[str, Any], gate: Gate) -> tuple[dict[str, Any], Figures]:
    """The manifest and the figures as format 2 has them. Of each rule's checks, only the decisive one was stored."""
    rows = metrics(folder, manifest)
    published = publish(rows)
    rules = list(zip(gate.rules, manifest["rules"], strict=True))
    changes = {
        "estimator": ESTIMATOR,
        "rules": [_without_small_segments(rule, row, rows) for rule, row in rules],
        "warnings": [],
        "notes": [*map(without_labels, manifest["notes"]), *withholding_notes(published)],
        "quality": list(map(without_observed_value, manifest["quality"])),
    }
    with suppress(InputError):  # the package of a rule's metric is gone
        changes["warnings"] = list(warnings_on(gate))
    manifest = {**manifest, **changes}
    exact = stored_verdict(manifest, gate, [_decisive_check(rule, row, rows) for rule, row in rules])
    verdict = publish_verdict(exact, gate, published)
    withheld = {old.rule for old, new in zip(exact.results, verdict.results, strict=True) if old != new}
    blank = dict.fromkeys(("value", "low", "high"))
    trend = [row | blank if row["rule"] in withheld else row for row in manifest["trend"]]
    new_items = NewItems()
    with suppress(InputError):  # a damaged decision loses its sums
        new_items = NewItems.of(sums(folder, manifest))
    figures = Figures(rules=list(map(RuleChecks.of, verdict.results)), metrics=published.rows, new_items=new_items)
    return {**manifest, **outcomes(verdict), "trend": trend}, figures


def sums(folder: UPath, manifest: Mapping[str, Any]) -> Evidence:
    return from_table(from_parquet_bytes(read_intact(folder, SUMS, manifest)))


def metrics(folder: UPath, manifest: Mapping[str, Any]) -> list[MetricRow]:
    """A small segment's row has its label and its counts, but no value."""
    content = read_intact(folder, METRICS, manifest)
    lines = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    cells = [{column: as_typed(cell) or None for column, cell in line.items()} for line in lines]
    return TypeAdapter(list[MetricRow]).validate_python(cells)


def _without_small_segments(rule: Rule, row: Mapping[str, Any], rows: Collection[MetricRow]) -> dict[str, Any]:
    if not rule.slicing.user:
        return dict(row)
    large = {one.segment for one in rows if one.attribute == row["attribute"] and not is_small(one)}
    not_covered = [segment for segment in row["not_covered"] if segment in large]
    reason = without_labels(row["reason"], row["attribute"], large.union(rule.segments))
    return {**row, "reason": reason, "not_covered": not_covered}


def without_observed_value(row: dict[str, Any]) -> dict[str, Any]:
    """These checks could report a value of the data itself, such as an id."""
    if row["check"] == "range" or row["check"].startswith("expect_"):
        return {**row, "observed": "withheld, as it may be a user's data"}
    return row


def _decisive_check(rule: Rule, row: Mapping[str, Any], rows: Collection[MetricRow]) -> RuleChecks:
    if row["bound"] is None:
        return RuleChecks(checks=(), decisive=None)
    kind = min(rule.bounds, key=lambda kind: rule.bounds[kind] != row["bound"])
    figures = {name: row[name] for name in OF_CHECK}
    if kind == "min_ratio":  # how coarsely a ratio is rounded depends on the values behind it
        values = {Place.of(one): one.value for one in rows}
        places = (Place(CANDIDATE, row["metric"], row["attribute"], row[side], row["level"]) for side in SIDES)
        figures["compared"] = tuple(map(values.get, places))
    check = Check(Outcome(row["outcome"]), kind, "at least" if kind in LOWER_BOUNDS else "at most", **figures)
    return RuleChecks(checks=(check,), decisive=0)
