"""The one plain sentence that each outcome carries."""

from collections.abc import Callable, Sequence

from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.outcomes import Check, Outcome
from fairrec_core.gate.rules import Rule

NOUNS = {"max_gap": "gap", "min_ratio": "ratio"}
MODEL_NAMES = {"champion": "the champion", "baseline": "the most-popular baseline"}
NO_PROMISE = "; it was judged on the value alone, which carries no promise"


def number(value: float | None) -> str:
    """
    >>> [number(value) for value in (0.25, 0.00123, 0, None)]
    ['0.250', '0.0012', '0.000', 'undefined']
    """
    if value is None:
        return "undefined"
    return f"{value:.4f}" if 0 < abs(value) < 0.02 else f"{value:.3f}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%.

    >>> [percent(share) for share in (0, 0.001, 0.25, 0.999, 1)]
    ['0%', 'under 1%', '25%', 'over 99%', '100%']
    """
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def place(rule: Rule, segment: str | None, level: int | None = None) -> str:
    where = f" for {rule.slicing.name} = {segment}" if segment is not None else ""
    return where + (f" at engagement level {level}" if level else "")


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "user"), counted(1200, "more user")
    ('1 user', '1,200 more users')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def explain(rule: Rule, check: Check, against: str | None, comparisons: int = 1) -> str:
    """`check` is the decisive one of the rule's `comparisons`."""
    own, *others = map(number, check.compared)
    finding = f"{rule.metric} is {own}{place(rule, check.segment, check.level)}"
    if check.kind == "max_drop":
        size = "an undefined change" if check.value is None else _figure(check, check.value, number)
        if check.relative and check.value is None and check.compared[0]:
            size = "a rise from nothing"
        finding += f" against {others[0]} for {MODEL_NAMES[str(against)]}: {size}"
    elif noun := NOUNS.get(check.kind):
        size = f"an undefined {noun}" if check.value is None else f"a {noun} of {number(check.value)}"
        finding += f" and {others[0]} for {check.other_segment}: {size}"
    return f"{finding}{_likely(check, number)}, and the rule {_demand(check)}{_ending(rule, check, comparisons)}."


def explain_rounded(rule: Rule, check: Check, against: str | None) -> str:
    """For a check whose figures are rounded or withheld."""
    finding = rule.metric + place(rule, check.segment, check.level)
    size = "withheld" if check.value is None else f"about {_figure(check, check.value, '{:g}'.format)}"
    if check.kind == "max_drop":
        finding += f" against {MODEL_NAMES[str(against)]}: "
        finding += "the change is withheld" if check.value is None else size
    elif check.other_segment is not None:
        finding += f" against {check.other_segment}: the {NOUNS[check.kind]} is {size}"
    else:
        finding += f" is {size}"
    ending = NO_PROMISE if rule.evidence == "point" else ""
    why = f"The exact figures were judged, but would give away a segment of under {MIN_USERS} users"
    if check.value is None:
        why += ", and safely rounded ones are too coarse for this bound. To see them, merge rare labels"
    return f"{finding}{_likely(check, '{:g}'.format)}, and the rule {_demand(check)}{ending}. {why}."


def explain_coverage(rule: Rule, named: Sequence[str], unnamed: int) -> str:
    """What a reason adds on the segments that the rule leaves out."""
    parts = [", ".join(named[:5])] if named else []
    if len(named) > 5:
        parts.append(f"{len(named) - 5 + unnamed} more")
    elif unnamed:
        parts.append(f"{counted(unnamed, 'segment')} of under {MIN_USERS} users")
    lead = "Too few users" if rule.slicing.user else "Too small"
    return f" {lead} to be covered: {' and '.join(parts)}." if parts else ""


def _figure(check: Check, value: float, digits: Callable[[float], str]) -> str:
    """A drop is said as better or worse, and never with a sign."""
    if check.kind != "max_drop":
        return digits(value)
    if not value:
        return "no change"
    size = f"{float(f'{100 * abs(value):.3g}'):,g}%" if check.relative else digits(abs(value))
    return f"{size} {'worse' if value > 0 else 'better'}"


def _likely(check: Check, digits: Callable[[float], str]) -> str:
    if check.relative and check.low is None and check.high is not None:
        return f" (likely {_figure(check, check.high, digits)} at the worst)"
    if check.low is None or check.high is None or check.low == check.high:
        return ""
    ends = (check.high, check.low) if check.kind == "max_drop" and check.low < 0 else (check.low, check.high)
    return f" (likely {' to '.join(_figure(check, end, digits) for end in ends)})"


def _demand(check: Check) -> str:
    if check.kind != "max_drop":
        return f"asks for {check.limit} {check.bound:g}"
    size = f"{100 * abs(check.bound):g}%" if check.relative else f"{abs(check.bound):g}"
    if check.bound > 0:
        return f"allows at most {size} worse"
    return f"asks for at least {size} better" if check.bound else "asks that it be no worse"


def _ending(rule: Rule, check: Check, comparisons: int) -> str:
    if check.outcome != Outcome.INCONCLUSIVE:
        return NO_PROMISE if rule.evidence == "point" else ""
    if check.value is None or check.low is None or check.high is None:
        if check.relative:
            return "; that cannot be judged, as the value that it is a share of may be 0. Give max_drop as a number"
        return "; that cannot be judged, as the value or its interval is undefined"
    misses = check.low > check.bound if check.limit == "at most" else check.high < check.bound
    lead = f"; one of {comparisons:,} comparisons can miss by that much by chance, and" if misses else ";"
    if check.more_users is None:
        if check.kind == "max_gap" and check.high - check.low > 2 * check.bound:
            return f"{lead} today's {check.users:,} users are too few to show that, even for a model with no gap"
        return f"{lead} that is too close to call"
    rounded = int(float(f"{check.more_users:.2g}"))
    return f"{lead} about {counted(rounded, 'more user')} beside today's {check.users:,} would settle it"
