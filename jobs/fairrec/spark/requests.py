"""The request id that an event gets where the log has none."""

from pyspark.sql import Column
from pyspark.sql import functions as F


def daily_request(randomized: Column) -> Column:
    """A user's day is one request for each kind of traffic."""
    traffic = F.when(randomized, "randomized").otherwise("ordinary")
    return F.concat_ws("/", F.col("day").cast("string"), traffic, "user_id")
