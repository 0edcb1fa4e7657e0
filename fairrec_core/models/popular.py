"""The most-popular baseline."""

from dataclasses import replace

import numpy as np

from fairrec_core.data import Vocabulary
from fairrec_core.models.base import ModelSettings
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, TrainingData


class Popular(ModelSettings):
    """Scores an item by the share of users who clicked it in training. An unknown item scores 0."""

    kind: str = "popular"

    def fit(self, data: TrainingData, context: Context) -> Model:
        popularity = np.append(data.items.popularity, 0)
        users = len(data.users) + 1
        scorer = VectorScorer(np.zeros((users, 0)), np.zeros((len(popularity), 0)), np.zeros(users), popularity)
        return Model(scorer, data.users.ids, data.items.ids)


def for_new_items(baseline: Model) -> Model:
    """The baseline as it ranks new items: all tie. It has counted the clicks on those that only stand in for them."""
    return replace(baseline, items=Vocabulary([]))
