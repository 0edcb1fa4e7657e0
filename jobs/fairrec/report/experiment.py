"""What a report says of an A/B test."""

from fairrec.report.record import Record
from fairrec_core.evidence.differences import Difference
from fairrec_core.gate.budget import as_percent
from fairrec_core.gate.experiment import Experiment
from fairrec_core.gate.explain import counted, number


def experiment_notes(experiment: Experiment, stated: float) -> list[str]:
    """The arms, the level at which they were judged, and the size that they need. `stated` is the gate's confidence."""
    unit = experiment.unit
    arms = ", ".join(f"{arm} has {counted(size, unit)}" for arm, size in experiment.sizes.items())
    notes = [f"{experiment.treatment} is compared with {experiment.control}. Of the arms, {arms}."]
    if experiment.in_two_arms:
        notes.append(f"{unit.capitalize()}s left out because they are in two arms: {experiment.in_two_arms:,}.")
    if experiment.look is None:
        look = "With `error_budget: per_decision`, the error rate holds only if this is the only look"
    elif experiment.days:
        look = f"This is look {experiment.look:,}, so one look a day keeps the error rate"
    else:
        look = f"The log has no times, so this counts as look {experiment.look:,} of daily ones. Add `time` to it"
    shared = f", shared among {experiment.treatments} treatments" if experiment.treatments > 1 else ""
    notes.append(f"Rules are judged at {as_percent(experiment.confidence(stated))} confidence{shared}. {look}.")
    return [*notes, *filter(None, [size_needed(experiment)])]


def size_needed(experiment: Experiment) -> str | None:
    if experiment.users_needed is None:
        return None
    return (
        f"For a treatment that equals its control to pass 9 times in 10, the experiment needs about "
        f"{counted(experiment.users_needed, experiment.unit)} in all, and it has {sum(experiment.sizes.values()):,}."
    )


def main_differences(record: Record) -> list[Difference]:
    """Those of the rules' metrics and attributes or, without rules, the overall ones."""
    every = record.experiment.differences if record.experiment else ()
    ruled = {(rule.measured, by) for rule in record.gate.rules for by in (None, rule.slicing.name)}
    return [one for one in every if ((one.metric, one.attribute) in ruled if ruled else one.attribute is None)]


def signed(value: float) -> str:
    """
    >>> signed(0.25), signed(-0.001), signed(0)
    ('+0.250', '-0.0010', '0.000')
    """
    return f"+{number(value)}" if value > 0 else number(value)


def likely(difference: Difference) -> str:
    if difference.low is None or difference.high is None:
        return ""
    return f"{signed(difference.low)} to {signed(difference.high)}"
