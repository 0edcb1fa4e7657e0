"""A whole scan: each half of the users searches, and the other half tests what it found."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from scipy.special import ndtri

from fairrec_core.data import Slicing
from fairrec_core.data.bands import column_of
from fairrec_core.evidence import Evidence
from fairrec_core.evidence.estimate import POWER_Z, WORST_CASE_FACTOR, Spread, pull_growth
from fairrec_core.evidence.readings import defined
from fairrec_core.metrics import Metric, Observations
from fairrec_core.scan.choice import metrics_to_scan
from fairrec_core.scan.confirm import GROUP, REST, confirmed, readings, suspect_sums
from fairrec_core.scan.findings import Finding, Scan, Searched
from fairrec_core.scan.groups import SearchSpace
from fairrec_core.scan.search import empty_sums, search_sums
from fairrec_core.scan.shortlist import Ranking, Suspect, shortlist

CONFIDENCE = 0.95
DETECTABLE_SHARE = 0.1  # of the evidence, held by the group whose detectable gap is given
FIRST_WEIGHT = 0.45  # about the share of the error rate that the first suspect gets
Interval = tuple[float, float]


def scan(seen: Observations, metrics: Iterable[str] | None = None, *, by: Sequence[Slicing] = ()) -> Scan:
    """Search every attribute of the users and the items, and the crossings of two.

    Args:
        seen: One model's output, beside what its users did.
        metrics: Whole names, such as `recall@10`. None takes the usual ones that `seen` allows.
        by: Only their attributes are searched, if there are any.

    Raises:
        InputError: If a metric cannot be scanned, or `seen` lacks what it needs.
    """
    chosen = metrics_to_scan(metrics, seen)
    space = SearchSpace.of(seen.users, seen.items, by)
    sums = search_sums(space, chosen, seen)
    return scan_sums(space, chosen, sums, lambda suspects: suspect_sums(space, suspects, seen))


def scan_sums(
    space: SearchSpace,
    metrics: Sequence[Metric],
    sums: np.ndarray,
    measure: Callable[[Sequence[Suspect]], Evidence],
) -> Scan:
    """The same from sums alone, which may come from many machines.

    Args:
        space: The groups.
        metrics: Those that were summed.
        sums: The `search_sums` of all users.
        measure: Gives the `suspect_sums` of all users.
    """
    vector, by_metric = empty_sums(space, metrics)
    vector += sums
    rankings = [[Ranking.of(space, *own, half) for own in zip(metrics, by_metric, strict=True)] for half in (0, 1)]
    lists = [shortlist(own) for own in rankings]
    suspects = list(dict.fromkeys(chain(*lists)))
    evidence = measure(suspects) if suspects else Evidence()
    error_rate = (1 - CONFIDENCE) / 2
    halves = [confirmed(evidence, own, 1 - half, error_rate) for half, own in enumerate(lists)]
    intervals = {suspect: [own[suspect] for own in halves if suspect in own] for suspect in suspects}
    findings = _distinct(_finding(space, evidence, suspect, own) for suspect, own in intervals.items() if own)
    with np.errstate(all="ignore"):
        searched = [_searched(both, error_rate) for both in zip(*rankings, strict=True)]
        scales = {both[0].metric.name: _scale(both) for both in zip(*rankings, strict=True)}
    worst_first = sorted(findings, key=lambda found: -abs(_gap(found)) / scales[found.metric])
    return Scan(worst_first, searched, space.attributes, CONFIDENCE, space.notes)


def _finding(space: SearchSpace, evidence: Evidence, suspect: Suspect, intervals: Sequence[Interval]) -> Finding:
    """Its values are those of all users, as an audit gives them, so the interval is widened to hold their gap."""
    found = readings(evidence, suspect)
    value = found[GROUP].estimate.value
    rest = found[REST].estimate.value
    lows, highs = zip(*intervals, strict=True)
    groups = sorted(suspect.groups(space), key=lambda group: group.attribute)
    return Finding(
        suspect.metric,
        {group.attribute: group.label for group in groups},
        value,
        rest,
        defined(min(max(lows), value - rest)),
        defined(max(min(highs), value - rest)),
        found[GROUP].users,
        {group.attribute: group.range for group in groups if group.range},
    )


def _gap(finding: Finding) -> float:
    assert finding.value is not None and finding.rest is not None
    return finding.value - finding.rest


def _distinct(findings: Iterable[Finding]) -> Iterator[Finding]:
    """The first of those that name one group in two ways, and those on the first cut of each attribute.

    Two cuts can differ by a few users, whose value would then follow by subtraction.
    """
    cuts: dict[str, str] = {}
    figures = set()
    for finding in findings:
        own = (finding.metric, finding.users, round(finding.value or 0, 12), round(finding.rest or 0, 12))
        if own not in figures and all(cuts.get(column_of(name), name) == name for name in finding.where):
            figures.add(own)
            cuts |= {column_of(name): name for name in finding.where}
            yield finding


def _scale(halves: Sequence[Ranking]) -> float:
    """The metric's overall value, which makes the gaps of two metrics comparable."""
    overall = abs(halves[0].value(halves[0].sums.totals + halves[1].sums.totals)[0])
    return float(overall) if overall > 0 and not halves[0].metric.signed else 1.0


def _searched(halves: Sequence[Ranking], error_rate: float) -> Searched:
    metric = halves[0].metric
    scores = zip(*([family.scores for family in half.families()] for half in halves), strict=True)
    groups = sum(int(np.isfinite(both).any(axis=0).sum()) for both in scores)
    users = int(sum(half.sums.users.max() for half in halves))
    own = [h.unit_variance() / h.sums.events[0] if metric.by_item == "must" else h.variances()[0] for h in halves]
    error = float(np.sqrt(np.mean(own) / (DETECTABLE_SHARE * (1 - DETECTABLE_SHARE))))
    level = 1 - FIRST_WEIGHT * error_rate
    span = np.nan_to_num(metric.value_range[1] - metric.value_range[0], posinf=0)
    pull = WORST_CASE_FACTOR * pull_growth(level) * span / (DETECTABLE_SHARE * users / 2 + 1)
    detectable = Spread(0, error, pull).reach(ndtri(level)) + POWER_Z * error
    return Searched(metric.name, groups, users, defined(detectable) if groups else None)
