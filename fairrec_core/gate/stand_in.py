"""What a rule against the champion compares with where no champion was measured."""

from collections.abc import Collection
from dataclasses import replace

from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, Evidence
from fairrec_core.evidence.store import Key
from fairrec_core.gate.rules import Rule

IS_CHAMPION = Key(CANDIDATE, "is_champion")  # a fact: the champion's recipe, fitted on this data, is the candidate


def reference_model(rule: Rule, evidence: Evidence, refused: Collection[str]) -> tuple[str | None, Evidence]:
    """The role that `rule` compares with, and the evidence that holds its sums.

    The baseline is a floor under accuracy. Its gaps are no measure of the champion's, so a candidate that is the
    champion keeps its own.
    """
    if rule.against != CHAMPION or CHAMPION in evidence.models or CHAMPION in refused:
        return rule.against, evidence
    if rule.max_gap_growth is None or IS_CHAMPION not in evidence.facts:
        return BASELINE, evidence
    cells = {key._replace(model=CHAMPION): sums for key, sums in evidence.cells.items() if key.model == CANDIDATE}
    items = {key._replace(model=CHAMPION): sums for key, sums in evidence.items.items() if key.model == CANDIDATE}
    return CHAMPION, replace(evidence, cells=evidence.cells | cells, items=evidence.items | items)
