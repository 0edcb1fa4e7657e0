"""Where to put a bound beside today's value."""

import math
from dataclasses import dataclass

from scipy.special import ndtri

from fairrec_core.evidence import Estimate

LEAST_ROOM = 0.1  # of today's value, since a model drifts by more than the noise of many users
EXACT_ROOM = 0.3  # of a value without an interval, which has noise too
HALVING = 0.45  # of today's value: the most room beside which a halving is past the bound
FALSE_ALARMS = 0.1  # the chance that the same model, on as many other users, is stopped by any bound that has its room


@dataclass(frozen=True)
class Today:
    """One value of the model. `sign` is 1 for a floor under it, and -1 for a ceiling."""

    estimate: Estimate
    sign: int
    confidence: float  # at which a pass is judged

    @property
    def value(self) -> float:
        return self.estimate.value

    @property
    def reach(self) -> float:
        """The least room with which it passes."""
        low, high = self.estimate.uncut_interval(self.confidence)
        return self.value - low if self.sign > 0 else high - self.value

    def room(self, bounds: int) -> float:
        """Enough for other users, whose value differs from today's by √2 standard errors, among so many `bounds`."""
        side = self.estimate.lower if self.sign > 0 else self.estimate.upper
        return self.reach + float(ndtri(1 - FALSE_ALARMS / max(bounds, 2))) * math.sqrt(2) * side.error

    def bound(self, bounds: int, least_room: float = 0) -> float:
        """With its whole room."""
        share = LEAST_ROOM if self.reach else EXACT_ROOM
        return self.at(max(self.room(bounds), share * abs(self.value), least_room))

    def tight_bound(self, bounds: int) -> float:
        """With less than its room if a halving would else get through, but never less than it needs today."""
        most = HALVING * self.value + self.reach / 4  # a halved value must clear the bound by its own reach too
        room = min(max(self.room(bounds), LEAST_ROOM * self.value), most)
        return self.at(max(room, self.reach))

    def at(self, room: float) -> float:
        """The bound that leaves `room`, rounded away from today's value to two digits, or more if that costs much.

        >>> Today(Estimate.exact(0.4567), 1, 0.95).at(0.05), Today(Estimate.exact(0.4567), -1, 0.95).at(0.00123)
        (0.4, 0.458)
        """
        exact = self.value - self.sign * room
        if not (math.isfinite(exact) and exact and room > 0):
            return exact
        decimals = max(1 - math.floor(math.log10(abs(exact))), -math.floor(math.log10(room / 5)))
        return round(self.sign * math.floor(self.sign * exact * 10**decimals) / 10**decimals, decimals)
