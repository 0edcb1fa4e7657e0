"""Applies retention, compacts and vacuums. The ledger and the verdicts of decisions are never touched."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from functools import partial

from fairrec.config import Config
from fairrec.ingest.binding import require_own_tables
from fairrec.ingest.staging import clear_staging
from fairrec.io.files import exists
from fairrec.operations import traces
from fairrec.operations.forget import stop_serving
from fairrec.operations.pruning import prune_models, prune_work
from fairrec.operations.redaction import redact_decisions
from fairrec.operations.retention import RetentionPlan, plan_retention
from fairrec.pipeline.context import RunContext, StepResult, spark_for
from fairrec.pipeline.runner import recorded, result_path
from fairrec.registry.forgotten import last_forgotten
from fairrec.registry.ledger import TURN
from fairrec.spark import upkeep
from fairrec.spark.erasing import OF_RUNS, OF_SOURCES, erase_from_runs
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import INPUTS, Run
from fairrec.warehouse.scrubbing import scrub_stored_configs
from fairrec_core.errors import InputError

EXPIRING = (*OF_RUNS, "splits", "evidence")
# Ingest writes the inputs compact, and another version of one would make a new run of an unchanged night.
COMPACTED = (*OF_RUNS, "quality", "quarantine")
OF_SPARK = tuple(dict.fromkeys([*EXPIRING, *COMPACTED, *INPUTS, *OF_SOURCES, "metrics"]))
OF_DELTA_RS = ("runs", "trials", "verdicts", "forgotten", "files")
OLD_FILES = timedelta(days=7)  # as Delta's default: a reader may still be on the version that has them


def maintain(config: Config) -> StepResult:
    Warehouse(config.warehouse).require_existing()
    return recorded(result_path("maintain", config), partial(_maintain, config))


def _maintain(config: Config) -> StepResult:
    warehouse = Warehouse(config.warehouse)
    with warehouse.lock("ingest"):  # so no table of the logs changes, nobody is forgotten and no night is planned
        require_own_tables(warehouse)
        notes, problems = stop_serving(config)
        with warehouse.lock(TURN):
            found = plan_retention(config)
            models, damaged = prune_models(warehouse, found)
        forgot = last_forgotten(warehouse)
        stale = [run for run in (*found.kept, *found.expired) if forgot and _is_stale(warehouse, run, forgot)]
        purge = bool(stale) or bool(forgot and forgot > found.at - OLD_FILES)
        if scrubbed := scrub_stored_configs(warehouse):
            notes.append(f"Runs whose stored config lost its private values: {scrubbed:,}.")
        if forgot:
            purge |= traces.clear_traces(spark_for(config), warehouse, found, forgot)
        expired = _tend_tables(config, found, stale)
        shared = {table: path for table in OF_SPARK if (path := upkeep.foreign_file(warehouse, table))}
        notes += _vacuum(config, found, purge, shared)
        problems = [f"a champion cannot be read: {problem}" for problem in problems]
        problems += [
            f"{path} is not fairrec's, so the old files of {table} stay: a vacuum would delete it. Move it elsewhere."
            for table, path in shared.items()
        ]
        try:
            if forgot and (redacted := redact_decisions(warehouse)):
                notes.append(f"Decisions of format 1 that lost their sums and small segments: {redacted:,}.")
        except InputError as error:
            damaged.append(str(error))
        prune_work(warehouse, found, stale)
        clear_staging(warehouse)
    notes.append(f"Runs whose rows and files were removed: {expired:,}. Models removed: {models:,}.")
    notes += [
        f"Run {run.run_id} of {run.name} is unfinished, so its files stay, and they may hold a forgotten user. "
        "Maintain again when it has a verdict, or after retention.unfinished_days."
        for run in found.unfinished
        if forgot and run.planned_at < forgot
    ]
    if problems:
        raise InputError(" ".join([*problems, "All else is done.", *notes, *damaged]))
    return StepResult(notes=[*notes, *damaged], facts={"runs_removed": expired, "models_removed": models})


def _is_stale(warehouse: Warehouse, run: Run, forgot: datetime) -> bool:
    """Whether it began before a user was forgotten, and no maintenance has cleared it since."""
    if run.planned_at > forgot:
        return False
    night = RunContext(warehouse, run)
    return exists(night.dataset.folder if run.decided_in(warehouse) else night.folder)


def _tend_tables(config: Config, found: RetentionPlan, stale: Collection[Run]) -> int:
    """Returns how many runs lost their rows."""
    warehouse, spark, removed = Warehouse(config.warehouse), spark_for(config), set()
    if stale:  # a run that was under way has written rows of the forgotten since
        erase_from_runs(spark, warehouse)
    for table in EXPIRING:
        if expired := upkeep.files_by_run(warehouse, table).keys() & {run.run_id for run in found.expired}:
            upkeep.delete_runs(spark, warehouse, table, expired)
            removed |= expired
    for table in COMPACTED:
        upkeep.compact(spark, warehouse, table, {run.run_id for run in found.kept})
    for table in OF_DELTA_RS:
        with warehouse.lock(table):
            if (small := warehouse.table(table)) is not None:
                small.optimize.compact()
    return len(removed)


def _vacuum(config: Config, found: RetentionPlan, purge: bool, spared: Collection[str]) -> Iterator[str]:
    warehouse = Warehouse(config.warehouse)
    ages = dict.fromkeys((*OF_SOURCES, *OF_RUNS, *traces.TABLES) if purge else (), timedelta(0))
    for table in OF_DELTA_RS:
        with warehouse.lock(table):
            if (small := warehouse.table(table)) is not None:
                hours = ages.get(table, OLD_FILES) // timedelta(hours=1)
                small.vacuum(hours, dry_run=False, enforce_retention_duration=False)
    for table in OF_SPARK:
        if table in spared or (version := warehouse.version(table)) is None:
            continue
        pins = [
            run for run in found.unfinished if table in INPUTS and run.row[f"{table}_version"] not in (None, version)
        ]
        if pins:
            yield f"The old files of {table} stay, because the unfinished run {pins[0].run_id} reads them."
        else:
            upkeep.vacuum(spark_for(config), warehouse, table, ages.get(table, OLD_FILES))
