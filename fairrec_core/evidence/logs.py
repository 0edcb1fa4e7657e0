"""What the evidence of a log of impressions says of the log itself. All of these facts are counts that add up."""

from fairrec_core.evidence.store import Evidence, Key

UNITS = "log.units"  # of one role: the users or, in a log without any, the requests
DAY = "log.day"  # the impressions of the UTC day that is its segment
IN_TWO_ARMS = Key(None, "log.in_two_arms")  # the units that were left out for that
WITHOUT_USERS = Key(None, "log.without_users")
OWN_CLICKS = Key(None, "log.own_clicks")  # no other clicks were there to compare exposure with
ARM = "arm:"  # before an arm's label, it makes the role under which the arm is summed


def days_in(evidence: Evidence) -> int:
    """On how many days the log has impressions, or 0 if it has no times."""
    return len(evidence.segments(None, DAY, None))


def arm_sizes(evidence: Evidence) -> dict[str, int]:
    """The units in each arm, by its label."""
    roles = [role for role in evidence.models if role.startswith(ARM)]
    return {role.removeprefix(ARM): int(evidence.facts[Key(role, UNITS)]) for role in roles}


def log_warnings(evidence: Evidence) -> list[str]:
    if WITHOUT_USERS not in evidence.facts:
        return []
    return [
        "The log lacks users, so each request, or else each row, counts as one. Returning users make the intervals "
        "too short, and the error rate higher than stated. Give each row its user_id."
    ]
