"""Which rows fit a `where` or a `clicked_when`."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec.io.read_options import Condition, Value
from fairrec.io.readers.values import FALSE, TRUE, as_text


def spellings(values: Iterable[Value]) -> list[str]:
    """The lower-case texts that equal one of a config's values. The empty text stands for no value.

    >>> spellings(["Click", 5, None])
    ['click', '5', '5.0', '']
    """
    texts: list[str] = []
    for value in values:
        if isinstance(value, bool):
            texts += TRUE if value else FALSE
        elif isinstance(value, int | float) and value % 1 == 0:
            texts += [f"{int(value)}", f"{int(value)}.0", *{0: ["false"], 1: ["true"]}.get(int(value), [])]
        else:
            texts.append("" if value is None else str(value).strip().lower())
    return texts


def fitting(table: pa.Table, condition: Condition, path: object) -> np.ndarray:
    fits = np.ones(table.num_rows, bool)
    for column, values in condition.items():
        text = pc.utf8_lower(as_text(table, column, path).fill_null(""))
        fits &= pc.is_in(text, pa.array(spellings(values))).to_numpy(zero_copy_only=False)
    return fits
