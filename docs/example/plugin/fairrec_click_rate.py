"""A model and a metric that fairrec finds through this package's entry points."""

import numpy as np
from pydantic import Field

from fairrec.plugins import Metric, Model, ModelSettings, Rows, VectorScorer


class ClickRate(ModelSettings):
    """Scores an item by its clicks per impression."""

    kind: str = "click_rate"
    smoothing: float = Field(20, gt=0)  # unclicked impressions that every item starts with

    def fit(self, data, context):
        clicks = np.zeros(len(data.items))
        for events in data.batches(100_000, np.random.default_rng(context.seed)):
            clicks += np.bincount(events.item, events.clicked, len(clicks))
        rates = clicks / (data.event_counts[1] + self.smoothing)
        scorer = VectorScorer.of(np.zeros((len(data.users), 0)), np.zeros((len(clicks), 0)), item_offsets=rates)
        return Model(scorer, data.users.ids, data.items.ids)


class Novelty(Metric):
    """The mean, over a user's first K items, of the share of users who never clicked the item in training."""

    needs = ("lists",)
    suffix = "@"

    def rows(self, seen, groups):
        top = seen.top(self.number)
        users = seen.lists.served
        return [Rows(users, (top @ (1 - seen.items.popularity))[users] / top.sum(axis=1)[users])]
