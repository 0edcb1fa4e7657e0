"""What `bpr` and `ranker` share: their common settings, and the fit."""

from abc import ABC
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from fairrec_core.data import Slicing
from fairrec_core.models.base import ModelSettings
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData

BATCH_SIZES = 256, 8192
STEPS_PER_EPOCH = 32  # what the batch size aims for, within those limits


class FactorSettings(ModelSettings, ABC):
    factors: int = Field(32, ge=1)
    epochs: int = Field(4, ge=1)
    learning_rate: float = Field(0.15, gt=0)
    regularization: float = Field(0.6, ge=0)  # L2 on each user and item, times the root of its number of events
    new_items: Literal["default", "content"] = "default"  # how an item with no training event is scored

    takes_penalties: ClassVar[bool] = True
    shares_training: ClassVar[bool] = True

    @property
    def encodes_items(self) -> bool:  # type: ignore[override]
        return self.new_items == "content"

    def _fit(
        self,
        data: TrainingData,
        context: Context,
        *,
        clicks_only: bool,
        features: Slicing,
        engagement_weight: float = 0,
    ) -> Model:
        from fairrec_core.cold_start.encoder import with_content_encoder
        from fairrec_core.training.adagrad import Adagrad
        from fairrec_core.training.distributed import Team
        from fairrec_core.training.loop import seeded, train
        from fairrec_core.training.objective import Objective, RetentionPlan
        from fairrec_core.training.towers import Tower, TwoTowers

        team = Team.current()
        order, *streams = seeded(context).spawn(1 + team.size)
        draws = streams[team.rank]
        plan_retention = RetentionPlan.of(data, clicks_only)
        self._require_clicks(plan_retention.clicks)
        network = TwoTowers(
            Tower(data.users, features.user, plan_retention.user_counts, self.factors),
            Tower(data.items, features.item, plan_retention.item_counts, self.factors),
            engagement_weight if plan_retention.engagement.size else 0,
            plan_retention.clicks / (plan_retention.events - plan_retention.clicks or plan_retention.clicks),
        )
        network.start_from(context.start_from)
        network.to(context.device)
        objective = Objective(network, plan_retention, self.regularization, draws)
        size = int(np.clip(plan_retention.events // STEPS_PER_EPOCH, *BATCH_SIZES))
        steps = self.epochs * int(np.ceil(plan_retention.shard_sizes / size).sum())
        train(
            network,
            lambda: team.share(data.batches(size, order, (lambda events: events.clicked) if clicks_only else None)),
            lambda batch: objective(batch) * (team.size / size),
            Adagrad(network.parameters(), self.learning_rate, steps, size, team),
            epochs=self.epochs,
            context=context,
            rng=draws,
            score=network.score,
        )
        model = network.to_model()
        return with_content_encoder(model, data, context) if self.encodes_items else model
