"""A label in a rule that is no segment is most likely a typo, and the rule then says less than its author meant."""

from fairrec_core.errors import suggest
from fairrec_core.evidence import CANDIDATE, Evidence
from fairrec_core.evidence.collect import SHARE
from fairrec_core.evidence.readings import segments_of
from fairrec_core.gate.coverage import may_name
from fairrec_core.gate.references import item_part
from fairrec_core.gate.rules import Rule
from fairrec_core.labels import UNKNOWN
from fairrec_core.metrics import Metric

LONGEST_HINT = 300


def unreal_name(rule: Rule, metric: Metric, evidence: Evidence) -> str | None:
    """A sentence, without its full stop, on the first label under a key of `rule` that no item or user has."""
    keys = {key: getattr(rule, key) for key in ("min", "max", "relative_to", "exclude")}
    keys = {key: labels for key, labels in keys.items() if labels and isinstance(labels, dict | tuple)}
    if not keys:
        return None
    attribute = rule.slicing.name
    known = {*evidence.segments(None, SHARE, attribute), *segments_of(evidence, CANDIDATE, metric, attribute)}
    segments = list(map(str, known))

    def labels_for(key: str, among: list[str]) -> set[str]:
        if key == "exclude":
            return {UNKNOWN}.union(*map(rule.labels_in, among))
        return {item_part(rule, segment) for segment in among} if key == "relative_to" else set(among)

    for key, labels in keys.items():
        real = labels_for(key, segments)
        if unreal := [label for label in labels if label not in real]:
            public = [segment for segment in segments if may_name(rule, metric, evidence, segment)]
            hint = suggest(unreal[0], labels_for(key, public)).removesuffix(".")
            hint = hint if len(hint) <= LONGEST_HINT else "The metric rows list those that there are"
            ending = " Correct the rule" if hint.endswith("?") else ""
            if unreal[0] in ("true", "false"):
                ending += ". Put a label such as NO, yes or off in quotes, or YAML reads it as true or false"
            return f"`{key}` names {unreal[0]!r}, which is no segment of {rule.slicing.name}. {hint}{ending}"
    return None
