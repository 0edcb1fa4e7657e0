"""Which rows of the truth and the history are clicks. A column of outcomes is never passed over."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from fairrec.io.columns import fold
from fairrec.io.outcomes import FLAGS, OUTCOMES
from fairrec.io.read_options import Condition, ReadOptions
from fairrec.io.readers import as_booleans, as_numbers, as_text
from fairrec.io.readers.conditions import fitting
from fairrec.io.readers.values import FALSE, TRUE
from fairrec_core.errors import InputError
from fairrec_core.settings import Settings

LOOKED_AT = {"truth": OUTCOMES, "history": FLAGS}  # of a history's other outcomes, any may have been trained on


class Positives(Settings):
    clicked_when: Condition = Field(default_factory=dict)
    clicked_from_rating: float | None = None

    def columns(self, names: Mapping[str, str]) -> list[str]:
        """Those that the table must have."""
        rated = [] if self.clicked_from_rating is None else [names.get("rating", "rating")]
        return [*self.clicked_when, *rated, *([names["clicked"]] if "clicked" in names else [])]

    def among(
        self, table: pa.Table, kind: str, source: str, options: ReadOptions, names: Mapping[str, str]
    ) -> pa.Table:
        """The rows that are clicks. `names` are the table's names for our columns."""
        keep = fitting(table, self.clicked_when, source)
        if self.clicked_from_rating is not None:
            ratings = as_numbers(table, names.get("rating", "rating"), source, decimal=options.decimal)
            keep &= ratings.to_numpy(zero_copy_only=False) >= self.clicked_from_rating
        elif not self.clicked_when:
            keep &= _by_outcomes(table, kind, source, options, names)
        if not keep.any():
            raise InputError(f"{source} has no row that is a click. Check the file, and `clicked_when` if it is set.")
        return table if keep.all() else table.filter(keep)


def _by_outcomes(table: pa.Table, kind: str, source: str, options: ReadOptions, names: Mapping[str, str]) -> np.ndarray:
    """One flag says which rows are clicks."""
    if (clicked := names.get("clicked", "clicked")) in table.column_names:
        return _is_true(table, clicked, source)
    settled = {fold(name) for name in (*options.where, names.get("user_id", ""), names.get("item_id", ""))}
    theirs = (names.get(name, name) for name in LOOKED_AT[kind])
    values = {
        column: _distinct(table, column, source)
        for column in theirs
        if column in table.column_names and fold(column) not in settled
    }
    flags = [name for name in values if name in FLAGS and {""} != values[name] <= {"", *TRUE, *FALSE}]
    if len(flags) == 1:
        return _is_true(table, flags[0], source)
    gain = names.get("gain", "gain")
    is_graded = kind == "truth" and gain in table.column_names
    values = {column: found for column, found in values.items() if not is_graded or fold(column) != fold(gain)}
    for column, found in values.items() if kind == "truth" else ():
        if len(found) > 1 or found <= set(FALSE):
            raise InputError(
                f"{source} has the column {column!r}, with values such as {sorted(found)[:5]}, and nothing says which "
                f"rows are positives. To say so, set `truth.clicked_when` to {{{column}: [VALUE, ...]}}, or "
                "`truth.clicked_from_rating` to the lowest `rating` that counts. If it grades relevance, map "
                "`gain` to it."
            )
    if is_graded:
        return (
            pc.greater(as_numbers(table, gain, source, decimal=options.decimal), 0)
            .fill_null(True)
            .to_numpy(zero_copy_only=False)
        )
    return np.ones(table.num_rows, bool)


def _distinct(table: pa.Table, column: str, source: str) -> set[str]:
    values = table[column] if pa.types.is_nested(table[column].type) else pc.unique(table[column])
    return set(pc.utf8_lower(as_text(pa.table({column: values}), column, source).fill_null("")).to_pylist())


def _is_true(table: pa.Table, column: str, source: str) -> np.ndarray:
    return as_booleans(table, column, source).fill_null(False).to_numpy(zero_copy_only=False)
