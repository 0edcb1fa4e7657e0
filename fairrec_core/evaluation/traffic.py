"""From logged impressions to evidence, under `audit` and Spark's executors alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fairrec_core.data import Catalogue, Users, incidence
from fairrec_core.evaluation.observing import GroundTruth
from fairrec_core.evaluation.spec import EvalSpec
from fairrec_core.evidence import CANDIDATE, Evidence, Measure, census, collect
from fairrec_core.evidence.joins import Lack, stated
from fairrec_core.evidence.logs import ARM, DAY, IN_TWO_ARMS, OWN_CLICKS, UNITS, WITHOUT_USERS
from fairrec_core.evidence.merging import add_to
from fairrec_core.evidence.store import Flaw, Key
from fairrec_core.metrics import Impressions, Observations, metric_named

AT_ONCE = 1_000_000  # impressions, and users × item segments
CIRCULAR = (
    "the only clicks are the log's own, and a group that is hidden gets no clicks either. Give clicks from before as "
    "`truth`, or set relative_to to the catalogue or to stated shares"
)


@dataclass(frozen=True)
class Traffic:
    """All the impressions of some whole users.

    Args:
        shown: In the codes of a `GroundTruth`. Without users, give each request, or else each row, a user of its own.
        logged: Which of "position" and "engagement" the whole log has, and not only this part of it.
        day: Each impression's UTC day, as datetime64[D], if the log has times. NaT is allowed.
        arm: In an experiment, each impression's arm, as a place in `arms`.
        arms: The arms' labels, the control's first.
    """

    shown: Impressions
    logged: frozenset[str] = frozenset()
    day: np.ndarray | None = None
    arm: np.ndarray | None = None
    arms: Sequence[str] = ()


def reads_log(metric: str) -> bool:
    """Whether impressions can give this metric.

    >>> [reads_log(name) for name in ("exposure_share@10", "click_rate", "ndcg@10")]
    [True, True, False]
    """
    return metric_named(metric).reads_slots or needs_log(metric)


def needs_log(metric: str) -> bool:
    """Whether only impressions can give this metric."""
    return "impressions" in metric_named(metric).needs


def sum_traffic(
    spec: EvalSpec, truth: GroundTruth, traffic: Traffic, measures: Sequence[Measure], role: str = CANDIDATE
) -> Evidence:
    """The sums of some whole users. Those of other users add to them, by `add_to` or as rows of `to_table`.

    Args:
        spec: Its `k` is the last position that counts for a metric of slots without a cut-off in its name.
        truth: The users and the catalogue, and optionally histories. Its `clicks` are those that `exposure_ratio`
            compares with, so they must not come from this log. Without them the control's are taken, or else the
            log's own, which can fail a rule but not pass it.
        traffic: The impressions. A user who is in two arms is left out, and counted.
        measures: Those that the log cannot give are skipped.
        role: What the sums are stored under. Each arm of an experiment has a role of its own.
    """
    evidence = Evidence(facts=_days(traffic.day))
    if truth.clicks is None and traffic.arm is None:
        evidence.facts[OWN_CLICKS] = 1.0
    for users, rows in _batches(truth, traffic.shown, measures):
        shown = traffic.shown[rows]
        shown = replace(shown, user=shown.user - users.start)
        people = truth.users.take(np.arange(users.start, users.stop))
        served = {role: shown}
        if traffic.arm is not None:
            served, mixed = _by_arm(shown, traffic.arm[rows], traffic.arms, len(people))
            add_to(evidence, Evidence(facts={IN_TWO_ARMS: mixed}))
        shape = (len(people), len(truth.items))
        seen = Observations(
            people,
            truth.items,
            history=None if truth.history is None else truth.history[users],
            truth=clicks_in(next(iter(served.values())), shape) if truth.clicks is None else truth.clicks[users],
            k=spec.k,
            logged=traffic.logged,
        )
        for name, own in served.items():
            own_seen = replace(seen, impressions=own)
            add_to(evidence, collect(own_seen, measures, name) | _counts(own_seen, name))
    return evidence


def complete_traffic(
    sums: Evidence, spec: EvalSpec, items: Catalogue, users: Users, measures: Sequence[Measure], *, has_users: bool
) -> Evidence:
    """The `sums` of all users, with what no part of them may add: the census, the spec, and the limits of the log."""
    evidence = sums | census(items, users, None, measures) | spec.as_evidence()
    if not has_users:
        evidence.facts[WITHOUT_USERS] = 1.0
    if OWN_CLICKS in evidence.facts:
        evidence.flaws += (Flaw(((None, "truth"),), CIRCULAR),)
    return evidence


def _days(day: np.ndarray | None) -> dict[Key, float]:
    if day is None:
        return {}
    days, counts = np.unique(day[~np.isnat(day)], return_counts=True)
    return {Key(None, DAY, None, str(one)): float(count) for one, count in zip(days, counts, strict=True)}


def _batches(truth: GroundTruth, shown: Impressions, measures: Sequence[Measure]) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of users, each with its rows. A share has a row for each user and item segment, so those count too."""
    segments = max((len(truth.items.segments(*by.item)) for _, by in measures), default=1)
    rows = np.bincount(shown.user, minlength=len(truth.users))
    work = np.cumsum(np.maximum(rows, segments))
    ends = np.unique([*np.searchsorted(work, np.arange(AT_ONCE, work[-1] if len(work) else 0, AT_ONCE)), len(rows)])
    bounds = np.concatenate([[0], np.cumsum(rows)])[np.append(0, ends)]
    del rows, work
    order = np.argsort(shown.user, kind="stable")
    for start, stop, first, last in zip([0, *ends], ends, bounds, bounds[1:], strict=False):
        if stop > start:
            yield slice(int(start), int(stop)), order[first:last]


def _by_arm(
    shown: Impressions, arm: np.ndarray, labels: Sequence[str], users: int
) -> tuple[dict[str, Impressions], float]:
    """Each arm's impressions by role, and the number of users who are in two arms."""
    one_arm = np.zeros(users, arm.dtype)
    one_arm[shown.user] = arm
    mixed = np.zeros(users, bool)
    mixed[shown.user[one_arm[shown.user] != arm]] = True
    clean = ~mixed[shown.user]
    return {ARM + label: shown[clean & (arm == code)] for code, label in enumerate(labels)}, float(mixed.sum())


def clicks_in(shown: Impressions, shape: tuple[int, int]) -> sparse.csr_array:
    """As users × items."""
    return incidence(shown.user[shown.clicked], shown.item[shown.clicked], shape)


def _counts(seen: Observations, role: str) -> Evidence:
    """What the gate's checks of the evidence read."""
    assert seen.impressions is not None
    items = seen.items
    lacking = {Lack.STRAY_SLOTS: items.fillers, Lack.OUTSIDE_SLOTS: items.outside}
    if seen.history is not None:
        lacking[Lack.UNSEEN_SLOTS] = items.popularity == 0
        lacking[Lack.NO_CATEGORY] = np.diff(items.category_shares.indptr) == 0
    evidence = Evidence(facts={Key(role, UNITS): float(len(seen.owed_a_list))})
    for name, mask in lacking.items():
        evidence |= stated(role, name, np.count_nonzero(mask[seen.impressions.item]), len(seen.impressions))
    return evidence | stated(role, Lack.NO_POSITION, np.sum(seen.impressions.position == 0), len(seen.impressions))
