"""The least offsets that lift groups of items to a share of the exposure."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fairrec_core.data import Segments
from fairrec_core.data.records import owners
from fairrec_core.evidence.sums import USER_CAP
from fairrec_core.metrics.accuracy import discount
from fairrec_core.scoring import Model
from fairrec_core.training import TrainingData

USERS = 4_000  # whose lists the offsets are fitted on
MOST_CROSSINGS = 2_000_000  # users × k², which bounds the memory for long lists
MOST_GROUPS = 50  # those that are owed the most
SWEEPS = 30
ROUNDS = 3
SETTLED = 0.005  # of a group's target


def click_shares(history: sparse.csr_array, groups: Segments) -> np.ndarray:
    """As `exposure_ratio` takes them, with each user's weight capped."""
    clicks = np.diff(history.indptr)
    weights = (np.minimum(clicks, USER_CAP) / np.maximum(clicks, 1))[owners(history)]
    return np.bincount(history.indices, weights, history.shape[1]) @ groups.members / max(weights.sum(), 1)


def lifting_offsets(
    model: Model, data: TrainingData, groups: Segments, owed: np.ndarray, ratio: float, k: int, *, repeats: bool
) -> np.ndarray:
    """For each group the least offset, from 0, that gives it `ratio` times its `owed` share of the first k slots."""
    users = np.flatnonzero(data.event_counts[0])
    users = users[np.argsort(data.users.ids.hashes[users], kind="stable")[: min(USERS, MOST_CROSSINGS // k**2 + 1)]]
    user_ids = data.users.ids.ids.take(users)
    excluded = sparse.csr_array((len(users), len(data.items)), dtype=bool) if repeats else data.history[users]
    members = groups.members.tocsc()
    largest = [group for group in np.argsort(-owed, kind="stable")[:MOST_GROUPS] if owed[group] > 0]
    masks = {group: members[:, [group]].toarray().ravel().astype(bool) for group in largest}

    listed = model.rank(user_ids, data.items, excluded, k).items
    exposure = np.bincount(listed[listed >= 0], discount(np.nonzero(listed >= 0)[1]), len(data.items))
    targets = _targets(owed, exposure @ members / max(exposure.sum(), 1), ratio)
    offsets = np.zeros(len(groups))
    # Offsets add up for an item in several groups, so other items than before come to the top of each.
    for _ in range(1 if groups.members.sum(axis=1).max() <= 1 else ROUNDS):
        lifted = replace(model, scorer=model.scorer.with_item_offsets(members @ offsets))
        found = [lifted.rank(user_ids, data.items, excluded, k, among) for among in (None, *masks.values())]
        items, scores = _distinct(np.hstack([one.items for one in found]), np.hstack([one.scores for one in found]))
        offsets += _lifts({group: mask[items] for group, mask in masks.items()}, scores, targets, k)
    return offsets


def _targets(owed: np.ndarray, exposure: np.ndarray, ratio: float) -> np.ndarray:
    """Past 1, as where a group's clicks are rising, those that started short gain at the expense of the others."""
    short = exposure < owed
    rest = owed[~short].sum()
    if ratio <= 1 or not rest:
        return min(ratio, 1) * owed
    extra = min((ratio - 1) * owed[short].sum(), rest / 2)
    return owed * np.where(short, 1 + extra / max(owed[short].sum(), np.finfo(float).tiny), 1 - extra / rest)


def _lifts(inside: dict[int, np.ndarray], scores: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """Lifting one group takes from the others, so each is raised in turn until none is short."""
    lifts = np.zeros(len(targets))
    for _ in range(SWEEPS):
        before = lifts.copy()
        for group, own in inside.items():
            move = _least_lift(_best(scores, own, k), _best(scores, ~own, k), targets[group])
            lifts[group] += move
            scores = scores + move * own
        if (lifts == before).all():
            break
    return lifts


def _distinct(items: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An empty place, and an item that a row has a second time, score -inf."""
    order = np.argsort(items, axis=1)
    items = np.take_along_axis(items, order, axis=1)
    is_first = np.diff(items, axis=1, prepend=-1) > 0
    return items, np.where(is_first, np.take_along_axis(scores, order, axis=1), -np.inf).astype(float)


def _best(scores: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
    return -np.sort(np.where(among, -scores, np.inf), axis=1)[:, :k]


def _least_lift(inside: np.ndarray, outside: np.ndarray, target: float) -> float:
    """From each user's k best scores in the group and outside it.

    When the group's j-th item passes the m-th of the others, it moves from the rank j + m + 1 to j + m. So the
    group's exposure is a sum of known gains, each of which sets in at a known offset.
    """
    users, k = inside.shape
    weights = np.append(discount(np.arange(k)), 0)
    own, other = np.nonzero(np.add.outer(np.arange(k), np.arange(k)) < k)
    with np.errstate(invalid="ignore"):
        needed = (outside[:, other] - inside[:, own]).ravel()
    gains = np.tile(weights[own + other] - weights[own + other + 1], users) / (users * weights.sum())
    short = target - gains[needed < 0].sum()
    ahead = np.flatnonzero((needed >= 0) & np.isfinite(needed))
    if short <= SETTLED * target or not ahead.size:
        return 0.0
    ahead = ahead[np.argsort(needed[ahead])]
    enough = needed[ahead[min(np.searchsorted(np.cumsum(gains[ahead]), short), len(ahead) - 1)]]
    further = needed[ahead][needed[ahead] > enough]
    # Halfway to the next crossing, so that rounding cannot undo the last one.
    return float((enough + further[0]) / 2 if further.size else 1.001 * enough + 1e-6)
