"""Which reference models the rules of an audit or a repair must not compare with."""

from collections.abc import Collection

from fairrec_core.evidence import BASELINE, CHAMPION, Evidence


def refusals(evidence: Evidence, given: Collection[str]) -> dict[str, str]:
    """The baseline may stand in for a champion who is absent, but never for one whose files gave no evidence.

    Args:
        evidence: The sums of every model that could be measured.
        given: The roles whose output was given.
    """
    if CHAMPION not in evidence.models and (CHAMPION in given or BASELINE not in given):
        return {CHAMPION: "the champion's output for it was not given"}
    return {}
