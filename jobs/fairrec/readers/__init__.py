"""Users' files as Arrow tables, without a JVM."""

from fairrec.config.read_options import ReadOptions
from fairrec.readers.tables import read_table
from fairrec.readers.values import as_booleans, as_numbers, as_text

__all__ = ["ReadOptions", "as_booleans", "as_numbers", "as_text", "read_table"]
