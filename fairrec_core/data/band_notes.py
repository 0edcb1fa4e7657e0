"""Where a run's quantiles fell, which their labels do not say."""

from collections.abc import Iterable, Iterator

import numpy as np

from fairrec_core.data.bands import Bands
from fairrec_core.data.entities import Catalogue, Users
from fairrec_core.data.segments import Slicing
from fairrec_core.labels import UNKNOWN


def quantile_notes(users: Users, items: Catalogue, slicings: Iterable[Slicing], fewest_users: int) -> Iterator[str]:
    """A sentence for each attribute that is cut at quantiles. It names no band of under `fewest_users`.

    >>> import pyarrow as pa
    >>> items = Catalogue(pa.table({"item_id": list("abc"), "price": [1, 20, 12345]}))
    >>> list(quantile_notes(Users(pa.table({"user_id": ["u"]})), items, [Slicing(("price:q3",))], 10))
    ['The bands of item.price:q3 start at about 20 (Q2), 12300 (Q3).']
    """
    for attribute in dict.fromkeys(name for by in slicings for name in by.attributes):
        side, _, name = attribute.partition(".")
        if not ((bands := Bands.parse(name)) and bands.quantiles):
            continue
        entities = users if side == "user" else items
        segments = entities.segments(name)
        numbers = entities.numbers(bands.column)
        shown = (segments.sizes() >= fewest_users) | (side == "item")
        starts = [
            f"{float(f'{numbers[segments.codes == code].min():.3g}'):g} ({segments.labels[code]})"
            for code in np.flatnonzero(shown)
            if code and segments.labels[code] != UNKNOWN
        ]
        if starts:
            yield f"The bands of {attribute} start at about {', '.join(starts)}."
