"""Small files that a reader sees whole or not at all."""

import uuid
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json
from upath import UPath


def is_on_s3(path: UPath) -> bool:
    return path.protocol in ("s3", "s3a")


def write_whole(path: UPath, content: bytes) -> None:
    if is_on_s3(path):  # a put is atomic, and mkdir would create a bucket whose name is mistyped
        path.fs.pipe_file(path.path, content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    draft.write_bytes(content)
    draft.fs.mv(draft.path, path.path)


def write_json(path: UPath, content: Any) -> None:
    write_whole(path, to_json(content, indent=1, inf_nan_mode="null"))


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def read_parquet(path: UPath, columns: list[str] | None = None) -> pa.Table:
    """A file, or a folder of parts."""
    return pq.read_table(path.path, columns=columns, filesystem=path.fs if path.protocol else None, partitioning=None)


def remove(path: UPath) -> None:
    if path.exists():
        path.fs.rm(path.path, recursive=True)
