"""From a log of impressions to a decision, or to one for each treatment of an experiment."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fairrec.audit.inputs import Loader
from fairrec.audit.loading import Table
from fairrec.audit.served import Served, attributes_in_log, load_served
from fairrec.decision import Decision
from fairrec.io.readers import as_labels
from fairrec_core.data import Slicing
from fairrec_core.errors import InputError
from fairrec_core.evaluation import EvalSpec
from fairrec_core.evaluation.traffic import Traffic, complete_traffic, reads_log, sum_traffic
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, CONTROL, Measure
from fairrec_core.evidence.logs import days_in
from fairrec_core.gate import Gate, Outcome, Rule
from fairrec_core.gate.experiment import MAX_IN_TWO_ARMS, Design, compare_arms, split_of
from fairrec_core.gate.next_steps import Circumstances
from fairrec_core.metrics import metric_named

INPUTS = {  # what gives each need of a metric
    "positions": "a column `position`",
    "engagement": "a column `engagement`",
    "popularity": "history",
    "history": "history",
    "categories": "items with categories",
    "creators": "items with creator_id",
    "new_items": "items marked as cold",
}
NO_MODELS = dict.fromkeys((CHAMPION, BASELINE), "a log holds no other model's output to compare with")


@dataclass(frozen=True)
class LogRequest:
    """What `audit` was asked of a log."""

    gate: Gate
    slicings: Sequence[Slicing]
    measures: Sequence[Measure]
    uncounted: Sequence[str]  # the metrics that were dropped for want of a catalogue
    spec: EvalSpec
    arm: str | None
    design: Design | None
    name: str
    models: Mapping[str, str]


def design_of(
    is_log: bool, arm: str | None, control: object, split: Mapping[Any, float] | None, max_in_two_arms: float | None
) -> Design | None:
    """None unless it is an A/B test. A label may be given as the number or the truth value that a frame holds."""
    if (arm, control, split, max_in_two_arms) == (None, None, None, None):
        return None
    if not (is_log and arm) or control is None:
        raise InputError("an A/B test needs `impressions`, their column `arm`, and the label of the `control`.")
    shares = split and {_label(label): share for label, share in split.items()}
    return Design(_label(control), shares or None, MAX_IN_TWO_ARMS if max_in_two_arms is None else max_in_two_arms)


def _label(given: object) -> str:
    return as_labels(pa.table({"arm": [given]}), "arm", "the arms")[0].as_py() or ""


def audit_log(impressions: Table, shared: Mapping[str, Table], loader: Loader, asked: LogRequest) -> Decision:
    """Of several treatments it returns the worst one's decision, which holds all."""
    gate = asked.gate
    design = asked.design
    spec = asked.spec
    slicings = asked.slicings
    measures = list(dict.fromkeys([*asked.measures, *gate.measures]))
    _require_every_group(gate, attributes_in_log(shared, slicings), design is not None)
    served = load_served(loader, impressions, shared, slicings, arm=asked.arm, ruled=gate.measures)
    traffic = served.traffic if design is None else _with_control_first(served.traffic, design)
    truth = served.truth
    sums = sum_traffic(spec, truth, traffic, measures)
    evidence = complete_traffic(sums, spec, truth.items, truth.users, measures, has_users=served.has_users)
    evidence |= served.joins
    description: dict[str, Any] = {
        "circumstances": Circumstances(days=days_in(evidence) or None, missing=_missing, dead_ends=_offline(gate)),
        "refused": NO_MODELS,
        "notes": [*_not_measured(served, measures, asked.uncounted), *served.notes],
        "lineage": {**served.lineage, "cut-offs": f"k {spec.k}"},
        "models": ({CANDIDATE: served.checksum[:16]} if served.checksum else {}) | dict(asked.models),
    }
    if design is None:
        return Decision.judge(gate, evidence, measures, name=asked.name, subject="traffic", **description)
    treatments = {}
    for experiment, own in compare_arms(gate, evidence, design):
        description["models"] = {CANDIDATE: experiment.treatment, CONTROL: experiment.control} | dict(asked.models)
        title = f"{asked.name}: {experiment.treatment}"
        decision = Decision.judge(gate, own, measures, name=title, experiment=experiment, **description)
        treatments[experiment.treatment] = decision
    worst = max(treatments.values(), key=lambda one: list(Outcome).index(one.verdict.outcome or Outcome.PASS))
    return replace(worst, treatments=treatments)


def _require_every_group(gate: Gate, logged: Sequence[str], is_experiment: bool) -> None:
    """A log knows only the items that were shown. In an experiment, the control shows the others."""
    for rule in () if is_experiment else gate.rules:
        from_log = set(Slicing(rule.slicing.item).attributes) & set(logged)
        if from_log and metric_named(rule.measured).is_share and (not rule.named_segments or rule.reference):
            raise InputError(
                f"a rule on {rule.metric} by {rule.slicing.name} must know the groups that were never shown too. "
                "Give `items`."
            )


def _with_control_first(traffic: Traffic, design: Design) -> Traffic:
    assert traffic.arm is not None
    arms = list(split_of(design, traffic.arms))
    places = np.array([arms.index(label) for label in traffic.arms], np.int16)
    return replace(traffic, arm=places[traffic.arm], arms=arms)


def _offline(gate: Gate) -> dict[str, str]:
    """The next step for each rule that no log can settle."""
    steps = {}
    for rule in gate.rules:
        if rule.against in NO_MODELS:
            steps[rule.label] = "Judge it on the models' own lists or, in an A/B test, write `against: control`."
        if not reads_log(rule.measured):
            steps[rule.label] = f"No log gives {rule.metric}. Judge it on the model's own output, or bound click_rate."
    return steps


def _missing(rule: Rule, role: str | None) -> str | None:
    if role == CONTROL:
        return "Name the log's column of the arms and the control, as in --arm variant --control A."
    wanted = [INPUTS[need] for need in metric_named(rule.measured).needs if need in INPUTS]
    return (
        f"Give {' and '.join(wanted)}."
        if wanted
        else "Check that the log has clicks, and impressions within the cut-off."
    )


def _not_measured(served: Served, measures: Sequence[Measure], uncounted: Sequence[str]) -> Iterator[str]:
    seen = served.observations(1)
    names = dict.fromkeys(name for name, _ in measures)
    missing = defaultdict(list, {"items": list(dict.fromkeys(uncounted))} if uncounted else {})
    for name in names:
        if not reads_log(name):
            missing["a model's own output"].append(name)
        elif absent := [
            INPUTS[need] for need in metric_named(name).needs if need in INPUTS and getattr(seen, need) is None
        ]:
            missing[" and ".join(absent)].append(name)
    yield from (f"Not measured, for want of {absent}: {', '.join(lost)}." for absent, lost in missing.items())
    if "position" not in served.traffic.logged:
        yield "The log has no positions, so every impression counts, whatever the cut-off."
    if served.truth.clicks is None and any(name.startswith("exposure_ratio") for name in names):
        whose = "log's own clicks, which follow what was shown" if served.traffic.arm is None else "control's clicks"
        yield f"exposure_ratio is relative to the {whose}. For other clicks, give `truth`."
