"""`auto`, the default: one of our models, with recent clicks weighed more and what is trending taken in."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, SerializeAsAny, field_validator

from fairrec_core.cold_start.encoder import with_content_encoder
from fairrec_core.cold_start.rows import vectors_of
from fairrec_core.models import MODELS
from fairrec_core.models.base import ModelSettings
from fairrec_core.models.factors import FactorSettings
from fairrec_core.models.popular import Popular
from fairrec_core.models.recency import Trend
from fairrec_core.models.svd import Svd
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData


class Auto(ModelSettings):
    """A recipe lets tuning pick its model. Fitted by itself, or with nothing to tune on, it is the default `Blend`."""

    kind: str = "auto"
    every_days: int = Field(7, ge=1)  # how long a choice is kept
    new_items: Literal["default", "content"] = "default"  # a remedy for new items implies `content`

    @property
    def encodes_items(self) -> bool:  # type: ignore[override]
        return self.new_items == "content"

    def fit(self, data: TrainingData, context: Context) -> Model:
        return Blend(base=Svd(new_items=self.new_items)).fit(data, context)


class Blend(ModelSettings):
    """What `auto` picks: a model, and how the trend enters its scores. No config can name it."""

    kind: str = "auto"
    base: SerializeAsAny[ModelSettings]
    half_life: float | None = Field(1.0, gt=0)  # in days, of a click's part in the trend. None: all count the same
    trend_weight: float = Field(0.1, ge=0)

    @field_validator("base", mode="before")
    @classmethod
    def _of_its_kind(cls, given: Any) -> Any:
        return MODELS[str(given.get("kind"))].model_validate(given) if isinstance(given, dict) else given

    @property
    def takes_trend(self) -> bool:
        """A predicted rating has to stay one."""
        return isinstance(self.base, Svd | Popular | FactorSettings)

    def fit(self, data: TrainingData, context: Context) -> Model:
        return self.finish(self.fit_base(data, context), data, context)

    def fit_base(self, data: TrainingData, context: Context) -> Model:
        """The slow part of `fit`. Unless a remedy adds to the loss, it is the same for every trend."""
        if not self.takes_trend:
            return self.base.fit(data, context)
        self._require_clicks(data.history.nnz)
        if context.penalties:
            trend = Trend.of(data, self.half_life)
            penalties = (trend.seen_by(penalty, self.trend_weight, context.device) for penalty in context.penalties)
            context = replace(context, penalties=tuple(penalties))
        # New items are encoded last, so that their scores share the scale of the blended ones.
        base = self.base.model_copy(update={"new_items": "default"}) if self.base.encodes_items else self.base
        return base.fit(data, context)

    def finish(self, model: Model, data: TrainingData, context: Context) -> Model:
        """What `fit_base` gave, with the trend."""
        if not self.takes_trend:
            return model
        trend = Trend.of(data, self.half_life)
        blend = trend.shifted if isinstance(self.base, FactorSettings) else trend.scaled
        model = replace(model, scorer=blend(vectors_of(model), self.trend_weight))
        return with_content_encoder(model, data, context) if self.base.encodes_items else model

    def describe(self) -> str:
        """Such as "svd (factors 8), with a trend of weight 0.1 and a half-life of 2 days"."""
        changed = ", ".join(f"{key} {value}" for key, value in self.base.model_dump(exclude_defaults=True).items())
        model = f"{self.base.kind} ({changed})" if changed else self.base.kind
        if not self.takes_trend:
            return model
        if self.half_life is None:
            return f"{model}, with popularity at a weight of {self.trend_weight:g}"
        days = "1 day" if self.half_life == 1 else f"{self.half_life:g} days"
        return f"{model}, with a trend of weight {self.trend_weight:g} and a half-life of {days}"
