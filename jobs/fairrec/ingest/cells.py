"""A file's column as one of our types. What cannot be read becomes null; a strict cast would abort the job."""

import re
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fairrec.readers.values import FALSE, TRUE, number_pattern

_NO_VALUE = ("", "null", "none", "nan", "na", "n/a", "\\n")  # as databases, pandas and R export it
_FROM_1980, _TO_2100 = 315_532_800, 4_102_444_800


@dataclass(frozen=True)
class Cell:
    name: str  # in the file
    column: Column
    type: T.DataType

    def text(self) -> Column:
        """Trimmed, and null where blank. A stored 7.0 reads 7, because pandas turns ids with gaps into floats."""
        if isinstance(self.type, T.ArrayType):
            text = F.array_join(self.column.cast("array<string>"), "|")
        elif isinstance(self.type, T.FloatType | T.DoubleType):
            whole = self.column.try_cast("long")
            text = F.when(whole == self.column, whole.cast("string"))
            text = text.when(~F.isnan(self.column), self.column.cast("string"))
        else:
            text = F.trim(self.column.cast("string"))
        return F.nullif(text, F.lit(""))

    def has_value(self) -> Column:
        if isinstance(self.type, T.StringType):
            return self.column.isNotNull() & ~F.lower(F.trim(self.column)).isin(*_NO_VALUE)
        if isinstance(self.type, T.FloatType | T.DoubleType):
            return self.column.isNotNull() & ~F.isnan(self.column)
        return self.column.isNotNull()

    def number(self, decimal: str) -> Column:
        """A finite double."""
        if isinstance(self.type, T.NumericType | T.BooleanType):
            number = self.column.cast("double")
        else:
            plain = F.nullif(
                F.regexp_extract(F.trim(self.column.cast("string")), number_pattern(decimal), 0), F.lit("")
            )
            number = (plain if decimal == "." else F.translate(plain, decimal, ".")).try_cast("double")
        return F.when(F.abs(number) < float("inf"), number)

    def boolean(self) -> Column:
        if isinstance(self.type, T.BooleanType):
            return self.column
        word = F.lower(self.text())
        return F.when(word.isin(*TRUE), True).when(word.isin(*FALSE), False)

    def time(self, pattern: str | None, decimal: str) -> Column:
        """ISO 8601, or a count since 1970 whose size tells its unit. No zone means the session's."""
        if isinstance(self.type, T.TimestampType | T.TimestampNTZType | T.DateType):
            return self.column.cast("timestamp")
        if pattern:
            return F.try_to_timestamp(self.text(), F.lit(pattern))
        count = self.number(decimal)
        # Between 1980 and 2100 the units do not overlap, and 20240131 is not mistaken for a day in 1970.
        micros = F.when(count.between(_FROM_1980 * 1e9, _TO_2100 * 1e9), count / 1e3)
        for per_second in (1.0, 1e3, 1e6):
            in_range = count.between(_FROM_1980 * per_second, _TO_2100 * per_second)
            micros = micros.when(in_range, count * (1e6 / per_second))
        counted = F.timestamp_micros(F.round(micros).cast("long"))
        if isinstance(self.type, T.NumericType):
            return counted
        # Spark alone would read 12:30 as today, and 2024 as New Year's Day.
        return F.when(self.text().rlike(r"^\d{4}-\d\d?-\d"), self.text().try_cast("timestamp")).otherwise(counted)

    def elements(self, separator: str) -> Column:
        """A list of strings, from a list, from JSON, or from text with `separator` between the values."""
        if isinstance(self.type, T.ArrayType):
            return self.column.cast("array<string>")
        from_json = F.when(self.text().startswith("["), F.from_json(self.text(), "array<string>"))
        return F.transform(F.coalesce(from_json, F.split(self.text(), re.escape(separator))), lambda x: F.trim(x))
