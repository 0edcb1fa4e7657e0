"""From one half's sums to the few groups that the other half tests."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.metrics import Metric
from fairrec_core.scan.groups import Group, SearchSpace
from fairrec_core.scan.search import SearchSums

LEAST_SCORE = 2.0  # standard errors
MAX_SINGLE = 20  # for each metric: so many groups of users, and as many of items
MAX_CROSSINGS = 6  # and so many of each kind of crossing
PARENTS_ALLOWANCE = 1.0  # standard errors. A comparison with the parents is noisier than one with the rest
STEP = 1e-6  # of a numerical derivative


class Suspect(NamedTuple):
    """One or two groups, by their codes in the search space."""

    metric: str
    users: tuple[int, ...] = ()
    items: tuple[int, ...] = ()

    def groups(self, space: SearchSpace) -> list[Group]:
        """Item groups first, as in a slicing."""
        return [space.items.named[code] for code in self.items] + [space.users.named[code] for code in self.users]


class Part(NamedTuple):
    """Values of groups. A group's `mass` is about its weight in the value of any group that holds it."""

    value: np.ndarray
    mass: np.ndarray

    def at(self, index: np.ndarray | int) -> "Part":
        return Part(self.value[index], self.mass[index])

    def without(self, other: "Part") -> "Part":
        mass = self.mass - other.mass
        mass = np.where(mass > 1e-4 * other.mass, mass, 0)
        return Part((self.value * self.mass - other.value * other.mass) / mass, mass)


class Family(NamedTuple):
    """The groups of one kind, such as users crossed with items."""

    users: np.ndarray  # a row of codes for each of its user attributes
    items: np.ndarray
    scores: np.ndarray  # by how many standard errors each is worse off, or NaN without enough evidence


@dataclass(frozen=True)
class Ranking:
    """One metric on one half of the users."""

    space: SearchSpace
    metric: Metric
    sums: SearchSums  # without the axis of the halves

    @classmethod
    def of(cls, space: SearchSpace, metric: Metric, sums: SearchSums, half: int) -> "Ranking":
        return cls(space, metric, SearchSums(*(part[half] for part in sums)))

    def value(self, totals: np.ndarray) -> np.ndarray:
        return self.metric.finish(list(totals[::2] / totals[1::2]))

    def variances(self) -> np.ndarray:
        """Of each column's value, by the delta method over users."""
        totals = self.sums.totals
        steps = STEP * np.maximum(np.abs(totals), 1)
        moved = [self.value(totals + steps * unit[:, None]) for unit in np.eye(len(totals))]
        slopes = (np.array(moved) - self.value(totals)) / steps
        return np.einsum("ac,abc,bc->c", slopes, self.sums.products, slopes).clip(0)

    def unit_variance(self) -> float:
        """What an item group's variance times its events typically is."""
        own = (self.variances() * self.sums.events)[1 : 1 + len(self.space.items)]
        return float(np.median(own[own > 0])) if (own > 0).any() else np.nan

    def families(self) -> Iterator[Family]:
        if self.metric.by_item != "must":
            yield from self._of_users()
        if self.metric.by_item != "never" and len(self.space.items):
            yield from self._of_items()

    def _of_users(self) -> Iterator[Family]:
        sums = self.sums
        count = sums.totals[1, 0]
        everyone = Part(self.value(sums.totals)[0], count)
        unit = self.variances()[0] * count
        least = MIN_USERS * count / sums.users[0]
        groups = Part(self.value(sums.by_user), sums.by_user[1])
        scores = self._worse(groups, everyone.without(groups), unit)
        yield _family(scores, groups.mass >= least, users=[np.arange(len(scores))])
        first, second = self.space.users.pairs
        totals = sums.user_pairs[:, first, second]
        both = Part(self.value(totals), totals[1])
        scores = self._beyond_parents(both, groups.at(first), groups.at(second), everyone, unit)
        yield _family(scores, both.mass >= least, users=[first, second])

    def _of_items(self) -> Iterator[Family]:
        sums = self.sums
        columns = Part(self.value(sums.totals), sums.events)
        singles = np.arange(1, 1 + len(self.space.items))
        pairs = np.arange(1 + len(singles), len(sums.users))
        groups = columns.at(singles)
        everything = columns.at(0)
        if np.isnan(everything.value):  # a metric that compares groups has no overall value
            everything = Part(np.nansum(groups.value * groups.mass) / groups.mass.sum(), everything.mass)
        # A small group without a single hit has no variance of its own.
        units = np.fmax(self.variances() * sums.events, self.unit_variance())
        enough = np.minimum(sums.users, sums.events) >= MIN_USERS
        scores = self._worse(groups, everything.without(groups), units[singles])
        yield _family(scores, enough[singles], items=[singles - 1])

        first, second = self.space.item_pairs
        scores = self._beyond_parents(columns.at(pairs), groups.at(first), groups.at(second), everything, units[pairs])
        yield _family(scores, enough[pairs], items=[first, second])

        user, item = np.indices(sums.mixed.shape[1:]).reshape(2, -1)
        totals = sums.mixed[:, user, item]
        share = totals[1] / sums.totals[1, item + 1]
        both = Part(self.value(totals), share * groups.mass[item])
        user_share = sums.by_user[1, user] / sums.totals[1, 0]
        user_value = self.value(sums.by_user)[user]
        of_users = Part(user_value, np.where(np.isnan(user_share), share, user_share) * everything.mass)
        scores = self._beyond_parents(both, groups.at(item), of_users, everything, units[item + 1])
        yield _family(scores, np.minimum(share * sums.users[item + 1], both.mass) >= MIN_USERS, [user], [item])

    def _worse(self, group: Part, other: Part, unit: np.ndarray | float) -> np.ndarray:
        gap = other.value - group.value if self.metric.better == "higher" else group.value - other.value
        return np.where(other.mass > 0, gap / np.sqrt(unit * (1 / group.mass + 1 / other.mass)), -np.inf)

    def _beyond_parents(self, both: Part, first: Part, second: Part, whole: Part, unit: np.ndarray) -> np.ndarray:
        """The least score of the comparisons that a crossing must pass."""
        first_only = first.without(both)
        second_only = second.without(both)
        neither = whole.without(first).without(second_only)
        others = [first_only, second_only]
        mass = 1 / (1 / first_only.mass + 1 / second_only.mass + 1 / neither.mass)
        others.append(Part(first_only.value + second_only.value - neither.value, mass))
        if not self.metric.signed:
            others.append(Part(first_only.value * second_only.value / neither.value, mass))
        unexplained = np.fmin.reduce([self._worse(both, other, unit) for other in others])
        return np.fmin(self._worse(both, whole.without(both), unit), unexplained + PARENTS_ALLOWANCE)


def _family(
    scores: np.ndarray, enough: np.ndarray, users: Sequence[np.ndarray] = (), items: Sequence[np.ndarray] = ()
) -> Family:
    of_users, of_items = (np.array(side, int).reshape(len(side), len(scores)) for side in (users, items))
    return Family(of_users, of_items, np.where(enough & np.isfinite(scores), scores, np.nan))


def shortlist(rankings: Sequence[Ranking]) -> list[Suspect]:
    """The most suspect first. Each metric and kind of group has places of its own."""
    scored: dict[Suspect, float] = {}
    with np.errstate(all="ignore"):
        for ranking in rankings:
            for family in ranking.families():
                scored |= _best(ranking, family)
    return sorted(scored, key=lambda suspect: -scored[suspect])


def _best(ranking: Ranking, family: Family) -> dict[Suspect, float]:
    """Each slicing gets a first place before any gets a second, so that one attribute cannot hide the others."""
    places = MAX_SINGLE if len(family.users) + len(family.items) == 1 else MAX_CROSSINGS
    scores = family.scores.round(3)
    entries = []
    turns: Counter[tuple[str, ...]] = Counter()
    for index in np.argsort(-scores, kind="stable")[: min(np.count_nonzero(scores >= LEAST_SCORE), 50 * places)]:
        codes = (tuple(side[:, index].tolist()) for side in (family.users, family.items))
        suspect = Suspect(ranking.metric.name, *codes)
        slicing = tuple(sorted(group.attribute for group in suspect.groups(ranking.space)))
        turns[slicing] += 1
        entries.append((turns[slicing], suspect, float(scores[index])))
    return {suspect: score for _, suspect, score in sorted(entries, key=lambda entry: entry[0])[:places]}
