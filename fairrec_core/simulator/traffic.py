"""The system that writes the logs: which items it puts on a page, in what order, and what users do there."""

from dataclasses import dataclass

import numpy as np

from fairrec_core.data import Events
from fairrec_core.simulator.population import Population, respond
from fairrec_core.simulator.settings import Simulation

HIT_BIAS = 0.7  # an item's chance of being retrieved grows as exp(HIT_BIAS · appeal)
RANKING_NOISE = 2.0  # the error, in log-odds, of the ranker that orders a page
RANDOMIZED_POSITIONS = (2, 3)


@dataclass(frozen=True)
class Log(Events):
    """A day's rows, page after page and each page from the top."""

    position: np.ndarray
    randomized: np.ndarray

    @property
    def events(self) -> Events:
        return Events(self.user, self.item, self.clicked, self.engagement, self.rating, age=self.age)


def attention(settings: Simulation) -> np.ndarray:
    """The share of users who look at each slot. It falls slowly over the first screen, and then quickly.

    >>> attention(Simulation(slots=3, last_slot_attention=1 / 16)).tolist()
    [1.0, 0.5, 0.0625]
    """
    return settings.last_slot_attention ** (np.linspace(0, 1, settings.slots) ** 2)


def serve(settings: Simulation, population: Population, day: int, rng: np.random.Generator) -> Log:
    requests = rng.poisson(settings.requests * population.activity)
    owner = rng.permutation(np.repeat(np.arange(settings.users, dtype=np.int32), requests))
    user = np.repeat(owner, settings.slots)
    live = population.live(day)
    pages = _retrieve(settings, population, user, day, rng).reshape(-1, settings.slots)
    in_experiment = rng.random(len(pages)) < settings.randomized_share
    pages[in_experiment, :2] = rng.integers(live, size=(np.count_nonzero(in_experiment), 2))
    _replace_repeats(pages, live, rng)

    affinity = population.affinity(user, pages.ravel()).reshape(pages.shape)
    score = affinity + rng.normal(0, RANKING_NOISE, pages.shape) - settings.demotion * population.small[pages]
    score[in_experiment, :2] = np.inf
    order = np.argsort(-score, axis=1, kind="stable")
    order[in_experiment, :3] = order[in_experiment][:, [2, 0, 1]]  # the best of the rest goes above the random two
    item, in_order = (np.take_along_axis(values, order, axis=1).ravel() for values in (pages, affinity))

    position = np.tile(np.arange(1, settings.slots + 1, dtype=np.int32), len(pages))
    clicked, engagement = respond(in_order, attention(settings)[position - 1], rng)
    randomized = np.repeat(in_experiment, settings.slots) & np.isin(position, RANDOMIZED_POSITIONS)
    return Log(user, item, clicked, engagement, np.full(len(user), np.nan, np.float32), position, randomized)


def _retrieve(
    settings: Simulation, population: Population, user: np.ndarray, day: int, rng: np.random.Generator
) -> np.ndarray:
    """An item for each entry of `user`: a hit, a hit from one of their categories, or one of today's new items."""
    established = population.live(max(day - 1, 0))
    live = population.live(day)
    weights = np.exp(HIT_BIAS * population.appeal[:established].astype(float))
    item = rng.choice(established, len(user), p=weights / weights.sum()).astype(np.int32)

    personal = np.flatnonzero(rng.random(len(user)) < settings.personal_share)
    draw = rng.random(len(personal))
    wanted = np.zeros(len(personal), np.int8)
    for threshold in population.interests.cumsum(axis=1).T[:-1]:
        wanted += draw > threshold[user[personal]]
    for category, shares in enumerate(population.categories[:established].T):
        within = weights * shares
        if within.any():
            rows = personal[wanted == category]
            item[rows] = rng.choice(established, len(rows), p=within / within.sum())

    if live > established:
        trials = np.flatnonzero(rng.random(len(user)) < settings.trial_share)
        item[trials] = rng.integers(established, live, size=len(trials))
    return item


def _replace_repeats(pages: np.ndarray, live: int, rng: np.random.Generator) -> None:
    """Swap an item that is already on its page for a random one, which keeps a randomized pair uniform."""
    for slot in range(1, pages.shape[1]):
        rows = np.arange(len(pages))
        while (rows := rows[(pages[rows, :slot] == pages[rows, slot, None]).any(axis=1)]).size:
            pages[rows, slot] = rng.integers(live, size=len(rows))
