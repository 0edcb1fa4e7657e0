"""The pairwise regulariser (Beutel et al. 2019) as a remedy."""

import numpy as np

from fairrec_core.data import Pairs
from fairrec_core.models import ModelSettings
from fairrec_core.remedies.base import Stage
from fairrec_core.remedies.item_groups import ItemGroupRemedy, disclose
from fairrec_core.scoring import Model
from fairrec_core.training import Context, HeldOut, Penalty, TrainingData


class Pairwise(ItemGroupRemedy):
    """Adds λ·|Corr| over the fit side of the randomized pairs to the loss. The strength is λ."""

    kind: str = "pairwise"

    stage = Stage.LOSS
    ladder = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.3)

    def check(self, model: ModelSettings) -> None:
        if not model.takes_penalties:
            raise ValueError(
                f"the pairwise remedy adds to a loss, and the model {model.kind!r} takes no such term. "
                "Use the model `ranker` or `bpr`, or the remedy `offset`."
            )

    def penalties(self, data: TrainingData, strength: float, context: Context) -> tuple[Penalty, ...]:
        from fairrec_core.training.pair_penalty import PairPenalty

        pairs, members = self._fit_pairs(data)
        if not len(pairs):
            return ()
        inside, outside = self.clicks(pairs, members)
        # Every group is drawn equally often, so that a small one is in each step.
        chances = inside @ (1 / inside.sum(axis=0)) + outside @ (1 / outside.sum(axis=0))
        return (PairPenalty(data, pairs, chances, members, strength, self.fairness == "inter_group", context.device),)

    def apply(self, model: Model, data: TrainingData, tuning: HeldOut, strength: float, context: Context) -> Model:
        if len(self._fit_pairs(data)[0]):
            return model
        return disclose(
            model,
            f"The pairwise remedy did nothing: no group of {self.by} has randomized pairs to fit on, "
            "with clicks both for it and against it.",
        )

    def _fit_pairs(self, data: TrainingData) -> tuple[Pairs, np.ndarray]:
        """The pairs that can move the model, and items × groups for the groups with clicks on both sides."""
        members = self.groups(data.items).members.toarray()
        # The model gives its default to a user or item without events, whatever the regulariser did to that row.
        users, items = data.event_counts
        pairs = data.pairs
        pairs = pairs[(users[pairs.user] > 0) & (items[pairs.clicked] > 0) & (items[pairs.other] > 0)]
        inside, outside = self.clicks(pairs, members)
        two_sided = inside.any(axis=0) & outside.any(axis=0)
        return pairs[(inside | outside)[:, two_sided].any(axis=1)], members[:, two_sided]
