"""Judges a day: what was served, the arms of an experiment, and the champion's own scores. It acts on a breach."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import pyarrow.dataset as ds

from fairrec.config import Config
from fairrec.operations.monitoring.alerts import Breach, breaches_of, notify
from fairrec.operations.monitoring.champion import judge_champion
from fairrec.operations.monitoring.experiments import Arms, judge_arms, promote_passed
from fairrec.operations.monitoring.result import Monitoring
from fairrec.operations.monitoring.rollback import roll_back
from fairrec.operations.monitoring.runs import draft_run
from fairrec.operations.monitoring.served import judge_served
from fairrec.pipeline.runner import RunListener, run_ingest, watch
from fairrec.pipeline.steps.plan import last_finished_day
from fairrec.registry.ledger import Entry, Ledger
from fairrec.registry.models import ExternalModel
from fairrec.registry.monitoring import MonitoredDay, entry_serving
from fairrec.registry.successors import usable
from fairrec.warehouse import Warehouse
from fairrec.warehouse.surfaces import Events, shows_what_was_served
from fairrec_core.errors import InputError, NotYetError
from fairrec_core.evidence import CONTROL
from fairrec_core.gate import Rule
from fairrec_core.metrics import metric_named

OF_NEW_ITEMS = {"cold_lists", "new_items"}


def monitor(config: Config, day: date | None, listener: RunListener) -> Monitoring:
    """The log comes first, so that nothing delays a rollback or an alert."""
    warehouse = Warehouse(config.warehouse)
    watch(listener, "ingest", partial(run_ingest, config, day))
    events = Events(warehouse, config.surface)
    events.require_some()
    days = events.days()
    found = Monitoring(day or last_finished_day(config, days))
    if days and found.day not in days:
        error = NotYetError if found.day > days[-1] else InputError
        raise error(f"{events} has no event of {found.day}. Look for late logs, or choose another day.")
    ledger = Ledger(warehouse, config.name)
    latest = ledger.champion(found.day)
    serving = entry_serving(ledger.entries(), found.day, config.sources.timezone)
    found.champion_id = serving.model_id if serving else None

    if days and shows_what_was_served(config.sources, events, ds.field("day") == found.day):
        _judge_the_log(config, found, serving)
    elif days and shows_what_was_served(config.sources, events, ds.field("day") < found.day):
        found.gaps.append(
            f"The logs of {found.day} hold only clicks, and those of earlier days hold all that was served. "
            "Look for the late or lost logs of its impressions, and run the day again."
        )
    else:
        why = "The logs have no times" if not days else "The logs hold only clicks or ratings"
        said = f"{why}, so they do not show what was served on a day."
        (found.gaps if any(rule.severity == "block" for rule in config.monitor.rules) else found.notes).append(said)
    try:
        _judge_the_champion(config, found, serving, latest, listener)
    except InputError as error:
        if not found.breaches:
            raise
        found.actions.append(f"The champion could not be measured: {error}")
    return found


def _judge_the_log(config: Config, found: Monitoring, serving: Entry | None) -> None:
    arms = config.experiment and Arms(config, config.experiment, draft_run(config, "experiment", found.day, serving))
    draft = draft_run(config, "served", found.day, serving)
    served = judge_served(config, draft, serving, arms.treatments if arms else ())
    found.judged.append(served)
    if served.breaches and config.monitor.rollback:
        done = roll_back(config, served)
        found.rollback = done.entry
        found.actions += done.notes
    _raise_alarm(config, found, breaches_of(served))
    if arms:
        _judge_the_experiment(config, found, arms)
    elif labels := [rule.title for rule in config.monitor.rules if rule.against == CONTROL]:
        found.notes.append(f"Not checked, as the config has no `experiment` section: {'; '.join(labels)}.")


def _judge_the_experiment(config: Config, found: Monitoring, arms: Arms) -> None:
    column = arms.settings.arm
    if not arms.treatments:
        found.notes.append(f"No experiment ran on {found.day}: {column} names no treatment.")
    elif arms.lacks_control:
        found.gaps.append(
            f"The experiment has no control on {found.day}, as {column} is only {', '.join(sorted(arms.first_days))}. "
            "Set experiment.control to its label, or log the champion's model id."
        )
    else:
        try:
            found.looks += judge_arms(arms)
        except InputError as error:  # the day's other findings must still be told
            found.gaps.append(f"The experiment could not be judged: {error}")
        found.gaps += _faults(found.looks)
        _raise_alarm(config, found, [breach for look in found.looks for breach in breaches_of(look)])
        found.actions += promote_passed(arms, found.looks)


def _faults(looks: Sequence[MonitoredDay]) -> list[str]:
    """No number of further days would settle such an experiment."""
    experiments = [look.decision.experiment for look in looks]
    faults = dict.fromkeys(fault for one in experiments if one for fault in one.faults())
    return [f"The arms cannot be compared: {fault}." for fault in faults]


def _judge_the_champion(
    config: Config, found: Monitoring, serving: Entry | None, latest: Entry | None, listener: RunListener
) -> None:
    """After a night that promoted, the model that never saw the day is the one that served on it."""
    warehouse = Warehouse(config.warehouse)
    if latest and latest.model_id:
        _check_age(config, found, usable(warehouse, latest.model_id).manifest.origin.seen.through)
    entry = serving if serving and serving.model_id else latest
    champion = usable(warehouse, entry.model_id) if entry and entry.model_id else None
    why = f"{config.name} has no champion"
    if isinstance(champion, ExternalModel):
        why = "the champion's scores come from outside fairrec"
    elif entry and champion and config.gate.rules:
        found.judged.append(judge_champion(config, found.day, entry, champion, listener))
        _raise_alarm(config, found, breaches_of(found.judged[-1]))
        why = "the champion has learned from the items that stand in for new ones"
        if unmeasured := [rule for rule in _left_out(config, found) if _is_owed(rule)]:
            found.gaps.append(
                f"The champion has learned from the events up to {found.day}, so these rules cannot be judged on it: "
                f"{'; '.join(rule.title for rule in unmeasured)}. That takes a later day of logs, with times."
            )
            return
    if left_out := _left_out(config, found):
        found.notes.append(f"Left to the nights, as {why}: {'; '.join(rule.title for rule in left_out)}.")


def _left_out(config: Config, found: Monitoring) -> list[Rule]:
    judged = {result.rule for one in found.judged for result in one.decision.verdict.results}
    return [rule for rule in config.gate.rules if rule.label not in judged]


def _is_owed(rule: Rule) -> bool:
    """A release has learned from the items that stand in for new ones, so no day could ever judge it on those."""
    return rule.severity == "block" and OF_NEW_ITEMS.isdisjoint(metric_named(rule.metric).needs)


def _check_age(config: Config, found: Monitoring, seen_through: date) -> None:
    limit = config.monitor.max_age_days
    age = (found.day - seen_through).days
    if limit is not None and age > limit:
        found.too_old = True
        reason = (
            f"The champion has seen no event after {seen_through}, which is {age} day{'s' * (age != 1)} before "
            f"{found.day}, and monitor.max_age_days is {limit}. `fairrec history` shows why no night has replaced it."
        )
        _raise_alarm(config, found, [Breach("max_age_days", None, reason, subject="age")])


def _raise_alarm(config: Config, found: Monitoring, breaches: list[Breach]) -> None:
    found.breaches += breaches
    found.actions += notify(config, found.day, breaches, found.actions)
