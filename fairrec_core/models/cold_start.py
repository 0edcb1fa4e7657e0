"""The four base models of Zhu et al. 2021. Each scores an item with no history from its content."""

from abc import ABC
from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from fairrec_core.cold_start.encoder import trained_items
from fairrec_core.cold_start.features import ContentFeatures
from fairrec_core.cold_start.neighbours import content_knn
from fairrec_core.errors import InputError
from fairrec_core.models.base import ModelSettings
from fairrec_core.models.bpr import Bpr
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData


class ContentModel(ModelSettings, ABC):
    encodes_items = True

    def _features(self, data: TrainingData) -> ContentFeatures:
        self._require_clicks(data.history.nnz)
        features = ContentFeatures.learn(data.items.take(trained_items(data)))
        if not features.width:
            raise InputError(
                f"{self.kind} scores items from their content, and the warm items share none. "
                "Map categories, text, numbers or an embedding in the config's `sources.items`."
            )
        return features


class ContentKnn(ContentModel):
    """The sum of an item's content cosines to the user's clicked items."""

    kind: str = "content_knn"
    factors: int = Field(128, ge=1)  # wider content is projected down to this

    def fit(self, data: TrainingData, context: Context) -> Model:
        return content_knn(data, self._features(data), self.factors)


class ContentNetwork(ContentModel, ABC):
    """First fits `bpr` to the warm items, then a network on its vectors and on the content."""

    factors: int = Field(64, ge=1)
    epochs: int = Field(10, ge=1)  # of bpr
    steps: int = Field(400, ge=1)  # of the network
    learning_rate: float = Field(0.005, gt=0)  # of the network

    item_tower: ClassVar[str | None] = None  # one of ITEM_TOWERS, or none to regress bpr's vectors on the content

    def fit(self, data: TrainingData, context: Context) -> Model:
        from fairrec_core.cold_start.fit import Trainer

        features = self._features(data)
        # The champion's vectors come out of its towers, so they are no start for bpr.
        base = Bpr(factors=self.factors, epochs=self.epochs).fit(data, replace(context, start_from=None))
        trainer = Trainer(base, data, features, self.steps, self.learning_rate, context)
        return trainer.towers(self.item_tower) if self.item_tower else trainer.regression()


class DeepMusic(ContentNetwork):
    """Warm items keep their bpr vectors, and a network predicts those of new items."""

    kind: str = "deepmusic"


class DropoutNet(ContentNetwork):
    """Two towers. The item tower loses the bpr vector half of the time, and so learns to do without."""

    kind: str = "dropoutnet"
    item_tower = "dropout"


class Heater(ContentNetwork):
    """Two towers. Half of the time, a mixture of experts guesses the item's bpr vector from its content."""

    kind: str = "heater"
    item_tower = "experts"
