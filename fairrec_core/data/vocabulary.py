"""String ids and their integer codes."""

import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Strings: TypeAlias = pa.Array | pa.ChunkedArray | Iterable[str]


def as_strings(ids: Strings) -> pa.Array:
    if isinstance(ids, pa.ChunkedArray):
        ids = ids.combine_chunks()
    return ids.cast(pa.string()) if isinstance(ids, pa.Array) else pa.array(list(ids), pa.string())


class Vocabulary:
    """Distinct ids in a fixed order. An id's code is its position, and an unknown id's code is -1.

    Args:
        ids: Strings, as an Arrow array or any iterable. The attribute `ids` holds them as an Arrow array.

    Example:
        >>> ids = Vocabulary(["007", "7"])
        >>> ids.encode(["7", "7.0"]).tolist()
        [1, -1]
        >>> ids.decode(np.array([1, 0])).to_pylist()
        ['7', '007']
    """

    def __init__(self, ids: Strings) -> None:
        self.ids = as_strings(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def encode(self, ids: Strings) -> np.ndarray:
        """The code of each of `ids`. A dictionary-encoded column is quickest, as each id is looked up only once."""
        if isinstance(ids, pa.ChunkedArray) and pa.types.is_dictionary(ids.type):
            ids = ids.combine_chunks()
        if isinstance(ids, pa.DictionaryArray):
            return pa.array(self.encode(ids.dictionary)).take(ids.indices).fill_null(-1).to_numpy()
        return pc.index_in(as_strings(ids), value_set=self.ids).fill_null(-1).to_numpy()

    def decode(self, codes: np.ndarray) -> pa.Array:
        """The id of each of `codes`, none of which may be -1."""
        return self.ids.take(codes)

    @cached_property
    def hashes(self) -> np.ndarray:
        """A hash of each id that no row order, label or release changes. It equals Spark's `crc32`."""
        return np.fromiter(map(zlib.crc32, self.ids.cast(pa.binary()).to_pylist()), np.int64, len(self))
