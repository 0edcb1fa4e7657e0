"""Lifts all new items together, until they get a share of the served slots.

A content model predicts the typical item of a kind, so by score alone it seldom beats a proven favourite.
The lift leaves the order among new items, and so MDG, as it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairrec_core.cold_start.repair import Repair, repaired
from fairrec_core.cold_start.rows import ZScores, sample_users, vectors_of
from fairrec_core.data import Catalogue
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, TrainingData

SLOTS = 10
STAND_INS = 5  # one item in so many, as a night holds out of the fit that it judges


@dataclass(frozen=True)
class CommonLift(Repair):
    """A user's column is their spread."""

    kind = "common_lift"
    lift: float  # in units of z

    def columns(self, scorer: VectorScorer, codes: np.ndarray, items: Catalogue) -> np.ndarray:
        return np.full((len(codes), 1), self.lift)


def with_share(model: Model, data: TrainingData, share: float, context: Context) -> Model:
    """New items get at least `share` of the first SLOTS, or their share of the catalogue if that is less.

    A model that has trained on all items is prepared for those that come later. Warm items, scored from their content
    alone, stand in for them.
    """
    scorer = vectors_of(model)
    warm = np.flatnonzero(data.items.warm)
    new = np.flatnonzero(~data.items.warm)
    with_new = scorer
    if share and model.encoder and not new.size:
        stand_ins = np.random.default_rng(context.seed).permutation(warm)[::STAND_INS]
        with_new = vectors_of(replace(model, scorer=model.encoder.extend(model, data.items.take(stand_ins))))
        new = len(model.items) + np.arange(len(stand_ins))
    share = min(share, len(new) / len(data.items))
    if not share:
        return model
    spread = ZScores.of(scorer, warm).spread(np.arange(len(model.users) + 1))
    users = sample_users(scorer, context.seed)
    holders = scorer.top_k(users, warm, SLOTS, None if context.repeats else data.history[users][:, warm]).scores
    # The j-th best new item gets a slot once it passes the j-th worst of the warm items that hold one.
    with np.errstate(invalid="ignore"):
        gaps = (holders[:, ::-1] - with_new.top_k(users, new, SLOTS).scores) / spread[users, None]
    lift = float(np.quantile(gaps[~np.isnan(gaps)], share, method="higher"))
    if not 0 <= lift < np.inf:
        return model
    return repaired(model, data.items, spread[:, None], CommonLift(lift + 1e-4))  # a hair more wins the ties
