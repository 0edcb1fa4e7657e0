"""Keeps a stored scan from giving away what the metrics beside it withhold."""

from collections.abc import Collection
from dataclasses import replace

from fairrec_core.data.bands import column_of
from fairrec_core.evidence.withholding import Place, Published
from fairrec_core.labels import CROSS
from fairrec_core.scan.findings import Finding, Scan


def publish_scan(scan: Scan, metrics: Published) -> Scan:
    """A finding is never small, but its figures could be the last term of a subtraction. Then it loses them."""
    cuts = {name for place in (*metrics.small, *metrics.complements) for name in _of_users(place)}
    shown = {(row.metric, row.attribute) for row in metrics.rows}
    findings = []
    for finding in scan.findings:
        # A row of another metric can be small where this one's is not, as calibration's is for users without a history.
        hidden = [*metrics.complements, *(place for place in metrics.small if place.metric == finding.metric)]
        is_new = (finding.metric, finding.by.name) not in shown
        tells = _cuts_anew(finding, cuts) or any(_has_the_users_of(finding, place, is_new) for place in hidden)
        findings.append(replace(finding, value=None, rest=None, low=None, high=None, users=None) if tells else finding)
    return replace(scan, findings=findings)


def _of_users(place: Place) -> set[str]:
    return {name for name in (place.attribute or "").split(CROSS) if name.startswith("user.")}


def _cuts_anew(finding: Finding, cuts: Collection[str]) -> bool:
    return any(column_of(name) == column_of(other) and name != other for name in finding.where for other in cuts)


def _has_the_users_of(finding: Finding, place: Place, is_new: bool) -> bool:
    """A slicing that `is_new` to the metrics also tells as a margin, since they were not made safe against it."""
    own = {name: label for name, label in finding.where.items() if name.startswith("user.")}
    segment = f"{CROSS}{place.segment}{CROSS}"
    holds_it = set(own) == _of_users(place) or (is_new and bool(own) and set(own) < _of_users(place))
    return holds_it and all(f"{CROSS}{label}{CROSS}" in segment for label in own.values())
