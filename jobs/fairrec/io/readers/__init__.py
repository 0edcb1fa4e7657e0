"""Users' files as Arrow tables, without a JVM."""

from fairrec.io.read_options import ReadOptions
from fairrec.io.readers.tables import read_table
from fairrec.io.readers.values import as_booleans, as_label_lists, as_labels, as_numbers, as_text

__all__ = ["ReadOptions", "as_booleans", "as_label_lists", "as_labels", "as_numbers", "as_text", "read_table"]
