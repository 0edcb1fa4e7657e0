"""The size of a simulation, and the faults of its logging."""

from datetime import date
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from fairrec_core.settings import Settings

if TYPE_CHECKING:
    from fairrec_core.simulator.world import World


class Simulation(Settings):
    """A log holds about users × requests × slots × days events."""

    users: int = Field(2000, ge=1)
    items: int = Field(600, ge=1)  # in the catalogue on the first day
    days: int = Field(10, ge=1)
    start: date = date(2025, 3, 1)
    seed: int = Field(0, ge=0)
    requests: float = Field(2.0, gt=0)  # a user and day, on average
    slots: int = Field(6, ge=3)  # items on a page
    randomized_share: float = Field(0.3, ge=0, le=1)  # of the requests
    content_noise: float = Field(0.3, ge=0)  # in an item's embedding, relative to the signal

    # Position bias. Small creators' items are as good as the others', but they are placed where few people look.
    subgroup_share: float = Field(0.15, ge=0, le=1)
    demotion: float = Field(5.0, ge=0)  # taken off their score when a page is ordered. 0 switches the fault off
    last_slot_attention: float = Field(0.05, gt=0, le=1)  # the share of users who look at the last slot

    # New items. On its first day an item is tried out on users at random.
    new_items: int = Field(20, ge=0)  # a day. 0 switches the fault off
    trial_share: float = Field(0.1, ge=0, le=1)  # of the slots

    # Niche users. They like the rarer categories and care little for hits, yet are shown the same hits.
    niche_share: float = Field(0.2, ge=0, le=1)  # 0 switches the fault off
    personal_share: float = Field(0.5, ge=0, le=1)  # of the other slots, filled from the user's own categories

    @model_validator(mode="after")
    def _can_fill_a_page(self) -> Self:
        if self.items < 2 * self.slots:
            raise ValueError(f"{self.items} items are too few for pages of {self.slots}. Use {2 * self.slots} or more.")
        return self

    def world(self) -> "World":
        from fairrec_core.simulator.world import World  # which imports this module

        return World(self)
