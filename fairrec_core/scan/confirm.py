"""Tests the groups that one half of the users points to on the other half, with the intervals of the gate."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np
from scipy import sparse

from fairrec_core.data import Segments
from fairrec_core.evidence import BUCKETS, CANDIDATE, Estimate, Evidence, Reading, read
from fairrec_core.evidence.store import Cell, Key
from fairrec_core.evidence.sums import cell_sums, share_sums
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.metrics import Metric, Observations, Rows, metric_named
from fairrec_core.metrics.shares import ShareMetric
from fairrec_core.scan.groups import Groups, SearchSpace
from fairrec_core.scan.halves import HALF
from fairrec_core.scan.shortlist import Suspect

GROUP = "group"
REST = "rest"
FIRST_ONLY = "first"  # this and the next two are the other cells of a crossing
SECOND_ONLY = "second"
NEITHER = "neither"
DECAY = 1.5  # the n-th suspect has the weight 1 / n**DECAY
Summed = tuple[Suspect, str, int | None, dict[int, Cell]]  # of a statistic and a level, by cell: items' digits first


def suspect_sums(space: SearchSpace, suspects: Iterable[Suspect], seen: Observations) -> Evidence:
    """Sums per bucket for each suspect and for all that it is compared with. They add up over whole buckets."""
    evidence = Evidence()
    ordered = sorted(set(suspects), key=lambda one: (one.metric, one.items, one.users))
    for name, own in groupby(ordered, lambda one: one.metric):
        metric = metric_named(name)
        summing = _share_cells if isinstance(metric, ShareMetric) else _row_cells
        for suspect, statistic, level, cells in summing(space, own, metric, metric.cut(seen)):
            for part, sums in _parts(suspect, cells).items():
                evidence.cells.setdefault(Key(CANDIDATE, statistic, _key(suspect), part), {})[level] = sums
    return evidence


def _row_cells(space: SearchSpace, suspects: Iterable[Suspect], metric: Metric, seen: Observations) -> Iterator[Summed]:
    buckets = seen.users.ids.hashes % BUCKETS
    for items, own in groupby(suspects, lambda one: one.items):
        all_rows = metric.rows(seen, _item_segments(space, items))
        for suspect, (statistic, rows) in product(own, zip(metric.statistics, all_rows, strict=True)):
            cell = _cell_of(space.users, suspect.users)[rows.user].astype(np.int64)
            if rows.segment is not None:
                cell += rows.segment << len(suspect.users)
            for level, cells in _by_level(cell, rows, buckets, metric.bounds):
                yield suspect, statistic, level, cells


def _share_cells(
    space: SearchSpace, suspects: Iterable[Suspect], metric: Metric, seen: Observations
) -> Iterator[Summed]:
    """The same without a row for each user and cell."""
    assert isinstance(metric, ShareMetric)
    buckets = seen.users.ids.hashes % BUCKETS
    for suspect, (statistic, amounts) in product(suspects, zip(metric.statistics, metric.amounts(seen), strict=True)):
        user_cell = _cell_of(space.users, suspect.users)[amounts.users]
        by_side = share_sums(amounts, _item_segments(space, suspect.items), user_cell, buckets)
        cells = {(item << len(suspect.users)) + user: sums for (item, user), sums in by_side.items()}
        yield suspect, statistic, None, cells


def _cell_of(groups: Groups, codes: tuple[int, ...]) -> np.ndarray:
    """For each user or item, whether it is in each of these groups, as binary digits."""
    cell = np.zeros(groups.members.shape[0], np.int8)
    for code in codes:
        cell = 2 * cell + groups.mask(code)
    return cell


def _key(suspect: Suspect) -> str:
    return repr(tuple(suspect))


def _item_segments(space: SearchSpace, groups: tuple[int, ...]) -> Segments:
    """A cell for each combination. Two groups also get the rest, which their sums do not give."""
    if not groups:
        return Segments.everything(space.items.members.shape[0])
    cell = _cell_of(space.items, groups)
    masks = [cell == number for number in range(2 ** len(groups))]
    if len(groups) == 2:
        masks.append(~masks[-1])
    return Segments(tuple(map(str, range(len(masks)))), sparse.csr_array(np.stack(masks, axis=1)))


def _by_level(
    cell: np.ndarray, rows: Rows, buckets: np.ndarray, bounds: tuple[float, float] | None
) -> Iterator[tuple[int | None, dict[int, Cell]]]:
    yield None, cell_sums(cell, rows.user, rows.value, rows.count, buckets, bounds)
    for level in () if rows.level is None else np.unique(rows.level).tolist():
        own = np.flatnonzero(rows.level == level)
        count = None if rows.count is None else rows.count[own]
        yield level, cell_sums(cell[own], rows.user[own], rows.value[own], count, buckets, bounds)


def _parts(suspect: Suspect, cells: Mapping[int, Cell]) -> dict[str, Cell]:
    numbers = {GROUP: [1], REST: [0]}
    if len(suspect.users) + len(suspect.items) == 2:
        rest = ([0, 1, 2], [2], [4])[len(suspect.items)]
        numbers = {GROUP: [3], FIRST_ONLY: [2], SECOND_ONLY: [1], NEITHER: [0], REST: rest}
    found = {part: [cells[number] for number in own if number in cells] for part, own in numbers.items()}
    return {part: _of_distinct_users(own) for part, own in found.items() if own}


def _of_distinct_users(cells: Sequence[Cell]) -> Cell:
    table = np.array(cells).swapaxes(0, 1)  # fields × cells × buckets
    stacked = Cell(*table)
    summed = Cell(*table.sum(axis=1))
    return summed._replace(lowest=stacked.lowest.min(axis=0), highest=stacked.highest.max(axis=0))


def readings(evidence: Evidence, suspect: Suspect, half: int | None = None) -> dict[str, Reading]:
    """Of each part, on one half of the users or on all."""
    kept = np.ones(BUCKETS, bool) if half is None else half == HALF
    own = Evidence()
    attribute = _key(suspect)
    for key, levels in evidence.cells.items():
        if key.attribute == attribute:
            own.cells[key] = {level: Cell(*(sums[kept] for sums in cell)) for level, cell in levels.items()}
    metric = metric_named(suspect.metric)
    parts = [GROUP, REST, *([FIRST_ONLY, SECOND_ONLY, NEITHER] if len(suspect.users + suspect.items) == 2 else [])]
    return {part: read(own, CANDIDATE, metric, attribute, part) for part in parts}


@dataclass(frozen=True)
class _Claim:
    metric: Metric
    gap: Estimate  # the group's value less the rest's
    beyond_parents: Sequence[Estimate]  # of a crossing, its value less each that its two groups could explain

    @classmethod
    def of(cls, suspect: Suspect, found: Mapping[str, Reading]) -> "_Claim | None":
        if any(one.users < MIN_USERS or not np.isfinite(one.estimate.value) for one in found.values()):
            return None
        metric = metric_named(suspect.metric)
        explained = []
        if NEITHER in found:
            first, second, neither = (found[part].estimate for part in (FIRST_ONLY, SECOND_ONLY, NEITHER))
            explained = [first, second, first - (neither - second)]
            if not metric.signed:
                explained.append(first / (neither / second))
        own = found[GROUP].estimate
        return cls(metric, own - found[REST].estimate, [own - other for other in explained])

    def is_worse(self, gap: Estimate, error_rate: float) -> bool:
        low, high = gap.interval(1 - error_rate)
        return high < 0 if self.metric.better == "higher" else low > 0


def confirmed(
    evidence: Evidence, suspects: Sequence[Suspect], half: int, error_rate: float
) -> dict[Suspect, tuple[float, float]]:
    """The suspects that `half` shows to be worse off, each with its interval at the level that confirmed it."""
    with np.errstate(all="ignore"):
        claims = {suspect: _Claim.of(suspect, readings(evidence, suspect, half)) for suspect in suspects}
    worse = {suspect: claim for suspect, claim in claims.items() if claim}
    levels = _holm(suspects, error_rate, lambda one, level: one in worse and worse[one].is_worse(worse[one].gap, level))

    def is_unexplained(suspect: Suspect, level: float) -> bool:
        return all(worse[suspect].is_worse(gap, level) for gap in worse[suspect].beyond_parents)

    crossings = [suspect for suspect in suspects if suspect in levels and worse[suspect].beyond_parents]
    explained = set(crossings).difference(_holm(crossings, error_rate, is_unexplained))
    return {one: worse[one].gap.interval(1 - level) for one, level in levels.items() if one not in explained}


def _holm(
    suspects: Sequence[Suspect], error_rate: float, holds: Callable[[Suspect, float], bool]
) -> dict[Suspect, float]:
    """The level at which each was confirmed by Holm's weighted procedure. The other half has set their order."""
    weights = {suspect: place**-DECAY for place, suspect in enumerate(suspects, 1)}
    levels: dict[Suspect, float] = {}
    while True:
        waiting = [suspect for suspect in suspects if suspect not in levels]
        total = sum(weights[suspect] for suspect in waiting)
        shares = {suspect: error_rate * weights[suspect] / total for suspect in waiting}
        if not (passed := {suspect: share for suspect, share in shares.items() if holds(suspect, share)}):
            return levels
        levels |= passed
