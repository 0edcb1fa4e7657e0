"""DuckDB, in memory and without side effects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",  # the rows stream, and what DuckDB spilled would outlive a process that is killed
}


@contextmanager
def quiet_duckdb() -> Iterator[duckdb.DuckDBPyConnection]:
    """A cursor, because under `python -c` the connection itself prints a progress bar into our JSON."""
    with duckdb.connect(config=_SETTINGS) as database, database.cursor() as cursor:
        yield cursor
