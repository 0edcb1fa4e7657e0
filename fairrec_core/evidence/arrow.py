"""Evidence as one Arrow table: the form in which it is stored, and in which Spark merges it.

A row is a cell's bucket, an item's bucket (`item` is set), or a fact (`bucket` is null and `total` is its value).
"""

import numpy as np
import pyarrow as pa

from fairrec_core.evidence.store import BUCKETS, Cell, Evidence, ItemSums, Key

KEYS = (*Key._fields, "level", "item", "bucket")
SUMS = tuple(name for name in Cell._fields if name not in ("lowest", "highest"))
SCHEMA = pa.schema(
    [(name, pa.int32() if name in ("level", "bucket") else pa.string()) for name in KEYS]
    + [(name, pa.float64()) for name in Cell._fields]
)


def _rows(size: int, key: Key, level: int | None = None, **columns: np.ndarray | pa.Array) -> pa.RecordBatch:
    constants = key._asdict() | {"level": level}
    arrays = {name: pa.array(values, SCHEMA.field(name).type) for name, values in columns.items()}
    for name in set(SCHEMA.names) - set(columns):
        arrays[name] = pa.repeat(pa.scalar(constants.get(name), SCHEMA.field(name).type), size)
    return pa.record_batch(arrays, SCHEMA)


def to_table(evidence: Evidence) -> pa.Table:
    batches = [_rows(1, key, total=np.array([value], float)) for key, value in evidence.facts.items()]
    batches += [_rows(len(sums.item), key, **sums._asdict()) for key, sums in evidence.items.items()]
    for key, levels in evidence.cells.items():
        for level, cell in levels.items():
            used = np.flatnonzero(cell.raw_count + cell.left_out)
            columns = {name: values[used] for name, values in cell._asdict().items()}
            batches.append(_rows(len(used), key, level, bucket=used, **columns))
    return pa.Table.from_batches(batches, SCHEMA).combine_chunks()


def from_table(table: pa.Table) -> Evidence:
    """The inverse of `to_table`, in any row order. Each combination of `KEYS` must have one row."""
    table = table.select(SCHEMA.names).cast(SCHEMA).sort_by([("item", "ascending"), ("bucket", "ascending")])
    bucket = table["bucket"].fill_null(-1).to_numpy()
    item = table["item"].combine_chunks()
    values = np.stack([table[name].to_numpy() for name in Cell._fields])
    indexed = table.append_column("row", pa.array(np.arange(len(table)))).append_column("of_item", item.is_valid())
    groups = indexed.group_by([*Key._fields, "level", "of_item"], use_threads=False).aggregate([("row", "list")])
    evidence = Evidence()
    for group, listed in zip(groups.drop_columns("row_list").to_pylist(), groups["row_list"], strict=True):
        key = Key(*(group[name] for name in Key._fields))
        rows = listed.values.to_numpy()
        if group["of_item"]:
            evidence.items[key] = ItemSums(item.take(rows), bucket[rows], values[0, rows], values[1, rows])
        elif bucket[rows[0]] < 0:
            evidence.facts[key] = float(values[0, rows[0]])
        else:
            sums = np.zeros((len(Cell._fields), BUCKETS))
            sums[-2:] = [[np.inf], [-np.inf]]
            sums[:, bucket[rows]] = values[:, rows]
            evidence.cells.setdefault(key, {})[group["level"]] = Cell(*sums)
    return evidence
