"""A period of days, to look back at."""

from datetime import date, datetime
from typing import NamedTuple, Self

from fairrec_core.errors import InputError


class Days(NamedTuple):
    """Both ends belong to it."""

    first: date = date.min
    last: date = date.max

    @classmethod
    def of(cls, first: date | None, last: date | None) -> Self:
        """None leaves that end open. Of a time, only the day counts."""
        days = cls(*(date.fromordinal(day.toordinal()) for day in (first or date.min, last or date.max)))
        if days.first > days.last:
            raise InputError(f"the period starts on {days.first}, after its last day, {days.last}. Swap the two.")
        return days

    def hold(self, day: date, at: datetime) -> bool:
        """What is of `day` but was done `at` another time belongs to both, so that no period leaves it out."""
        return any(self.first <= one <= self.last for one in (day, at.date()))
