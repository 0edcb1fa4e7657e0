"""How to read one table: the settings for what its bytes leave open."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from fairrec.io.paths import Location
from fairrec_core.settings import Settings

Format = Literal["csv", "jsonl", "parquet", "delta", "matrix", "one_hot"]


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

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding. Try utf-8, utf-16, cp1252 or latin-1.") from None
        return codecs.lookup(name).name
