"""A column of a file as times, in the spellings that ingest takes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec.io.readers.values import NO_VALUE, as_text
from fairrec_core.errors import InputError

ISO = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
ZONED = r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$"
COUNT = r"^\d{9,19}(\.\d*)?$"
FIRST = np.datetime64("1980-01-01", "us")
LAST = np.datetime64("2100-01-01", "us")
REMEDY = "Write ISO 8601, as in 2026-03-01T12:00:00Z, or a count since 1970, of the years 1980 to 2099"


def as_times(table: pa.Table, column: str, path: object) -> np.ndarray:
    """As datetime64[us] in UTC, with NaT for no value. The arguments are those of `as_text`.

    >>> times = pa.table({"time": ["2026-03-01 01:00:00+02:00", "2026-03-01", "1772323200000", None]})
    >>> as_times(times, "time", "log.csv").astype("datetime64[h]").astype(str).tolist()
    ['2026-02-28T23', '2026-03-01T00', '2026-03-01T00', 'NaT']
    """
    values = table[column].combine_chunks()
    try:
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            times = _microseconds(values)
        elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
            times = _counted(values)
        else:
            text = as_text(table, column, path)
            values = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array([*NO_VALUE, "nat"])), None, text)
            times = _written(values)
    except pa.ArrowInvalid as error:  # such as February 30
        raise InputError(f"{path}: {column} holds what is no time ({error}). {REMEDY}.") from None
    is_given = values.is_valid().to_numpy(zero_copy_only=False)
    if (wrong := np.flatnonzero(is_given & ~((times >= FIRST) & (times < LAST)))).size:
        raise InputError(f"{path}, row {wrong[0] + 1}: {column} is {values[wrong[0]].as_py()!r}. {REMEDY}.")
    return times


def _microseconds(times: pa.Array) -> np.ndarray:
    return times.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)


def _counted(values: pa.Array) -> np.ndarray:
    """A count's size tells its unit."""
    count = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    count = np.where((count >= 1e8) & (count < 1e19), count, np.nan)
    thousands = np.floor((np.log10(count) - 8) / 3)
    return np.rint(count * 1000.0 ** (2 - thousands)).astype("datetime64[us]")


def _written(text: pa.Array) -> np.ndarray:
    def only(pattern: str, among: pa.Array) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(among, pattern), among, None)

    text = pc.replace_substring_regex(text, r" ?(?:UTC|Z)$| ([+-]\d\d:?\d\d)$", r"\1")
    iso = only(ISO, pc.replace_substring(text, ",", "."))
    is_zoned = pc.match_substring_regex(iso, ZONED)
    zoned = pc.if_else(is_zoned, iso, None).cast(pa.timestamp("ns", "UTC"))
    plain = pc.if_else(is_zoned, None, iso).cast(pa.timestamp("ns"))
    times = _microseconds(pc.coalesce(zoned.cast(plain.type), plain))
    return np.where(np.isnat(times), _counted(only(COUNT, text)), times) if iso.null_count > text.null_count else times
