"""The warehouse, as far as it can be read and written without a JVM."""

from fairrec.warehouse.store import Warehouse

__all__ = ["Warehouse"]
