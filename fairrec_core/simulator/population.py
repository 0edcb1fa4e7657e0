"""The truth: who the users are, what the items are, and how much each user would like each item.

    affinity(u, i) = BASE + conformity_u · appeal_i + likings_u · categories_i + quirks_u · style_i

A user who looks at an item clicks it with probability sigmoid(affinity). The size of its creator plays no part.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fairrec_core.scoring.topk import blocks
from fairrec_core.simulator.settings import Simulation

CATEGORIES = ("comedy", "music", "sport", "news", "gaming", "cooking", "travel", "science", "crafts", "poetry")
STYLES = 4
BASE = -2.6
LIKING = 4.0  # what a user's one and only category would add to the affinity
FOCUS = 2.0  # the Dirichlet concentration of a user's interests: about three categories matter
QUIRK = 0.3
NICHE_CONFORMITY = 0.3
SECOND_CATEGORY = 0.3  # the share of items that draw two
CHUNK = 200_000


@dataclass(frozen=True)
class Population:
    """Items are coded in the order in which they are added, so the catalogue of any day is a prefix of the codes."""

    tastes: np.ndarray  # users × traits
    interests: np.ndarray  # users × categories, summing to 1
    niche: np.ndarray
    activity: np.ndarray  # with a mean of 1
    traits: np.ndarray  # items × (appeal, categories, style)
    small: np.ndarray
    first_day: np.ndarray

    @classmethod
    def draw(cls, settings: Simulation, rng: np.random.Generator) -> "Population":
        first_day = np.repeat(np.arange(settings.days), [settings.items] + [settings.new_items] * (settings.days - 1))
        users = settings.users
        items = len(first_day)

        categories = np.zeros((items, len(CATEGORIES)))
        categories[np.arange(items), rng.permutation(items) % len(CATEGORIES)] = 1
        twice = np.flatnonzero(rng.random(items) < SECOND_CATEGORY)
        categories[twice, rng.integers(len(CATEGORIES), size=len(twice))] = 1
        categories /= categories.sum(axis=1, keepdims=True)
        traits = np.column_stack([rng.normal(size=items), categories, rng.normal(size=(items, STYLES))])

        niche = rng.random(users) < settings.niche_share
        common = 1 / np.arange(2, len(CATEGORIES) + 2)
        interests = rng.dirichlet(FOCUS * common / common.sum(), users)
        interests[niche] = interests[niche, ::-1]
        conformity = np.where(niche, NICHE_CONFORMITY, 1.0)
        tastes = np.column_stack([conformity, LIKING * np.sqrt(interests), rng.normal(0, QUIRK, (users, STYLES))])
        activity = rng.lognormal(0, 0.5, users)

        # Spread evenly over the items in order of their mean affinity, so that a subgroup of 1% is not better or
        # worse than the rest by chance.
        marks = np.floor(np.arange(items + 1) * settings.subgroup_share + 0.5)
        small = np.zeros(items, bool)
        small[np.argsort(traits @ tastes.mean(axis=0))] = np.diff(marks) > 0
        activity /= activity.mean()
        return cls(tastes.astype(np.float32), interests, niche, activity, traits.astype(np.float32), small, first_day)

    @property
    def appeal(self) -> np.ndarray:
        return self.traits[:, 0]

    @property
    def categories(self) -> np.ndarray:
        return self.traits[:, 1 : 1 + len(CATEGORIES)]

    def live(self, day: int) -> int:
        """How many items have been added by the end of `day`."""
        return int(np.searchsorted(self.first_day, day, side="right"))

    def affinity(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """The log-odds that `user[n]` clicks `item[n]` on looking at it."""
        affinity = np.empty(len(user), np.float32)
        for part in blocks(len(user), CHUNK):
            affinity[part] = np.einsum("nd,nd->n", self.tastes[user[part]], self.traits[item[part]])
        return affinity + BASE

    def content(self, noise: float, rng: np.random.Generator) -> np.ndarray:
        """What a content model may know of each item: its traits, blurred and then rotated."""
        blurred = self.traits + noise * self.traits.std(axis=0) * rng.normal(size=self.traits.shape)
        rotation, _ = np.linalg.qr(rng.normal(size=(self.traits.shape[1], self.traits.shape[1])))
        return (blurred @ rotation).astype(np.float32)


def respond(
    affinity: np.ndarray, attention: np.ndarray | float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Clicks, and the seconds of engagement after each, which grow with the affinity. NaN without a click."""
    clicked = rng.random(len(affinity)) < attention * expit(affinity)
    engagement = np.full(len(affinity), np.nan, np.float32)
    engagement[clicked] = rng.lognormal(3 + 0.25 * affinity[clicked], 0.6)
    return clicked, engagement
