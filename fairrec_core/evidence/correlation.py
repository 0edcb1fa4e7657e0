"""Whether popularity lift and miscalibration rise together, as Abdollahpouri et al. (2019) claim."""

import statistics
from collections.abc import Sequence

import numpy as np

from fairrec_core.data.segments import is_unknown
from fairrec_core.evidence.readings import MetricRow

MIN_SEGMENTS = 3  # two points always lie on a line


def lift_miscalibration_correlation(rows: Sequence[MetricRow], model: str, attribute: str) -> float | None:
    """Pearson's r over the known segments of `attribute`, such as `user.taste`, that have both values.

    It is None with fewer than three such segments, or where either metric is the same in all of them.
    """
    values = {
        (row.metric, row.segment): row.value
        for row in rows
        if (row.model, row.attribute, row.level) == (model, attribute, None)
        and row.value is not None
        and not is_unknown(row.segment)
    }
    points = [
        (value, values["miscalibration", segment])
        for (metric, segment), value in values.items()
        if metric == "popularity_lift" and ("miscalibration", segment) in values
    ]
    if len(points) < MIN_SEGMENTS or not np.ptp(points, axis=0).all():
        return None
    return statistics.correlation(*zip(*points, strict=True))
