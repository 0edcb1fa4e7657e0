"""Surfaces on one warehouse, with no JVM: delta-rs writes the events here."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from threading import Barrier, Event

import pyarrow as pa
from deltalake import write_deltalake

from fairrec.config import Config
from fairrec.ingest.binding import bind
from fairrec.ingest.discovery import discover
from fairrec.ingest.records import write_files
from fairrec.operations.maintain import _tend_small_table
from fairrec.operations.retention import plan_retention
from fairrec.pipeline.runner import open_night, run_ingest
from fairrec.registry.ledger import Entry, Ledger
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec.warehouse.tables import TABLES, tables_of
from tests.ingest_support import march, save

PAGES = ("home", "search", "cart")
SCHEMA = pa.schema([*TABLES["events"].schema, ("page", pa.string())])


def surface_config(location, folder, name, pages=None, **sections):
    content = {
        "name": name,
        "warehouse": str(location),
        "sources": {"impressions": {"path": f"{folder}/logs/*.csv", "attributes": ["page"]}},
        "surface": {"where": {"page": pages or [name]}},
        "model": "popular",
        "gate": {"mode": "observe"},
    }
    return Config(**content | sections)


def write_events(warehouse, clicks):
    """`clicks` holds a page, a day of March and a number of users."""
    rows = [
        {"day": march(day), "user_id": f"u{user}", "item_id": "a", "clicked": True, "page": page}
        for page, day, users in clicks
        for user in range(users)
    ]
    warehouse.create()
    write_deltalake(warehouse.uri("events"), pa.Table.from_pylist(rows, SCHEMA), partition_by="day", mode="append")


def check_that_surfaces_can_start_together(location, folder):
    """In an empty place, so that they race for the warehouse and for each table too. `maintain` joins in."""
    save(folder, {"logs/a.csv": "user_id,item_id,page\n"})
    configs = [surface_config(location, folder, page) for page in PAGES]
    together = Barrier(len(configs) + 1, timeout=120)
    is_ingesting = Event()

    def first_ingest(config, warehouse):
        with warehouse.lock("ingest"):
            is_ingesting.set()
            write_events(warehouse, [(page, 1, 1) for page in PAGES])
            time.sleep(0.5)  # whoever did not wait would now plan on version 0, or read the file again
            write_events(warehouse, [(page, 2, 1) for page in PAGES])
            write_files(warehouse, discover(config.sources, [], None).to_read)
            bind(config, warehouse)

    def night(config):
        warehouse = Warehouse(location)
        together.wait()
        warehouse.create()
        if config is configs[0]:
            first_ingest(config, warehouse)
        assert is_ingesting.wait(120)
        notes = run_ingest(config, None).notes
        together.wait()
        run = open_night(config, None).run
        together.wait()
        for table in ("trials", "verdicts"):
            warehouse.replace_run_rows(table, run.run_id, [run.key])
        Ledger(warehouse, config.name).append(lambda _: Entry(config.name, date.max, "retire", None, run.run_id))
        return notes, run

    def maintenance():
        for _ in range(3):
            together.wait()
        warehouse = Warehouse(location)
        with warehouse.lock("ingest"):
            plan = plan_retention(configs[0])
            for spec in tables_of("delta-rs"):
                _tend_small_table(warehouse, spec, plan, purge=False)

    with ThreadPoolExecutor(len(configs) + 1) as pool:
        tended = pool.submit(maintenance)
        nights = list(pool.map(night, configs))
        tended.result()

    warehouse = Warehouse(location)
    assert [(notes, run.events_version) for notes, run in nights] == [(["No new files."], 1)] * len(PAGES)
    assert set(Run.find(warehouse)) == {run for _, run in nights}
    for table in ("trials", "verdicts", "ledger"):
        stored = sorted((row["name"], row["run_id"]) for row in warehouse.rows(table))
        assert stored == sorted((run.name, run.run_id) for _, run in nights)
