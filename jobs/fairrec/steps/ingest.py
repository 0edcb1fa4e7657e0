"""Reads the new files of the sources into `events`, `items` and `users`, if they pass their checks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from datetime import date
from functools import partial

from pyspark.sql import SparkSession

from fairrec.config import Config
from fairrec.config.sources import EVENT_COLUMNS
from fairrec.ingest import commit
from fairrec.ingest.batch import ID_OF, Batch, read_batch
from fairrec.ingest.checks import Result, check_source, list_reasons
from fairrec.ingest.discovery import LOGS, Feed, File, discover
from fairrec.ingest.judging import judge_events, judge_volume
from fairrec.ingest.rebuild import Rebuilt, rebuild
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError

_SHOWN_FAILURES = 5


def ingest(config: Config, warehouse: Warehouse, spark: Callable[[], SparkSession], day: date | None) -> list[str]:
    """Returns sentences for the user. Paths with {day} are read up to `day`, or up to yesterday.

    `spark` is called only if there is something to read.
    """
    known = commit.known_files(warehouse)
    feeds = discover(config.sources, known, day)
    return _ingest_feeds(config, warehouse, spark(), feeds, known, day) if feeds else ["No new files."]


def _ingest_feeds(
    config: Config, warehouse: Warehouse, spark: SparkSession, feeds: list[Feed], known: list[File], day: date | None
) -> list[str]:
    with ExitStack() as cleanup:
        batch = read_batch(spark, warehouse, config.sources, feeds, known, cleanup)
        results = [each for parts in batch.sources for each in check_source(parts, batch.counts, known, config.quality)]
        rebuilt = None
        if all(result.success for result in results):
            rebuilt = rebuild(spark, warehouse, batch, config.sources.clicks, cleanup)
        if rebuilt and batch.days("impressions"):
            results += judge_events(spark, warehouse, config, batch, rebuilt)
            if any(file.kind == "impressions" for file in known):  # the first batch is the history itself
                results += judge_volume(warehouse, config, batch, rebuilt, day)
        if rebuilt and rebuilt.clicks:
            results.append(Result("orphan_clicks", None, True, str(rebuilt.orphans), "clicks with no impression yet"))

        day = day or max(filter(None, batch.days("impressions") | batch.days("clicks")), default=None)
        writes: list[Callable[[], None]] = [
            partial(commit.write_quality, spark, warehouse, batch, results, day),
            partial(commit.write_quarantine, warehouse, batch),
        ]
        if failures := [result.detail for result in results if not result.success]:
            _side_by_side(writes)
            raise InputError(_refusal(failures))

        if rebuilt:
            events = rebuilt.events.select(*EVENT_COLUMNS)
            writes.insert(0, partial(commit.write_days, events, warehouse, "events", rebuilt.days))
        if rebuilt and rebuilt.clicks:
            writes.append(partial(commit.write_days, rebuilt.clicks, warehouse, "clicks", batch.days("clicks")))
        writes += [
            partial(commit.write_entities, spark, warehouse, batch, kind) for kind in ID_OF if kind in batch.rows
        ]
        _side_by_side(writes)
        commit.write_files(spark, warehouse, batch, known)
        return _account(batch, rebuilt, known)


def _side_by_side(writes: list[Callable[[], None]]) -> None:
    """A small Delta commit mostly waits for one thread of the driver. Their order is free, as `files` comes last."""
    # The context holds our lease. Without it, a write would not notice that another ingest has taken over.
    with ThreadPoolExecutor(3) as pool:
        for done in [pool.submit(copy_context().run, write) for write in writes]:
            done.result()


def _refusal(failures: list[str]) -> str:
    more = len(failures) - _SHOWN_FAILURES
    lines = [*failures[:_SHOWN_FAILURES], *([f"{more} more are in the table `quality`."] if more > 0 else [])]
    return "\n- ".join(["The new files failed their checks, and `events` is as it was.", *lines])


def _account(batch: Batch, rebuilt: Rebuilt | None, known: list[File]) -> list[str]:
    sentences = []
    for kind in batch.rows:
        files = [file for file in batch.files if file.kind == kind]
        rows = sum(count.rows for count in batch.counted(kind))
        days = sorted({str(day) for day in batch.days(kind) if day})
        span = f", for {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else ""
        sentences.append(f"Read {rows:,} rows of {kind} from {len(files):,} file{'s' * (len(files) != 1)}{span}.")
    if reasons := list_reasons(batch.counts):
        sentences.append(f"Some rows went to the table `quarantine`: {reasons}.")
    if rebuilt and rebuilt.orphans:
        sentences.append(f"Clicks that match no impression: {rebuilt.orphans:,}. They are kept, in case it comes late.")
    settings = {(file.kind, file.source): file.settings for file in known if file.kind in LOGS}
    changed = {
        file.source for file in batch.files if settings.get((file.kind, file.source)) not in (None, file.settings)
    }
    return sentences + [
        f"The settings of {source} changed. They apply to new files; to read the old ones again, use a new warehouse."
        for source in sorted(changed)
    ]
