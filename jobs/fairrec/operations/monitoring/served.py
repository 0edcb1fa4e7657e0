"""Judges one day's logged impressions, whoever served them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from itertools import pairwise

from fairrec.config import Config
from fairrec.decision import Decision
from fairrec.operations.monitoring.drift import Reference, drift_rules, watched
from fairrec.operations.monitoring.runs import decided, digest, lineage_of
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.steps.report import report
from fairrec.pipeline.traffic import LoggedTraffic
from fairrec.registry.ledger import Entry, Ledger
from fairrec.registry.monitoring import MonitoredDay, entry_serving, monitored_days
from fairrec.registry.trends import NIGHTS, trend_of
from fairrec.report.record import ChangeRow
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import CANDIDATE
from fairrec_core.gate import Gate
from fairrec_core.gate.explain import number


def judge_served(config: Config, draft: Run, serving: Entry | None, treatments: Sequence[str]) -> MonitoredDay:
    """The rows of `treatments` are left out, as the champion did not serve them."""
    run_id = digest(draft.run_id, sorted(treatments))
    run = replace(draft, run_id=run_id, inputs_id=run_id)
    night = RunContext(Warehouse(config.warehouse), run, spark_settings=config.spark)
    found = decided(night, "served", partial(_judge, config, night, serving, treatments))
    report(night)
    return found


def _judge(config: Config, night: RunContext, serving: Entry | None, treatments: Sequence[str]) -> Decision:
    run = night.run
    traffic = LoggedTraffic(night, run.day)
    traffic.write_population()
    measures = [*config.log_measures_of(night.dataset.items), *watched(config)]
    evidence = traffic.evidence(measures, without=treatments)

    first = run.day - timedelta(NIGHTS)
    earlier = monitored_days(night.warehouse, config.name, first, run.day - timedelta(1), ["served"])
    gated = _gate_decision(night.warehouse, serving)
    drift = dict(drift_rules(config, list(_references(config, gated, earlier)), evidence))
    gate = config.served_gate.model_copy(update={"rules": (*config.served_gate.rules, *drift)})
    notes = [*drift.values(), *(_as_gated(gated, gate) if gated else ())]
    if treatments:
        notes.append(f"The rows of the experiment's treatments are judged apart: {', '.join(treatments)}.")
    if not traffic.has_history:
        notes.append("No click is older than this day, so popularity and users' tastes are not measured.")
    return Decision.judge(
        gate,
        evidence,
        measures,
        subject="traffic",
        name=run.name,
        day=run.day,
        run_id=run.run_id,
        models={CANDIDATE: run.champion_id} if run.champion_id else {},
        notes=notes,
        lineage={"Champion": run.champion_id or "none"} | lineage_of(night, run.day),
        trend=trend_of(earlier, gate),
        changes=list(_changes(config, first, run.day)),
    )


def _gate_decision(warehouse: Warehouse, serving: Entry | None) -> Decision | None:
    """The one that judged the champion. An adopted model has none."""
    runs = Run.find(warehouse, run_id=serving.run_id) if serving and serving.model_id and serving.run_id else []
    return Decision.read(RunContext(warehouse, runs[0]).decision_folder) if runs else None


def _references(config: Config, gated: Decision | None, earlier: Sequence[MonitoredDay]) -> Iterator[Reference]:
    if (max_drift := config.monitor.max_drift) is None:
        return
    if gated:
        yield Reference.of_gate(gated, max_drift)
    # However long a breach lasts, its days never become the norm.
    if sound := [one for one in earlier if one.outcome != "fail"]:
        yield Reference.of_day(sound[-1].decision, max_drift)


def _as_gated(gated: Decision, gate: Gate) -> Iterator[str]:
    labels = {rule.label for rule in gate.rules}
    for row in gated.rule_rows:
        if row["rule"] in labels and row["value"] is not None:
            yield f"For `{row['rule']}`, the gate measured {number(row['value'])} on {gated.day}."


def _changes(config: Config, first: date, last: date) -> Iterator[ChangeRow]:
    """A chart draws a change after its day, so that is the last one which the champion before it served."""
    entries = Ledger(Warehouse(config.warehouse), config.name).entries()
    days = [first + timedelta(number) for number in range((last - first).days + 1)]
    serving = [entry_serving(entries, day, config.sources.timezone) for day in days]
    for day, (before, after) in zip(days, pairwise(entry.entry if entry else 0 for entry in serving), strict=False):
        for entry in entries[before:after]:
            yield ChangeRow(day=day, action=entry.action, model_id=entry.model_id)
