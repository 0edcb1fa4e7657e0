"""The one plain sentence that each outcome carries."""

from collections.abc import Sequence

from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate.outcomes import Check, Outcome
from fairrec_core.gate.rules import Rule

MODEL_NAMES = {"champion": "the champion", "baseline": "the most-popular baseline"}
NO_PROMISE = "; it was judged on the value alone, which carries no promise"
PLAIN_NAMES = {
    "pairwise_accuracy": "how often a clicked item is ranked above an unclicked one",
    "intra_group_accuracy": "how often a clicked item is ranked above an unclicked one of its own group",
    "inter_group_accuracy": "how often a clicked item is ranked above an unclicked one of another group",
    "exposure": "how often a group's item is ranked above another group's",
    "ndcg@": "how high the lists put what users went on to click",
    "cold_ndcg@": "how high the new items that users went on to click are ranked",
    "precision@": "the share of a list that the user went on to click",
    "recall@": "the share of a user's clicks that the list held",
    "mdg_all": "how well new items reach the users who like them",
    "mdg_min": "how well the worst-served new items reach the users who like them",
    "mdg_max": "how well the best-served new items reach the users who like them",
    "miscalibration": "how far a list's mix of categories is from the user's own",
    "popularity_lift": "how much more popular a list is than the user's history, as a ratio",
    "popularity_gap": "how much more popular a list is than the user's history",
    "exposure_share@": "a group's share of the slots",
    "cold_share@": "the new items' share of the slots",
    "coverage": "the share of the catalogue that anyone is shown",
    "gini": "how unevenly the slots are spread over the items",
    "rmse": "the typical error of a predicted rating",
    "epsilon": "the privacy loss of training",
}


def plain_name(metric: str) -> str | None:
    """What a metric means, for a reader who does not know it."""
    return PLAIN_NAMES.get(metric.rstrip("0123456789"))


def number(value: float | None) -> str:
    """
    >>> [number(value) for value in (0.25, 0.00123, 0, None)]
    ['0.250', '0.0012', '0.000', 'undefined']
    """
    if value is None:
        return "undefined"
    return f"{value:.4f}" if 0 < abs(value) < 0.02 else f"{value:.3f}"


def place(rule: Rule, segment: str | None, level: int | None = None) -> str:
    where = f" for {rule.slicing.name} = {segment}" if segment is not None else ""
    return where + (f" at engagement level {level}" if level else "")


def explain(rule: Rule, check: Check, against: str | None, comparisons: int = 1) -> str:
    """`check` is the decisive one of the rule's `comparisons`."""
    own, *others = map(number, check.compared)
    start = f"{rule.metric} is {own}{place(rule, check.segment, check.level)}"
    if check.kind == "max_drop":
        change = f"a gain of {number(-check.value)}, so a drop" if check.value and check.value < 0 else "a drop"
        finding = f"{start} against {others[0]} for {MODEL_NAMES[str(against)]}: {change} of {number(check.value)}"
    elif others:
        noun = "gap" if check.kind == "max_gap" else "ratio"
        finding = f"{start} and {others[0]} for {check.other_segment}: a {noun} of {number(check.value)}"
    else:
        finding = start
    if check.low != check.high:
        finding += f" (likely {number(check.low)} to {number(check.high)})"
    return f"{finding}, and the rule asks for {check.limit} {check.bound:g}{_ending(rule, check, comparisons)}."


def explain_rounded(rule: Rule, check: Check, against: str | None) -> str:
    """For a check whose figures are rounded or withheld."""
    where = place(rule, check.segment, check.level)
    finding = f"{rule.metric}{where} is"
    if check.kind == "max_drop":
        finding = f"{rule.metric}{where} against {MODEL_NAMES[str(against)]}: the drop is"
    elif check.other_segment is not None:
        noun = "gap" if check.kind == "max_gap" else "ratio"
        finding = f"{rule.metric}{where} against {check.other_segment}: the {noun} is"
    finding += " withheld" if check.value is None else f" about {check.value:g}"
    if check.low is not None and check.high is not None:
        finding += f" (likely {check.low:g} to {check.high:g})"
    ending = NO_PROMISE if rule.evidence == "point" else ""
    why = f"The exact figures were judged, but would give away a segment of under {MIN_USERS} users"
    if check.value is None:
        why += ", and safely rounded ones are too coarse for this bound. To see them, merge rare labels"
    return f"{finding}, and the rule asks for {check.limit} {check.bound:g}{ending}. {why}."


def explain_coverage(rule: Rule, named: Sequence[str], unnamed: int) -> str:
    """What a reason adds on the segments that the rule leaves out."""
    parts = [", ".join(named[:5])] if named else []
    if len(named) > 5:
        parts.append(f"{len(named) - 5 + unnamed} more")
    elif unnamed:
        parts.append(f"{unnamed:,} segment{'s' * (unnamed > 1)} of under {MIN_USERS} users")
    lead = "Too few users" if rule.slicing.user else "Too small"
    return f" {lead} to be covered: {' and '.join(parts)}." if parts else ""


def _ending(rule: Rule, check: Check, comparisons: int) -> str:
    if check.outcome != Outcome.INCONCLUSIVE:
        return NO_PROMISE if rule.evidence == "point" else ""
    if check.value is None or check.low is None or check.high is None:
        return "; with an undefined value or interval that cannot be judged"
    outside = check.low > check.bound if check.limit == "at most" else check.high < check.bound
    lead = f"; one of {comparisons:,} comparisons can miss by that much by chance, and" if outside else ";"
    if check.more_users is None:
        if check.kind == "max_gap" and check.high - check.low > 2 * check.bound:
            return f"{lead} today's {check.users:,} users are too few to show that even of a model with no gap"
        return f"{lead} that is too close to call"
    rounded = int(float(f"{check.more_users:.2g}"))
    return f"{lead} about {rounded:,} more users beside today's {check.users:,} would settle it"
