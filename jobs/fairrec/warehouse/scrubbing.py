"""Takes out of the `runs` table what the first release stored of a config, and later ones do not."""

import json
from collections.abc import Iterable

import pyarrow as pa

from fairrec.config.stored import without_secrets
from fairrec.io.files import children, read_parquet, remove
from fairrec.warehouse.store import Warehouse

TABLE = "runs"
COLUMN = "config_json"


def scrub_stored_configs(warehouse: Warehouse) -> int:
    """Returns how many rows changed. With nothing to scrub it writes nothing.

    The Delta log needs no rewriting: its statistics hold only a config's first 64 characters, which are the model's.
    """
    with warehouse.lock(TABLE):
        if (rows := warehouse.read(TABLE)) is None:
            return 0
        stored = rows[COLUMN].to_pylist()
        if changed := _count_with_secrets(stored):
            scrubbed = pa.array([json.dumps(without_secrets(json.loads(text))) for text in stored], pa.string())
            rows = rows.set_column(rows.column_names.index(COLUMN), COLUMN, scrubbed)
            warehouse.overwrite(TABLE, rows)
        # By content, so that a scrub that was cut off is finished, and a file that no commit names is found.
        for path in children(warehouse.path / TABLE):
            if path.suffix == ".parquet" and _count_with_secrets(read_parquet(path, [COLUMN])[COLUMN].to_pylist()):
                remove(path)
    return changed


def _count_with_secrets(stored: Iterable[str]) -> int:
    return sum(without_secrets(config) != config for config in map(json.loads, stored))
