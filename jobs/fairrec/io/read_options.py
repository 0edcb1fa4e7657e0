"""How to read one table: the settings for what its bytes leave open."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator
from pydantic_core import to_jsonable_python

from fairrec.io.paths import Location
from fairrec_core.settings import Settings

Format = Literal["csv", "jsonl", "parquet", "delta", "orc", "avro", "feather", "xlsx", "matrix", "one_hot"]
Value = str | bool | int | float | None


def _one_or_many(given: Any) -> Any:
    return to_jsonable_python(given if isinstance(given, list | tuple) else [given])  # YAML reads a day as a date


# By column, the values that it may have. A row must fit every column.
Condition = dict[str, Annotated[tuple[Value, ...], Field(min_length=1), BeforeValidator(_one_or_many)]]


class ReadOptions(Settings):
    """Whatever is left unset follows from the file's name or from DuckDB's look at its content."""

    format: Format | None = None
    encoding: str = "utf-8"
    delimiter: str | None = Field(None, min_length=1, max_length=4)
    quote: str = Field('"', max_length=1)  # "" where quotation marks are ordinary characters
    skip: int | None = Field(None, ge=0)  # lines above the header
    header: tuple[str, ...] | None = Field(None, min_length=1)  # the column names of a file that has none
    header_file: Location | None = None  # the same, from a file with one name a line
    decimal: Literal[".", ","] = "."
    sheet: str | None = None  # of a workbook that has several
    explode: str | None = Field(None, min_length=1)  # a column of lists, whose elements become the rows
    where: Condition = Field(default_factory=dict)  # the rows to keep
    real_ids: tuple[Annotated[str, Field(min_length=1)], ...] = ()  # that only look like a marker, such as None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding. Try utf-8, utf-16, cp1252 or latin-1.") from None
        return codecs.lookup(name).name
