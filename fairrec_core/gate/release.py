"""Judges a release: the candidate's recipe, fitted again on the data that was held out to judge it.

The release has seen the held-out clicks, so the rules that read them rest on the judged fit alone. Every other rule
must hold for both fits. A pass needs all of these, so a second fit adds nothing to the error rate.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fairrec_core.evidence import CANDIDATE, CHAMPION, RELEASE, Evidence
from fairrec_core.evidence.joins import stated, tally_of
from fairrec_core.evidence.store import Key
from fairrec_core.gate.decide import decide
from fairrec_core.gate.outcomes import OVERLAP_DEPTH, Outcome, Overlap, RuleResult, Verdict
from fairrec_core.gate.rules import Gate, Rule
from fairrec_core.metrics import Observations, metric_named
from fairrec_core.metrics.exposure_ratio import CLICK_SHARE

HELD_OUT = {"truth", "cold_truth", "cold_lists", "new_items", "predictions"}
UNSHARED = "unshared_slots"
AS_SERVED = Key(CHAMPION, "without_truth")  # a fact: the champion was measured only to be set beside the release
Sums = TypeVar("Sums")


def needs_held_out(metric: str, *, observational: bool = False) -> bool:
    """Whether the metric reads what a release has learned from.

    Args:
        metric: Its name.
        observational: Whether the pairs come from ordinary traffic. A release never trains on the gate's others.

    >>> [needs_held_out(name) for name in ("ndcg@10", "mdg_all", "exposure_share@10", "inter_group_accuracy")]
    [True, True, False, False]
    """
    needs = metric_named(metric).needs
    return not HELD_OUT.isdisjoint(needs) or (observational and "pairs" in needs)


def holds_for_release(rule: Rule, *, observational: bool = False) -> bool:
    """Whether a release is judged on it. An exposure ratio takes from the clicks only shares that no model changes."""
    return rule.reference is not None or not needs_held_out(rule.metric, observational=observational)


def _with_the_clicks(evidence: Evidence) -> Evidence:
    """Gives every model the shares of the held-out clicks, which were summed with the judged fit."""
    clicks = {key: cells for key, cells in evidence.cells.items() if key[:2] == (CANDIDATE, CLICK_SHARE)}
    shared = {key._replace(model=model): cells for model in evidence.models for key, cells in clicks.items()}
    return replace(evidence, cells=evidence.cells | shared)


def count_overlap(judged: Observations, release: Observations) -> Evidence:
    """For some whole users, the slots that the two fits' lists could share, and those that they do not.

    A sound release differs where it knows more. So only users with a history in `judged` count, and neither the items
    that the judged fit has not learned from, nor those that the release's list had to leave out.
    """
    assert judged.history is not None and release.history is not None
    earlier = judged.top(OVERLAP_DEPTH)
    later = release.top(OVERLAP_DEPTH)
    shared = earlier.multiply(later).sum(axis=1)
    still_open = earlier.sum(axis=1) - earlier.multiply(release.history > judged.history).sum(axis=1)
    possible = np.minimum(still_open, later @ judged.items.warm)
    known = np.diff(judged.history.indptr) > 0
    return stated(RELEASE, UNSHARED, np.maximum(possible - shared, 0)[known].sum(), possible[known].sum())


def decide_release(
    gate: Gate,
    evidence: Evidence,
    *,
    refused: Mapping[str, str] | None = None,
    observational: bool = False,
    attempt: int | None = None,
) -> Verdict:
    """Judge the candidate and its release. A rule's result is the release's, unless the judged fit's is worse.

    Args:
        gate: The rules and their settings.
        evidence: The sums of both fits and of the reference models, with those of `count_overlap`.
        refused: For each model that must not be compared with, the reason why.
        observational: Whether the pairs come from ordinary traffic.
        attempt: Its number since the last promotion. Both fits are one attempt.
    """
    as_served = AS_SERVED in evidence.facts
    of_judged = _renamed(evidence, {CHAMPION: None}) if as_served else evidence
    verdict = decide(gate, of_judged, refused=refused, observational=observational, attempt=attempt)
    rules = tuple(rule for rule in gate.rules if holds_for_release(rule, observational=observational))
    in_its_place = _renamed(_with_the_clicks(evidence), {CANDIDATE: None, RELEASE: CANDIDATE})
    again = decide(gate.model_copy(update={"rules": rules}), in_its_place, refused=refused, attempt=attempt)
    of_release = dict(zip(rules, again.results, strict=True))
    results = []
    for rule, judged in zip(gate.rules, verdict.results, strict=True):
        release = of_release.get(rule)
        if release and as_served and rule.against == CHAMPION:  # the judged fit had only the baseline to meet
            results.append(replace(release, fit="release", reason=f"{release.reason} This rests on the release."))
        else:
            results.append(_worse(judged, release))
    unshared = tally_of(evidence, RELEASE, UNSHARED)
    overlap = Overlap(1 - unshared.share if unshared.of else None, gate.min_overlap)
    return replace(verdict, results=tuple(results), overlap=overlap).with_outcome()


def _renamed(evidence: Evidence, roles: Mapping[str, str | None]) -> Evidence:
    """With some models under another role, or with None left out."""

    def moved(sums: dict[Key, Sums]) -> dict[Key, Sums]:
        others = {key: value for key, value in sums.items() if key.model not in roles}
        return others | {
            key._replace(model=role): value for key, value in sums.items() if (role := roles.get(key.model or ""))
        }

    return replace(evidence, cells=moved(evidence.cells), items=moved(evidence.items), facts=moved(evidence.facts))


def _worse(judged: RuleResult, release: RuleResult | None) -> RuleResult:
    if release is None:
        said = "This rests on the judged fit, as the release has learned from the held-out data."
        return replace(judged, fit="judged", reason=f"{judged.reason} {said}")
    if release.outcome != Outcome.worst([judged.outcome, release.outcome]):
        return replace(judged, fit="judged", reason=f"{judged.reason} This rests on the judged fit; {_how(release)}.")
    said = f"This rests on the release; {_how(judged, 'the judged fit')}."
    return replace(release, fit="release", reason=f"{release.reason} {said}")


def _how(result: RuleResult, fit: str = "the release") -> str:
    verb = {Outcome.PASS: "meets", Outcome.INCONCLUSIVE: "cannot be shown to meet", Outcome.FAIL: "breaks"}
    return f"{fit} {verb[result.outcome]} the rule"
