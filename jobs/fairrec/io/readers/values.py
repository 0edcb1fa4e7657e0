"""A column of a file as text, numbers or booleans. Nulls stay null; any other misfit is an error."""

from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from fairrec_core.errors import InputError

TRUE = ("true", "t", "yes", "y", "1", "1.0")
FALSE = ("false", "f", "no", "n", "0", "0.0")
NO_TEXT = ("", "NULL", "null", "\\N")  # as databases export a null. NA and None can be real labels
PADDING = " \t\r\n\u00a0"  # what pasting leaves around a value. Each further character slows Spark's trim


def number_pattern(decimal: str) -> str:
    """What counts as a number, in Arrow and in Spark alike. It allows no mark between thousands."""
    return rf"^[+-]?(\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][+-]?\d+)?$"


def as_text(table: pa.Table, column: str, path: object) -> pa.Array:
    """Whole numbers become their digits. `path` is only for messages."""
    values = table[column]
    try:
        text = pc.utf8_trim(values.cast(pa.string()), PADDING).combine_chunks()
    except pa.ArrowException as error:
        raise InputError(f"{path}: column {column!r} holds {values.type}. Store it as text.") from error
    return pc.if_else(pc.is_in(text, pa.array(NO_TEXT)), None, text)


def as_numbers(table: pa.Table, column: str, path: object, *, decimal: str = ".") -> pa.Array:
    """Finite float64s: NaN and infinity are refused.

    >>> as_numbers(pa.table({"score": ["1,5", None]}), "score", "scores.csv", decimal=",").to_pylist()
    [1.5, None]
    """
    values = table[column].combine_chunks()
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        numbers = values.cast(pa.float64(), safe=False)
    else:
        decimal = "." if pa.types.is_decimal(values.type) else decimal
        values = as_text(table, column, path)
        if not pc.all(fits := pc.match_substring_regex(values, number_pattern(decimal)), min_count=0).as_py():
            remedy = "Write plain finite numbers, and set `decimal` if their decimal mark is not " + repr(decimal)
            _refuse(values, fits, column, path, "finite numbers", remedy)
        numbers = pc.replace_substring(values, ",", ".").cast(pa.float64())
    if not pc.all(fits := pc.is_finite(numbers), min_count=0).as_py():
        _refuse(values, fits, column, path, "finite numbers", "Mend whatever wrote them")
    return numbers


def as_booleans(table: pa.Table, column: str, path: object) -> pa.Array:
    """
    >>> as_booleans(pa.table({"cold": ["Yes", "0", None]}), "cold", "items.csv").to_pylist()
    [True, False, None]
    """
    values = as_text(table, column, path)
    places = pc.index_in(pc.utf8_lower(values), pa.array(TRUE + FALSE))
    if not pc.all(fits := pc.or_(places.is_valid(), values.is_null()), min_count=0).as_py():
        _refuse(values, fits, column, path, "true or false", "Write true/false, yes/no or 1/0")
    return pc.less(places, len(TRUE))


def _refuse(values: pa.Array, fits: pa.Array, column: str, path: object, kind: str, remedy: str) -> NoReturn:
    misfits = pc.indices_nonzero(pc.invert(fits))
    first = misfits[0].as_py()
    raise InputError(
        f"{path}, row {first + 1}: {column} is {values[first].as_py()!r}. "
        f"{len(misfits):,} of the column's {len(values):,} values are not {kind}. {remedy}."
    )
