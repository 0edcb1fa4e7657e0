"""What a scan returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from fairrec_core.data import Slicing
from fairrec_core.labels import CROSS


@dataclass(frozen=True)
class Finding:
    """A group that is worse off than the rest. Its figures are None only where a night withholds them.

    Args:
        metric: Its whole name, such as `recall@10`.
        where: One or two attributes, as a rule's `by` spells them, each with the group's label.
        value: The group's value, over all of its users.
        rest: That of all other users, or of all other items. For users crossed with items, it is that of the other
            users on the same items.
        low: With `high`, it bounds value − rest. Both allow for the search.
        high: See `low`.
        users: How many users the value rests on.
        ranges: For each attribute that was cut into bands, about the least and the greatest number in this one.
    """

    metric: str
    where: Mapping[str, str]
    value: float | None
    rest: float | None
    low: float | None
    high: float | None
    users: int | None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def by(self) -> Slicing:
        """The `by` of a rule on this group."""
        return Slicing.parse(list(self.where))

    @property
    def segment(self) -> str:
        """The group's name among the segments of `by`."""
        return CROSS.join(self.where[name] for name in self.by.attributes)


@dataclass(frozen=True)
class Searched:
    """How far the search for one metric went.

    Args:
        metric: Its whole name.
        groups: How many groups had enough users to be compared.
        users: How many users have a value.
        detectable: About the least gap that would mostly be found, for a group that holds a tenth of the evidence.
    """

    metric: str
    groups: int
    users: int
    detectable: float | None


@dataclass(frozen=True)
class Scan:
    """What `fairrec.scan` returns.

    Args:
        findings: Worst first, by the gap as a share of the metric's overall value.
        searched: One entry for each metric.
        attributes: Those that were searched, as a rule's `by` spells them.
        confidence: The chance, at least, that no group is reported which is not worse off.
        notes: What was left out, and why.
    """

    findings: Sequence[Finding]
    searched: Sequence[Searched]
    attributes: Sequence[str]
    confidence: float
    notes: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)
