"""The size of a simulation, and the faults of its logging."""

from datetime import date
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from fairrec_core.settings import Settings

if TYPE_CHECKING:
    from fairrec_core.simulator.world import World


class Simulation(Settings):
    """The size of a simulated service, and the faults of its logging. `world()` builds it.

    A log holds about users × requests × slots × days events. It has three faults. By position bias, small creators'
    items are as good as the others, but are placed where few people look. New items are tried out only on their first
    day, on random users. Niche users like the rarer categories and care little for hits, yet are shown the same hits.

    Args:
        users: How many there are.
        items: How many the catalogue holds on the first day.
        days: How many are logged.
        start: The date of day 0.
        seed: The same settings always give the same logs.
        requests: The mean number for one user and day.
        slots: The items on a page.
        randomized_share: The share of requests that show two random items.
        content_noise: The noise in an item's embedding, relative to its signal.
        subgroup_share: The share of items that come from small creators.
        demotion: The log-odds taken off such an item when a page is ordered. 0 switches position bias off.
        last_slot_attention: The share of users who look at the last slot.
        new_items: How many are added each day. 0 switches that fault off.
        trial_share: The share of slots that go to the day's new items.
        niche_share: The share of users who are niche. 0 switches that fault off.
        personal_share: The share of the other slots that are filled from the user's own categories.

    Example:
        >>> world = Simulation(users=50, items=20, days=3, new_items=5).world()
        >>> world.items().num_rows
        30
        >>> world.day(0).column_names
        ['request_id', 'user_id', 'item_id', 'time', 'position', 'clicked', 'engagement', 'randomized']
    """

    users: int = Field(2000, ge=1)
    items: int = Field(600, ge=1)
    days: int = Field(10, ge=1)
    start: date = date(2025, 3, 1)
    seed: int = Field(0, ge=0)
    requests: float = Field(2.0, gt=0)
    slots: int = Field(6, ge=3)
    randomized_share: float = Field(0.3, ge=0, le=1)
    content_noise: float = Field(0.3, ge=0)
    subgroup_share: float = Field(0.15, ge=0, le=1)
    demotion: float = Field(5.0, ge=0)
    last_slot_attention: float = Field(0.05, gt=0, le=1)
    new_items: int = Field(20, ge=0)
    trial_share: float = Field(0.1, ge=0, le=1)
    niche_share: float = Field(0.2, ge=0, le=1)
    personal_share: float = Field(0.5, ge=0, le=1)

    @model_validator(mode="after")
    def _can_fill_a_page(self) -> Self:
        if self.items < 2 * self.slots:
            raise ValueError(f"{self.items} items are too few for pages of {self.slots}. Use {2 * self.slots} or more.")
        return self

    def world(self) -> "World":
        """Draw the users and the items. A day's log is made when it is asked for."""
        from fairrec_core.simulator.world import World  # which imports this module

        return World(self)
