"""A decision on a repaired model, whose folder holds the policy too."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from fairrec.decision.record import Decision
from fairrec_core.policy import Policy
from fairrec_core.policy.document import POLICY, to_json
from fairrec_core.repair import Obstacle


class Cost(NamedTuple):
    """The accuracy before and after a repair, on the users who judged it."""

    metric: str
    before: float
    after: float
    low: float | None  # these two bound `lost`
    high: float | None

    @property
    def lost(self) -> float:
        """The share of the accuracy that the repair costs. A gain is negative."""
        return 1 - self.after / self.before


@dataclass(frozen=True)
class RepairedDecision(Decision):
    """What `repair` returns: a `Decision` on the lists that its `policy` gives. `write` stores both.

    Args:
        policy: The one that was judged, with the verdict in it.
        obstacles: For each rule that no policy meets, why.
        cost: None if the policy changes nothing, or if there was nothing to measure accuracy on.
        tuning_users: How many users the search saw.
        judged_users: How many the verdict rests on.
    """

    policy: Policy = field(default_factory=Policy, repr=False)
    obstacles: Sequence[Obstacle] = ()
    cost: Cost | None = None
    tuning_users: int = 0
    judged_users: int = 0

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints: all that it does for an audit, and `repair`."""
        repair = {
            "changes_nothing": self.policy.changes_nothing,
            "scale": self.policy.scale,
            "offsets": [{"by": list(one.by), "values": dict(one.values)} for one in self.policy.offsets],
            "cost": self.cost and self.cost._asdict() | {"lost": self.cost.lost},
            "obstacles": list(map(asdict, self.obstacles)),
            "tuning_users": self.tuning_users,
            "judged_users": self.judged_users,
        }
        return super().to_json() | {"repair": repair}

    def _attachments(self) -> dict[str, bytes]:
        return {POLICY: to_json(self.policy).encode()}
