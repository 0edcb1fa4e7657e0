"""Takes a day's look at an A/B test, and promotes a waiting model whose arm passes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property, partial

from pyspark.sql import functions as F

from fairrec.config import Config
from fairrec.config.monitor import Experiment
from fairrec.decision import Decision
from fairrec.operations.monitoring.runs import decided, digest, lineage_of
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import run_step
from fairrec.pipeline.steps.promote import is_still_open
from fairrec.pipeline.traffic import LoggedTraffic
from fairrec.pipeline.wording import sentences
from fairrec.registry.ledger import Ledger
from fairrec.registry.monitoring import MonitoredDay, entries_until, entry_serving, monitored_days
from fairrec.registry.successors import line_of
from fairrec.registry.trends import NIGHTS, trend_of
from fairrec.spark.impressions import ARM, arm_days
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.errors import InputError
from fairrec_core.evidence import CANDIDATE, CONTROL, Measure
from fairrec_core.gate.experiment import MAX_ARMS, Comparison, Design, compare_arms
from fairrec_core.gate.next_steps import Circumstances

TREATMENT = "treatment"


@dataclass(frozen=True)
class Arms:
    """The arms that have impressions on the day of `draft`, a run that is not stored."""

    config: Config
    settings: Experiment
    draft: Run

    @cached_property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.config.warehouse)

    @cached_property
    def first_days(self) -> dict[str, date]:
        """By label."""
        night = RunContext(self.warehouse, self.draft, spark_settings=self.config.spark)
        events = LoggedTraffic(night, self.draft.day).events
        if self.settings.since:
            events = events.filter(F.col("day") >= self.settings.since)
        found = arm_days(events).filter(F.col("last") == self.draft.day).limit(MAX_ARMS + 1).collect()
        if len(found) > MAX_ARMS:
            raise InputError(
                f"on {self.draft.day}, {self.settings.arm} has more than {MAX_ARMS} labels, which is the limit for "
                "arms. Set experiment.arm to the attribute that says which arm served a row."
            )
        return {row[ARM]: row["first"] for row in found}

    @cached_property
    def treatments(self) -> list[str]:
        """A model that has been champion by that day is no treatment."""
        others = {self.settings.control, *self._champions(date.min)}
        return sorted(set(self.first_days) - others)

    def _champions(self, first: date) -> list[str]:
        """The ids of those that served from `first` on, the latest first."""
        entries = Ledger(self.warehouse, self.config.name).entries()
        timezone = self.config.sources.timezone
        oldest = entry_serving(entries, first - timedelta(1), timezone) if first > date.min else None
        served = entries_until(entries, self.draft.day, timezone)[oldest.entry - 1 if oldest else 0 :]
        return list(dict.fromkeys(entry.model_id for entry in reversed(served) if entry.model_id))

    def control_from(self, first: date) -> list[str]:
        labels = [self.settings.control] if self.settings.control else self._champions(first)
        return sorted(labels, key=lambda label: label not in self.first_days)

    @cached_property
    def waiting(self) -> dict[str, Run]:
        """By model id, the nights that passed and that the ledger would still take."""
        name = self.config.name
        rows = self.warehouse.rows(
            "verdicts", columns=["run_id", "model_id"], name=name, verdict="pass", mode="enforce"
        )
        releases = {row["run_id"]: row["model_id"] for row in rows}
        entries = Ledger(self.warehouse, name).entries()
        runs = [run for run in Run.find(self.warehouse, name=name) if run.run_id in releases]
        return {
            model_id: run
            for run in runs
            if is_still_open(self.warehouse, run, entries)
            for model_id in line_of(self.warehouse, releases[run.run_id])
        }

    @property
    def lacks_control(self) -> bool:
        return bool(self.treatments) and set(self.control_from(date.min)).isdisjoint(self.first_days)


def judge_arms(arms: Arms) -> Iterator[MonitoredDay]:
    """Each treatment on all its days so far. Those that began on one day are one experiment, and share its error."""
    together = defaultdict(list)
    for label in arms.treatments:
        together[arms.first_days[label]].append(label)
    for first, labels in together.items():
        yield from _judge_together(arms, first, labels)


def _judge_together(arms: Arms, first: date, labels: Sequence[str]) -> Iterator[MonitoredDay]:
    config = arms.config
    control = arms.control_from(first)
    nights = {}
    for label in labels:
        # A model's looks stay spent if `since` moves. Any other label then starts a new experiment.
        inputs_id = digest(arms.draft.name, label, None if label in arms.waiting else first)
        run = replace(arms.draft, run_id=digest(arms.draft.run_id, label), inputs_id=inputs_id)
        nights[label] = RunContext(arms.warehouse, run, spark_settings=config.spark)
    measured: dict[str, tuple[Comparison, list[Measure]]] = {}

    def judge(label: str) -> Decision:
        night = nights[label]
        if not measured:
            look = max((arms.draft.day - first).days + 1, *(_looks_taken(one) + 1 for one in nights.values()))
            measured.update(_compare(arms, night, first, control, labels, look))
        return _decide(arms, night, first, *measured[label])

    for label in labels:
        yield decided(nights[label], "experiment", partial(judge, label))


def _looks_taken(night: RunContext) -> int:
    earlier = Run.find(night.warehouse, inputs_id=night.run.inputs_id)
    return sum(run.day <= night.run.day and run.decided_in(night.warehouse) for run in earlier)


def _compare(
    arms: Arms, night: RunContext, first: date, control: Sequence[str], labels: Sequence[str], look: int
) -> dict[str, tuple[Comparison, list[Measure]]]:
    config = arms.config
    design = Design(control[0], _split(arms.settings, control[0], labels), arms.settings.max_in_two_arms)
    traffic = LoggedTraffic(night, first)
    traffic.write_population()
    measures = config.log_measures_of(night.dataset.items)
    evidence = traffic.evidence(measures, arms=[control, *([label] for label in labels)])
    comparisons = compare_arms(config.experiment_gate, evidence, design, look)
    return {one.experiment.treatment: (one, measures) for one in comparisons}


def _split(settings: Experiment, control: str, treatments: Sequence[str]) -> dict[str, float] | None:
    if (stated := settings.split) is None:
        return None
    shares = {}
    for label, kind in ((control, CONTROL), *((label, TREATMENT) for label in treatments)):
        if label not in stated and kind not in stated:
            raise InputError(f"experiment.split has no share for the arm {label!r}. State one for it, or for `{kind}`.")
        shares[label] = stated[label] if label in stated else stated[kind]
    return shares


def _decide(arms: Arms, night: RunContext, first: date, comparison: Comparison, measures: list[Measure]) -> Decision:
    run = night.run
    gate = arms.config.experiment_gate
    label = comparison.experiment.treatment
    days = (run.day - first).days + 1
    since = max(first, run.day - timedelta(NIGHTS))
    looks = monitored_days(night.warehouse, arms.config.name, since, run.day - timedelta(1), ["experiment"])
    return Decision.judge(
        gate,
        comparison.evidence,
        measures,
        circumstances=Circumstances(days=days),
        experiment=replace(comparison.experiment, days=days),
        subject="experiment",
        name=run.name,
        day=run.day,
        run_id=run.run_id,
        models={CANDIDATE: label} if label in arms.waiting else {},
        lineage={"Arm": label} | lineage_of(night, first),
        trend=trend_of([one for one in looks if one.run.inputs_id == run.inputs_id], gate),
    )


def promote_passed(arms: Arms, looks: Sequence[MonitoredDay]) -> list[str]:
    """Of several waiting models whose arms pass, the newest goes. `promote` itself checks the stored look."""
    labels = [look.decision.models.get(CANDIDATE) for look in looks if look.outcome == "pass"]
    runs = [arms.waiting[label] for label in labels if label in arms.waiting]
    if not (runs and arms.config.awaits_experiment):
        return []
    run = max(runs, key=lambda one: (one.day, one.planned_at))
    night = RunContext(arms.warehouse, replace(run, config_path=arms.config.path))
    try:
        return sentences(run_step(night, "promote"))
    except InputError as error:
        return [f"The model of {run.day} passed its experiment, and was not promoted: {error}"]
