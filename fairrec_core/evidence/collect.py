"""From observations to evidence: which metrics to take by which attributes, and their sums."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from fairrec_core.data import UNKNOWN, Catalogue, Segments, Slicing, Users
from fairrec_core.data.profiles import is_habit
from fairrec_core.data.segments import cross_label, pooled_label
from fairrec_core.errors import InputError
from fairrec_core.evidence.store import BUCKETS, Evidence, ItemSums, Key
from fairrec_core.evidence.sums import cell_sums, group_sums, share_sums
from fairrec_core.metrics import METRICS, ItemMetric, Metric, Observations, Rows, metric_named
from fairrec_core.metrics.creators import CreatorMetric
from fairrec_core.metrics.equal_activity import AtEqualActivity, EqualActivityNdcg
from fairrec_core.metrics.privacy import Fact
from fairrec_core.metrics.representation import Awrf, Ndkl
from fairrec_core.metrics.shares import Amounts, ShareMetric

SLOT_COUNTS = "randomized_slots"  # the statistic behind the sample-ratio check; its level is the position
LAST_SLOT = 50  # later positions count as this one, so that one huge request cannot make thousands of cells
MAX_CROSSED = 5_000  # item segments times user segments
SHARE = "share"  # this and the next four are the census
COLD_SHARE = "cold_share"
ITEMS = "items"
COLD_ITEMS = "cold_items"
USERS = "users"  # the users in a segment's user part
CREATORS = "creators"  # these three are counted only for the metrics that read them
WITHOUT_CREATOR = "items_without_creator"
ITEM_SHARE = "item_share"  # of the catalogue, in a segment's item part
STANDARD_TAILS = {"mdg_min": (10, 20), "mdg_max": (10,)}
DIAGNOSTICS = ("pair_tie_rate", "list_tie_rate")


class Measure(NamedTuple):
    metric: str
    by: Slicing = Slicing()


def can_slice(metric: Metric, by: Slicing) -> bool:
    if isinstance(metric, Fact):
        return by == Slicing()
    if metric.pools_items and by.user:
        return False
    return metric.by_item != ("never" if by.item else "must")


def standard_measures(slicings: Iterable[Slicing], cut_offs: Sequence[int], *, of_log: bool = False) -> list[Measure]:
    """Every registered metric of a model or, `of_log`, of a log: overall, and by each of `slicings` that suits it."""
    measures = []
    slicings = list(dict.fromkeys([Slicing(), *slicings]))
    for family in METRICS.targets:
        if not METRICS[family].reads_slots and of_log != ("impressions" in METRICS[family].needs):
            continue
        suffix = METRICS[family].suffix
        numbers = cut_offs if suffix == "@" else STANDARD_TAILS.get(family, (10,))
        for name in [family] if suffix is None else [f"{family}{suffix}{number}" for number in numbers]:
            metric = metric_named(name)
            measures += [Measure(name, by) for by in slicings if can_slice(metric, by) and _is_standard(metric, by)]
    return measures


def _is_standard(metric: Metric, by: Slicing) -> bool:
    """Leave to the rules the combinations that are many and seldom read."""
    if metric.name in DIAGNOSTICS or isinstance(metric, CreatorMetric):
        return by == Slicing()
    if isinstance(metric, AtEqualActivity):
        return isinstance(metric, EqualActivityNdcg) and len(by.user) == 1 and not is_habit(by.user[0])
    if isinstance(metric, Awrf | Ndkl):
        return len(by.attributes) == 1 and "categories" not in by.item
    if isinstance(metric, ItemMetric):
        return not by.user and (metric.of_cold_items or "categories" not in by.item)
    return "categories" not in by.item or metric.is_share


def collect(seen: Observations, measures: Sequence[Measure], model: str) -> Evidence:
    """The sums of every measure that the observations allow."""
    evidence = Evidence()
    computed: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Slicing]] = {}
    metrics = {}
    for name, by in measures:
        metric = metric_named(name)
        if metric.can_read(seen):
            metrics[metric.statistics] = metric
            computed.setdefault((metric.statistics, by.item), []).append(by)
    for (statistics, item_attributes), slicings in computed.items():
        metric = metrics[statistics]
        if isinstance(metric, ShareMetric):
            amounts = zip(statistics, metric.amounts(metric.cut(seen)), strict=True)
            for (statistic, given), by in product(amounts, dict.fromkeys(slicings)):
                _add_shares(evidence, Key(model, statistic, by.name), given, seen, by)
            continue
        all_rows = metric.rows(metric.cut(seen), seen.items.segments(*item_attributes))
        for (statistic, rows), by in product(zip(statistics, all_rows, strict=True), dict.fromkeys(slicings)):
            _add(evidence, Key(model, statistic, by.name), rows, seen, by, metric.bounds, pools=metric.pools_items)
    if seen.slots is not None:
        for by in dict.fromkeys(Slicing(by.item) for _, by in measures if by.item):
            index, segment = seen.items.segments(*by.item).explode(seen.slots.item)
            shown = seen.slots[index]
            rows = Rows(shown.user, np.ones(len(shown)), segment, np.clip(shown.position, 1, LAST_SLOT))
            _add(evidence, Key(model, SLOT_COUNTS, by.name), rows, seen, by, (0.0, 1.0))
    return evidence


def _add(
    evidence: Evidence,
    key: Key,
    rows: Rows,
    seen: Observations,
    by: Slicing,
    bounds: tuple[float, float] | None,
    *,
    pools: bool = False,
) -> None:
    item_groups, user_groups = _groups(seen.items, seen.users, by)
    item_labels = (pooled_label(by),) if pools else item_groups.labels
    cell = np.zeros(len(rows.user), np.int64) if rows.segment is None else rows.segment.astype(np.int64)
    if by.user:
        cell = cell * len(user_groups) + user_groups.explode(rows.user)[1]
    keys = [key._replace(segment=cross_label(*labels)) for labels in product(item_labels, user_groups.labels)]
    buckets = seen.users.ids.hashes % BUCKETS

    pooled = cell_sums(cell, rows.user, rows.value, rows.count, buckets, bounds)
    for index, sums in pooled.items():
        evidence.cells[keys[index]] = {None: sums}
    if rows.level is not None:
        span = int(rows.level.max(initial=0)) + 1
        if span <= 2:  # levels start at 1, so there is only one
            by_level = {index * span + 1: sums for index, sums in pooled.items()}
        else:
            by_level = cell_sums(cell * span + rows.level, rows.user, rows.value, rows.count, buckets, bounds)
        for index, sums in by_level.items():
            evidence.cells[keys[index // span]][index % span] = sums
    if rows.item is not None:
        names = seen.items.ids if rows.names is None else rows.names
        folds = (rows.folds or BUCKETS) if rows.resampled else 1
        size = len(names) * folds
        slot = cell * size + rows.item.astype(np.int64) * folds + (buckets % folds)[rows.user]
        valued = ~np.isnan(rows.value)
        found, (total, count) = group_sums(slot[valued], len(keys) * size, rows.value[valued], None)
        for index in pooled:
            part = slice(*np.searchsorted(found, [index * size, (index + 1) * size]))
            item, bucket = np.divmod(found[part] % size, folds)
            evidence.items[keys[index]] = ItemSums(names.decode(item), bucket, total[part], count[part])


def _add_shares(evidence: Evidence, key: Key, amounts: Amounts, seen: Observations, by: Slicing) -> None:
    """What `_add` gives for `amounts.rows`."""
    item_groups, user_groups = _groups(seen.items, seen.users, by)
    user_group = user_groups.explode(amounts.users)[1]
    for (i, u), sums in share_sums(amounts, item_groups, user_group, seen.users.ids.hashes % BUCKETS).items():
        evidence.cells[key._replace(segment=cross_label(item_groups.labels[i], user_groups.labels[u]))] = {None: sums}


def census(items: Catalogue, users: Users, cold: np.ndarray | None, measures: Sequence[Measure]) -> Evidence:
    """How much of the catalogue and of the users each segment holds. `cold` masks the evaluated cold items.

    Rules take their segments from here and not from tonight's data, so a group that vanishes is noticed.
    """
    evidence = Evidence()
    for by in dict.fromkeys(measure.by for measure in measures):
        item_groups, user_groups = _groups(items, users, by)
        # Taste exists only for those with a history.
        counted = _known(users.segments("taste")) if "taste" in by.user else np.ones(len(users), bool)
        user_sizes = user_groups.sizes(counted)
        user_shares = user_sizes / max(counted.sum(), 1)
        extras = _extra_counts(items, item_groups, [metric_named(name) for name, own in measures if own == by])
        populations = {(SHARE, ITEMS): ~items.outside}
        if cold is not None and cold.any():
            populations[COLD_SHARE, COLD_ITEMS] = cold
        for (share, count), among in populations.items():
            sizes = item_groups.sizes(among)
            for i, u in product(np.flatnonzero(sizes), np.flatnonzero(user_shares)):
                segment = cross_label(item_groups.labels[i], user_groups.labels[u])
                evidence.facts[Key(None, share, by.name, segment)] = float(sizes[i] / among.sum() * user_shares[u])
                evidence.facts[Key(None, count, by.name, segment)] = float(sizes[i])
                if by.user:
                    evidence.facts[Key(None, USERS, by.name, segment)] = float(user_sizes[u])
                for name, counts in extras.items():
                    evidence.facts[Key(None, name, by.name, segment)] = float(counts[i])
    return evidence


def _extra_counts(items: Catalogue, groups: Segments, metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """What only some of the `metrics` read of the census, for each item segment."""
    counts = {}
    if any(isinstance(metric, Awrf) for metric in metrics):
        counts[ITEM_SHARE] = groups.sizes(~items.outside) / max(np.count_nonzero(~items.outside), 1)
    if any(isinstance(metric, CreatorMetric) for metric in metrics) and items.creators is not None:
        made = np.flatnonzero(items.creators >= 0)
        index, segment = groups.explode(made)
        pairs = np.unique(items.creators[made[index]].astype(np.int64) * len(groups) + segment)
        counts[CREATORS] = np.bincount(pairs % len(groups), minlength=len(groups))
        counts[WITHOUT_CREATOR] = groups.sizes((items.creators < 0) & ~items.outside)
    return counts


def _groups(items: Catalogue, users: Users, by: Slicing) -> tuple[Segments, Segments]:
    item_groups = items.segments(*by.item)
    user_groups = users.segments(*by.user)
    if (crossed := len(item_groups) * len(user_groups)) > MAX_CROSSED:
        raise InputError(
            f"{by.name} has {crossed:,} segments, and the limit is {MAX_CROSSED:,}. "
            "Group the values into bands, or cross fewer attributes."
        )
    return item_groups, user_groups


def _known(segments: Segments) -> np.ndarray:
    return np.array([label != UNKNOWN for label in segments.labels], bool)[segments.codes]
