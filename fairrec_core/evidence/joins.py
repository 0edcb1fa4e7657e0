"""How well the inputs of a verdict fit together, as counts that add up over any shards of users."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, SupportsFloat, TypedDict

import numpy as np

from fairrec_core.data import Slicing
from fairrec_core.evidence.collect import Measure
from fairrec_core.evidence.store import CANDIDATE, Evidence, Key
from fairrec_core.metrics import Lists, Metric, Observations, metric_named
from fairrec_core.metrics.exposure import Coverage


class Lack(StrEnum):
    """What is counted. The values are stored, as the names of facts."""

    NO_LIST = "no_list"  # of the users with a positive
    NO_LIST_AT_ALL = "no_list_at_all"  # neither from this model nor from the candidate
    NO_POSITIVE = "no_positive"  # of the users with a list
    NO_HISTORY = "no_history"
    UNLISTED = "unlisted"  # of the users with any click
    STRAY_SLOTS = "stray_slots"
    STRAY_TRUTH = "stray_truth"
    STRAY_HISTORY = "stray_history"
    OUTSIDE_SLOTS = "outside_slots"  # the item is real, but not in the catalogue
    UNSEEN_SLOTS = "unseen_slots"  # the item is in nobody's history
    NO_POSITION = "no_position"  # of the impressions
    NO_CATEGORY = "no_category"  # of the slots
    NO_PAST_CATEGORY = "no_past_category"  # of the listed users' histories
    RISING_SCORES = "rising_scores"  # of the neighbours in a list whose scores differ
    ORDERED_BY_CHANCE = "ordered_by_chance"  # of all neighbours: equal scores, in the order that breaks ties
    TIED_PAIRS = "tied_pairs"
    USERS_NOT_IN_TABLE = "users_not_in_table"
    ITEMS_NOT_IN_TABLE = "items_not_in_table"
    USERS_WITHOUT_VECTOR = "users_without_vector"
    ITEMS_WITHOUT_VECTOR = "items_without_vector"
    RESPELLED_VECTORS = "respelled_vectors"


JOINED = {  # the counts that a decision shows, each by what it does not count
    Lack.NO_LIST: "users with a positive who have a list",
    Lack.NO_POSITIVE: "users with a list who have a positive",
    Lack.NO_HISTORY: "users with a list who have a history",
    Lack.STRAY_SLOTS: "slots that hold a known item",
    Lack.STRAY_TRUTH: "held-out clicks on a known item",
    Lack.STRAY_HISTORY: "past clicks on a known item",
    Lack.USERS_NOT_IN_TABLE: "users who are in the user table",
    Lack.ITEMS_NOT_IN_TABLE: "items that are in the catalogue",
    Lack.USERS_WITHOUT_VECTOR: "users with a history who have a vector",
    Lack.ITEMS_WITHOUT_VECTOR: "warm items that have a vector",
}


class JoinRate(TypedDict):
    """How much of one input joins the others."""

    model: str | None  # None for an input that all models share
    what: str
    joined: int
    of: int
    share: float


class Tally(NamedTuple):
    lacking: float = 0
    of: float = 0

    @property
    def share(self) -> float:
        return self.lacking / self.of if self.of else 0.0


class _PerUser(NamedTuple):
    name: str
    lacking: np.ndarray
    of: np.ndarray
    by: tuple[str, ...] = ()  # user attributes


def _keys(model: str | None, name: str, attribute: str | None, segment: str | None) -> tuple[Key, Key]:
    return Key(model, f"lacking.{name}", attribute, segment), Key(model, f"counted.{name}", attribute, segment)


def stated(model: str | None, name: str, lacking: SupportsFloat, of: SupportsFloat) -> Evidence:
    """One count that its caller made, over everyone."""
    return Evidence(facts=dict(zip(_keys(model, name, None, None), (float(lacking), float(of)), strict=True)))


def tally_of(evidence: Evidence, model: str | None, name: str) -> Tally:
    """Over everyone. It is empty if nobody counted it."""
    return tallies_of(evidence, model, name, ()).get(None, Tally())


def tallies_of(evidence: Evidence, model: str | None, name: str, by: tuple[str, ...]) -> dict[str | None, Tally]:
    """For each segment of the user attributes `by`."""
    attribute = Slicing(user=by).name
    segments = evidence.segments(model, f"counted.{name}", attribute)
    return {one: Tally(*(evidence.facts[key] for key in _keys(model, name, attribute, one))) for one in segments}


def join_rates(evidence: Evidence) -> list[JoinRate]:
    """Over everyone, so they tell nothing of a segment."""
    return [
        JoinRate(model=model, what=what, joined=int(found.of - found.lacking), of=int(found.of), share=1 - found.share)
        for model in (*evidence.models, None)
        for name, what in JOINED.items()
        if (found := tally_of(evidence, model, name)).of
    ]


def shorter(metric: Metric) -> str:
    """The count of users whose list from a reference model is not as deep as the candidate's, for this metric."""
    return f"{'shorter' if metric.is_accuracy else 'unequal'}@{metric.number if metric.suffix == '@' else 'k'}"


def unranked(metric: Metric) -> str:
    """The count of users whose list ends too early to say where a new item that they liked would stand."""
    return f"unranked@{metric.number if metric.suffix == '@' else 'k'}"


def tally(observed: Mapping[str, Observations], ruled: Sequence[Measure], strays: np.ndarray | None = None) -> Evidence:
    """The counts for some whole users.

    Args:
        observed: What each model gave those users, by role.
        ruled: The measures of the rules. What only a rule reads is counted for these alone.
        strays: A mask of the items that seem to be no real ones.
    """
    evidence = Evidence()
    for model, seen in observed.items():
        counts = list(_of_lists(seen, strays))
        for name, by in ruled:
            counts += _for_rule(seen, observed[CANDIDATE], metric_named(name), by.user, strays)
        for count in counts:
            groups = seen.users.segments(*count.by)
            assert groups.codes is not None  # a user has one label
            sums = (np.bincount(groups.codes, column, len(groups)) for column in (count.lacking, count.of))
            for segment, lacking, of in zip(groups.labels, *sums, strict=True):
                if of:
                    keys = _keys(model, count.name, Slicing(user=count.by).name, segment)
                    evidence.facts.update(zip(keys, (float(lacking), float(of)), strict=True))
    return evidence


def _slots(lists: Lists, depth: int, among: np.ndarray | None = None) -> np.ndarray:
    """How many of each user's first slots are filled, with an item of the mask `among` if there is one."""
    items = lists.items[:, :depth]
    return np.count_nonzero(items >= 0 if among is None else np.append(among, False)[items], axis=1)


def _listed(seen: Observations) -> np.ndarray:
    listed = np.zeros(len(seen.users), bool)
    if seen.lists is not None:
        listed[seen.lists.served] = True
    return listed


def _of_lists(seen: Observations, strays: np.ndarray | None) -> Iterator[_PerUser]:
    if seen.lists is None:
        return
    listed = _listed(seen)
    if seen.truth is not None:
        judged = np.diff(seen.truth.indptr) > 0
        yield _PerUser(Lack.NO_LIST, judged & ~listed, judged)
        yield _PerUser(Lack.NO_POSITIVE, listed & ~judged, listed)
    if seen.history is not None:
        yield _PerUser(Lack.NO_HISTORY, listed & (np.diff(seen.history.indptr) == 0), listed)
    filled = _slots(seen.lists, seen.k)
    has_strays = strays is not None and strays.any()
    yield _PerUser(Lack.STRAY_SLOTS, _slots(seen.lists, seen.k, strays) if has_strays else 0 * filled, filled)


def _for_rule(
    seen: Observations, candidate: Observations, metric: Metric, by: tuple[str, ...], strays: np.ndarray | None
) -> Iterator[_PerUser]:
    if "pairs" in metric.needs and seen.pairs is not None:
        tied = seen.pairs.clicked_score == seen.pairs.other_score
        counts = (np.bincount(seen.pairs.user, weights, len(seen.users)) for weights in (tied, None))
        yield _PerUser(Lack.TIED_PAIRS, next(counts), next(counts))
    if "cold_lists" in metric.needs and seen.cold_lists is not None and seen.cold_truth is not None:
        depth = metric.number if metric.suffix == "@" else seen.mdg_k
        liked = np.diff(seen.cold_truth.indptr)
        missed = np.bincount(seen.cold_hits[0], minlength=len(liked)) < liked
        yield _PerUser(unranked(metric), missed & (_slots(seen.cold_lists, depth) < depth), liked > 0, by)
    if seen.lists is None or {"lists", "cold_lists"}.isdisjoint(metric.needs):
        return
    yield from _of_scores(seen, seen.lists)
    if "lists" not in metric.needs:
        return
    yield from _of_contents(seen, seen.lists, metric, by)
    if seen is not candidate and candidate.lists is not None:
        depth = metric.number if metric.suffix == "@" else seen.k
        real = None if strays is None else ~strays
        own, theirs = (_slots(lists, depth, real) for lists in (seen.lists, candidate.lists))
        if metric.is_accuracy and seen.truth is not None:
            judged = np.diff(seen.truth.indptr) > 0
            yield _PerUser(shorter(metric), judged & (own < theirs), judged, by)
            yield _PerUser(Lack.NO_LIST_AT_ALL, judged & ~_listed(seen) & ~_listed(candidate), judged)
        else:
            yield _PerUser(shorter(metric), own != theirs, own + theirs > 0, by)


def _of_scores(seen: Observations, lists: Lists) -> Iterator[_PerUser]:
    if lists.scores is None:
        return
    items = lists.items[:, : seen.k]
    scores = lists.scores[:, : seen.k]
    neighbours = (items[:, :-1] >= 0) & (items[:, 1:] >= 0)
    tied = neighbours & (scores[:, :-1] == scores[:, 1:])
    rising = neighbours & (scores[:, :-1] < scores[:, 1:])
    yield _PerUser(Lack.RISING_SCORES, rising.sum(axis=1), (neighbours & ~tied).sum(axis=1))
    places = np.argsort(seen.items.tie_order)[items]
    by_chance = tied & (places[:, :-1] < places[:, 1:])
    yield _PerUser(Lack.ORDERED_BY_CHANCE, by_chance.sum(axis=1), neighbours.sum(axis=1))


def _of_contents(seen: Observations, lists: Lists, metric: Metric, by: tuple[str, ...]) -> Iterator[_PerUser]:
    listed = _listed(seen)
    if by:
        active = np.ones(len(listed), bool) if seen.history is None else np.diff(seen.history.indptr) > 0
        if seen.truth is not None:
            active |= np.diff(seen.truth.indptr) > 0
        yield _PerUser(Lack.UNLISTED, active & ~listed, active | listed, by)
    filled = _slots(lists, seen.k)
    if isinstance(metric, Coverage):
        yield _PerUser(Lack.OUTSIDE_SLOTS, _slots(lists, seen.k, seen.items.outside), filled)
    if "history" not in metric.needs or seen.history is None:
        return
    yield _PerUser(Lack.UNSEEN_SLOTS, _slots(lists, seen.k, seen.items.popularity == 0), filled)
    if "categories" in metric.needs:
        bare = np.diff(seen.items.category_shares.indptr) == 0
        yield _PerUser(Lack.NO_CATEGORY, _slots(lists, seen.k, bare), filled, by)
        past = np.diff(seen.history.indptr)
        yield _PerUser(Lack.NO_PAST_CATEGORY, (seen.history @ bare.astype(float)) * listed, past * listed, by)
