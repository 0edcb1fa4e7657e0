"""The numbers that a search can move, and which of them act on a rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from fairrec_core.cold_start.candidate_floor import floor_lifts
from fairrec_core.data import Catalogue
from fairrec_core.data.segments import is_unknown
from fairrec_core.evaluation import EvalSpec
from fairrec_core.gate import Rule, RuleResult
from fairrec_core.labels import CROSS
from fairrec_core.metrics import ItemMetric, metric_named
from fairrec_core.policy import Batch

LARGE = 0.01  # of the catalogue


class Kind(Enum):
    OFFSET = auto()  # of one group of items
    NEW_ITEMS = auto()  # one lift for all of them
    FLOOR = auto()  # a lift for each new item that scores low
    POPULARITY = auto()  # a penalty in proportion to an item's popularity
    SPREAD = auto()  # a penalty on the items, or the creators, that many lists hold
    CALIBRATION = auto()  # the weight of the users' own mix of categories
    TIERS = auto()  # the same for their mix of popular and rare items


CALIBRATED_OVER = {Kind.CALIBRATION: "categories", Kind.TIERS: "popularity"}


@dataclass(frozen=True)
class Lever:
    kind: Kind
    by: tuple[str, ...] = ()  # of an offset, the items' attributes and the group's label
    label: str = ""
    two_way: bool = field(default=False, compare=False)
    direction: np.ndarray | None = field(default=None, compare=False, repr=False)  # what 1 adds to each item


def kinds_for(rule: Rule) -> tuple[Kind, ...]:
    """None of them closes a gap between groups of users by serving the better-served one worse."""
    metric = metric_named(rule.measured)
    by = rule.slicing
    compares_users = bool(by.user) and not {"min", "max", "max_drop"} & set(rule.bounds)
    if "categories" in metric.needs:
        return (Kind.CALIBRATION,)
    if rule.metric.startswith("popularity_"):
        return (Kind.TIERS,) if compares_users else (Kind.POPULARITY, Kind.TIERS) if by.user else (Kind.POPULARITY,)
    if compares_users and not by.item:
        return ()
    if "new_items" in metric.needs:
        return (Kind.NEW_ITEMS,)
    if isinstance(metric, ItemMetric):
        if not metric.of_cold_items:
            return (Kind.SPREAD,)
        return (Kind.FLOOR, Kind.NEW_ITEMS, *([Kind.OFFSET] if by.item else []))
    is_ranked = not {"lists", "pairs"}.isdisjoint(metric.needs)
    return (Kind.OFFSET,) if by.item and is_ranked and rule.metric != "intra_group_accuracy" else ()


def can_repair(rule: Rule) -> bool:
    """Whether a policy has a way to act on this rule.

    >>> can_repair(Rule(metric="recall@10", by="item.size", min_ratio=0.8))
    True
    >>> can_repair(Rule(metric="recall@10", by="user.gender", min_ratio=0.8))
    False
    """
    return bool(kinds_for(rule))


def levers_for(rule: Rule, result: RuleResult, items: Catalogue, batch: Batch, spec: EvalSpec) -> Iterator[Lever]:
    """`result` is that of the unrepaired model. A rule that its evidence allows no check of gets no lever."""
    listed = batch.items[:, : spec.k]
    times_listed = np.bincount(listed[listed >= 0], minlength=len(items))
    for kind in kinds_for(rule) if result.checks else ():
        if kind == Kind.OFFSET:
            yield from _offsets(rule.slicing.item, result, items, times_listed)
        elif kind in CALIBRATED_OVER:
            yield Lever(kind)
        elif kind == Kind.NEW_ITEMS:
            yield Lever(kind, two_way=True, direction=(~items.warm).astype(float))
        elif kind == Kind.FLOOR:
            lifts = floor_lifts(batch, np.zeros(len(items)), ~items.warm, 1.0, spec.mdg_k)
            yield Lever(kind, direction=_in_units(lifts, ~items.warm))
        elif kind == Kind.POPULARITY:
            yield Lever(kind, two_way=rule.min is not None, direction=-_in_units(items.popularity, times_listed))
        elif kind == Kind.SPREAD and (creators := _creators(rule, items)) is not None:
            slots = np.bincount(creators + 1, times_listed)[creators + 1] * (creators >= 0)
            yield Lever(kind, label="creators", direction=-_in_units(np.log1p(slots), times_listed))
        else:
            yield Lever(kind, direction=-_in_units(np.log1p(times_listed), times_listed))


def _creators(rule: Rule, items: Catalogue) -> np.ndarray | None:
    return items.creators if "creators" in metric_named(rule.measured).needs else None


def _offsets(by: tuple[str, ...], result: RuleResult, items: Catalogue, times_listed: np.ndarray) -> Iterator[Lever]:
    """One for each group that the rule judges. A rule on all groups at once, such as a divergence, judges the large."""
    groups = items.segments(*by)
    sizes = groups.sizes()
    named = {label for check in result.checks for label in (check.segment, check.other_segment) if label}
    judged = {CROSS.join(label.split(CROSS)[: len(by)]) for label in named}
    is_large = sizes >= LARGE * len(items)
    known = [code for code, label in enumerate(groups.labels) if not is_unknown(label)]
    moved = [code for code in known if groups.labels[code] in judged] or [code for code in known if is_large[code]]
    if groups.codes is not None and moved and not is_large[np.setdiff1d(known, moved).astype(int)].any():
        slots = times_listed @ groups.members  # only differences count, so the group that is listed most stays at 0
        moved.remove(max(moved, key=lambda code: (slots[code], sizes[code])))
    members = groups.members.tocsc()
    for code in moved:
        yield Lever(Kind.OFFSET, by, str(groups.labels[code]), True, members[:, [code]].toarray().ravel())


def _in_units(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Divided by their spread, so that one step of any lever moves the lists about as much."""
    spread = np.sqrt(np.cov(values, fweights=weights.astype(int), ddof=0)) if weights.any() else 0
    return values / (spread or 1)


def item_offsets(levers: Sequence[Lever], amounts: np.ndarray, items: int) -> np.ndarray:
    """What the `levers`, each at its one of `amounts`, add to the score of each of so many `items`."""
    offsets = np.zeros(items)
    for lever, amount in zip(levers, amounts, strict=True):
        if amount and lever.direction is not None:
            offsets += amount * lever.direction
    return offsets
