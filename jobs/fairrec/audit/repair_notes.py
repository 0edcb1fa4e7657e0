"""What a decision says of a repair, beside its rules."""

from collections.abc import Iterator

import numpy as np

from fairrec.decision.repaired import Cost
from fairrec.report.record import UNREPAIRED, StageRow
from fairrec_core.evaluation import GroundTruth
from fairrec_core.evidence import CANDIDATE, Evidence, read
from fairrec_core.evidence.readings import defined
from fairrec_core.evidence.relative import RelativeDrop
from fairrec_core.gate.explain import number, percent
from fairrec_core.metrics import Lists, metric_named
from fairrec_core.policy import Policy
from fairrec_core.policy.document import POLICY
from fairrec_core.remedies.policies import disclosure
from fairrec_core.repair import Obstacle

NOTICEABLE = 0.01  # of the slots


def cost_of(evidence: Evidence, k: int, confidence: float) -> Cost | None:
    """In ndcg@`k` or else in pairwise accuracy. None if the unrepaired model has neither."""
    for name in (f"ndcg@{k}", "pairwise_accuracy"):
        after, before = (read(evidence, role, metric_named(name)).estimate for role in (CANDIDATE, UNREPAIRED))
        if before.value > 0:
            low, high = RelativeDrop(after, before, True).basis.interval(confidence)
            return Cost(name, before.value, after.value, defined(low), defined(high))
    return None


def on_cost(cost: Cost | None) -> str:
    if cost is None:
        return "The repair's cost is unknown, as no held-out click was found. Give `truth` to measure it."
    sign = 1 if cost.lost >= 0 else -1
    likely = ""
    if cost.low is not None and cost.high is not None:
        low, high = sorted((sign * cost.low, sign * cost.high))
        likely = f" (likely {low:.1%} to {high:.1%})"
    return (
        f"The repair {'costs' if sign > 0 else 'gains'} {abs(cost.lost):.1%} of {cost.metric}{likely}: "
        f"from {number(cost.before)} to {number(cost.after)}."
    )


def on_candidates(candidates: Lists | None, truth: GroundTruth, k: int, *, repeats: bool) -> Iterator[str]:
    if candidates is None:
        return
    if candidates.items.shape[1] <= k:
        yield (
            f"No user has more than {k} candidates, so a policy can only reorder the lists. Give each user's best 100 "
            "or so."
        )
    listed = Lists(candidates.items[:, :k])
    if truth.history is not None and not repeats:
        share = len(listed.hits(truth.history)[0]) / max(int(np.sum(listed.items >= 0)), 1)
        if share >= NOTICEABLE:
            yield (
                f"{percent(share)} of the slots hold an item of the user's history. A policy leaves these in, and they "
                "count as misses. If serving drops them, drop them from the candidates too."
            )


def disclosures_of(policy: Policy) -> Iterator[str]:
    if not policy.changes_nothing:
        yield disclosure(policy)
    if users := max((len(term.mixes) for term in policy.calibration), default=0):
        yield f"{POLICY} holds the ids and the mixes of {users:,} users. Keep it as you keep their histories."


def stages_of(obstacles: tuple[Obstacle, ...]) -> list[StageRow]:
    groups = {(one.attribute, one.segment): one.shares for one in obstacles if one.attribute and one.segment}
    return [StageRow(attribute=by, segment=label, shares=dict(shares)) for (by, label), shares in groups.items()]
