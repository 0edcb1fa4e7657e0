"""A name's slice of the shared events. DataFrame -> DataFrame."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairrec.config.sources import EVENT_COLUMNS
from fairrec.config.surface import Surface
from fairrec.io.readers.conditions import spellings


def of_surface(events: DataFrame, surface: Surface | None, *kept: str) -> DataFrame:
    """Without the attributes, whose names a later step may use for columns of its own. The columns `kept` stay."""
    stored = {name.lower(): F.col(name) for name in events.columns}
    for name, values in surface.where.items() if surface else ():
        label = F.lower(F.coalesce(stored.get(name.lower(), F.lit(None)), F.lit("")))
        events = events.where(label.isin(spellings(values)))
    return events.select(*EVENT_COLUMNS, *kept)
