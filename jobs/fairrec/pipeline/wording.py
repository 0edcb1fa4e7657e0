"""A step's result as sentences, which the command line prints and Airflow logs."""

from fairrec.pipeline.context import StepResult
from fairrec.pipeline.outputs import PromoteOutput

_NEEDLESS = {
    "observed": "The gate is in observe mode, so nothing is promoted.",
    "promoted_before": "Run {run_id} was promoted before, so nothing changes.",
    "outdated": "The model passed, but the champion of {entry.day} is newer, and stays.",
    "settled": "The model passed, but it only repeats the night that the {entry.action} by {entry.who} settled.",
}


def sentences(result: StepResult) -> list[str]:
    facts = result.facts
    if not isinstance(facts, PromoteOutput):
        return result.notes
    if facts.needless:
        said = _NEEDLESS[facts.needless].format(run_id=facts.run_id, entry=facts.entry)
    elif facts.entry:
        said = f"Model {facts.entry.model_id} is now the champion of {facts.entry.name}."
    elif facts.untested:
        said = (
            f"The model passed and waits for an experiment. Serve it to some users, and log {facts.untested} in the "
            "column that experiment.arm names. `fairrec monitor` promotes it once that arm passes."
        )
    else:
        said = f"The model passed and waits for `fairrec approve {facts.run_id}`."
    return [said, *result.notes]
