"""Keeps a stored scan from giving away what the metrics beside it withhold."""

from dataclasses import replace

from fairrec_core.data import Slicing
from fairrec_core.data.bands import column_of
from fairrec_core.data.segments import CROSS
from fairrec_core.evidence.withholding import Published
from fairrec_core.scan.findings import Finding, Scan


def publish_scan(scan: Scan, metrics: Published) -> Scan:
    """A finding is never small, but its figures could be the last term of a subtraction. Then it loses them."""
    hidden = {(place.attribute, place.segment) for place in (*metrics.small, *metrics.complements)}
    findings = [
        _withheld(finding) if any(_completes(finding, *place) for place in hidden) else finding
        for finding in scan.findings
    ]
    return replace(scan, findings=findings)


def _completes(finding: Finding, attribute: str | None, segment: str | None) -> bool:
    """Whether it has the users of a hidden row, or cuts an attribute of that row in another way."""
    own = {name: label for name, label in finding.where.items() if name.startswith("user.")}
    theirs = {f"user.{name}" for name in Slicing.parse(attribute or ()).user}
    if any(column_of(name) == column_of(other) and name != other for name in own for other in theirs):
        return True
    return set(own) == theirs and all(f"{CROSS}{label}{CROSS}" in f"{CROSS}{segment}{CROSS}" for label in own.values())


def _withheld(finding: Finding) -> Finding:
    return replace(finding, value=None, rest=None, low=None, high=None, users=None)
