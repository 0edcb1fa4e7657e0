"""A scan in plain sentences, for the terminal and the report."""

from decimal import Decimal

from fairrec_core.data.bands import column_of
from fairrec_core.gate.explain import capitalized, number
from fairrec_core.metrics import wording_of
from fairrec_core.scan.findings import Finding, Scan, Searched


def group_of(finding: Finding) -> str:
    """
    >>> where = {"item.price:q4": "Q1", "user.city": "Oslo"}
    >>> group_of(Finding("recall@10", where, 0.1, 0.2, -0.15, -0.05, 400, {"item.price:q4": (0.5, 3)}))
    'Items with price Q1 (0.5 to 3), for users with city Oslo'
    """
    sides: dict[str, list[str]] = {}
    for attribute, label in finding.where.items():
        side, _, name = column_of(attribute).partition(".")
        band = f" ({_range(finding.ranges[attribute])})" if attribute in finding.ranges else ""
        sides.setdefault(side, []).append(f"{name} {label}{band}")
    text = ", for ".join(f"{side}s with {' and '.join(sides[side])}" for side in sorted(sides))
    return capitalized(text)


def _range(ends: tuple[float, float]) -> str:
    """
    >>> _range((5e-05, 1280.0)), _range((720.0, 720.0))
    ('0.00005 to 1,280', '720')
    """
    return " to ".join(f"{Decimal(repr(end)).normalize():,f}" for end in dict.fromkeys(ends))


def figures_of(finding: Finding) -> str:
    """
    >>> figures_of(Finding("recall@10", {"user.city": "Oslo"}, 0.1, 0.2, -0.15, -0.05, 400))
    'recall@10 is 0.100, against 0.200 for all other users: 0.100 lower (likely 0.050 to 0.150), over 400 users.'
    """
    if finding.value is None or finding.rest is None:
        return f"Its {finding.metric} is worse. The figures are withheld, as a small group's would follow from them."
    rest = "all other users" if finding.by.user else "all other items"
    if finding.by.user and finding.by.item:
        rest = "other users on the same items"
    gap = finding.value - finding.rest
    least, most = (finding.high, finding.low) if gap < 0 else (finding.low, finding.high)
    likely = f"at least {number(abs(least or 0))}"
    if most is not None:
        likely = f"likely {number(abs(least or 0))} to {number(abs(most))}"
    return (
        f"{finding.metric} is {number(finding.value)}, against {number(finding.rest)} for {rest}: "
        f"{number(abs(gap))} {'lower' if gap < 0 else 'higher'} ({likely}), over {finding.users:,} users."
    )


def headline(scan: Scan) -> str:
    if not any(one.groups for one in scan.searched):
        return "No group had enough evidence to be compared."
    if not scan.findings:
        return "No group was shown to be worse off than the rest."
    if len(scan.findings) == 1:
        return "One group is worse off than the rest."
    return f"{len(scan.findings):,} findings of groups that are worse off than the rest, worst first."


def reach_of(searched: Searched) -> str:
    """What was searched for one metric, and what could have been found."""
    meaning = wording_of(searched.metric).meaning
    text = f"{searched.metric} is {meaning}. " if meaning else f"{searched.metric}: "
    text += f"{searched.groups:,} groups and crossings were compared, over {searched.users:,} users."
    if searched.detectable is not None:
        text += f" In a group of a tenth of all, a gap of about {number(searched.detectable)} would mostly be found."
    return text


def promise_of(scan: Scan) -> str:
    return (
        "Each group was picked on one half of the users and confirmed on the other. The chance that any is there by "
        f"luck is at most {1 - scan.confidence:.0%}. A crossing is listed only if it is worse than its two groups "
        "explain."
    )
