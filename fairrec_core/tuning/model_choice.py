"""How `auto` picks its model: one setting at a time, and only for a gain that is more than noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from fairrec_core.evaluation import EvalSpec
from fairrec_core.evidence import CANDIDATE, Measure, read
from fairrec_core.evidence.estimate import Estimate
from fairrec_core.metrics import metric_named
from fairrec_core.models import ModelSettings
from fairrec_core.models.auto import Blend
from fairrec_core.models.ranker import Ranker
from fairrec_core.models.svd import Svd
from fairrec_core.scoring import Model
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.evaluator import sign
from fairrec_core.tuning.measure import measure

SKIP_WEIGHTS = (0.0, 0.5)
FACTORS = (4, 16, 64, 256)
DAMPINGS = (0.0, 0.25, 0.5)
TASTE_HALF_LIVES = (None, 7.0, 60.0)
TREND_HALF_LIVES = (None, 0.25, 1.0, 4.0, 16.0)
TREND_WEIGHTS = (0.0, 0.1, 0.5, 2.0)
MAX_CELLS = 250_000_000  # of all vectors, which is 1 GB. It rules out the larger FACTORS
MIN_GAIN = 1.0  # in standard errors of the difference, which is taken user by user
FITS_KEPT = 3


@dataclass
class ModelChooser:
    """Measures blends, without their remedies, on the tuning data.

    Args:
        data: What each blend trains on.
        held_out: What it is measured on.
        metrics: The accuracy metrics to maximize. The first one with evidence is used.
        spec: How a blend is evaluated.
        context: The seed, the device and where progress goes.
    """

    data: TrainingData
    held_out: HeldOut
    metrics: Sequence[str]
    spec: EvalSpec
    context: Context
    tried: dict[Blend, Estimate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.context = replace(self.context, checkpoints=None)  # one model must not resume from another's
        self._fitted = lru_cache(FITS_KEPT)(self._fit)

    def choose(self, start: Blend, candidates: Sequence[ModelSettings], *, by_time: bool) -> Blend | None:
        """The best blend that is found from `start`, or None if the tuning data holds no evidence.

        Unless the tuning data is split off `by_time`, it is as old as the training data. It would then speak against
        any weight on recent clicks, although the model will serve the future.
        """
        if not start.takes_trend:
            return start
        if not (len(self.held_out.events) or len(self.held_out.pairs)) or math.isnan(self._accuracy(start).value):
            return None
        sample = self.data.shards[0]()
        has_skips = bool(np.any(~sample.clicked))
        has_times = by_time and bool(np.any(~np.isnan(sample.age)))
        # Without skips, `ranker` is `bpr` again.
        models = [model for model in candidates if has_skips or not isinstance(model, Ranker)] or candidates
        tuned = [self._tuned(start, has_skips, has_times)]
        for model in models:
            if model.kind != start.base.kind:
                tuned.append(self._tuned(tuned[0].model_copy(update={"base": model}), has_skips, has_times))
        return self._best(tuned[0], tuned[1:])

    def _tuned(self, blend: Blend, has_skips: bool, has_times: bool) -> Blend:
        if isinstance(blend.base, Svd):
            for key, values in self._svd_grid(has_skips, has_times):
                bases = [blend.base.model_copy(update={key: value}) for value in values]
                blend = self._best(blend, [blend.model_copy(update={"base": base}) for base in bases])
        grid = {"half_life": TREND_HALF_LIVES if has_times else (), "trend_weight": TREND_WEIGHTS}
        for key, values in grid.items():
            blend = self._best(blend, [blend.model_copy(update={key: value}) for value in values])
        return blend

    def _svd_grid(self, has_skips: bool, has_times: bool) -> Iterator[tuple[str, Sequence[Any]]]:
        if has_skips:
            yield "skip_weight", SKIP_WEIGHTS
        rows = len(self.data.users) + len(self.data.items)
        yield "factors", [factors for factors in FACTORS if rows * factors <= MAX_CELLS]
        yield "damping", DAMPINGS
        if has_times:
            yield "half_life", TASTE_HALF_LIVES

    def _best(self, present: Blend, others: Sequence[Blend]) -> Blend:
        """The most accurate of those that clearly beat `present`, or else that."""
        gains = {present: 0.0}
        for other in others:
            difference = self._accuracy(other) - self._accuracy(present)
            gain = sign(self.metrics[0]) * difference.value
            if gain > MIN_GAIN * difference.lower.error:
                gains[other] = gain
        return max(gains, key=gains.__getitem__)

    def _accuracy(self, blend: Blend) -> Estimate:
        if blend not in self.tried:
            self.context.progress(f"trying {blend.describe()}")
            model = blend.finish(self._fitted(blend.base), self.data, self.context)
            evidence = measure(model, self.data, self.held_out, list(map(Measure, self.metrics)), spec=self.spec)
            estimates = {name: read(evidence, CANDIDATE, metric_named(name)).estimate for name in self.metrics}
            self.metrics = [min(estimates, key=lambda name: math.isnan(estimates[name].value))]
            self.tried[blend] = estimates[self.metrics[0]]
        return self.tried[blend]

    def _fit(self, base: ModelSettings) -> Model:
        return Blend(base=base).fit_base(self.data, self.context)
