"""A truncated SVD of the clicks (Cremonesi et al. 2010), with popular items damped and the spectrum shrunk."""

from typing import Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from fairrec_core.cold_start.encoder import with_content_encoder
from fairrec_core.data import incidence
from fairrec_core.models.base import ModelSettings
from fairrec_core.models.recency import recent_clicks
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, TrainingData

MAX_SKIPS = 20_000_000  # held in memory; more are sampled down
OLDEST_WEIGHT = 0.1  # what a click keeps however old it is, so that a user who returns is still known
DAMPING_PRIOR = 20.0  # added to each item's events, so that the rarest items do not lead the factors
POWER_ITERATIONS = 8


def skips_of(data: TrainingData) -> sparse.csr_array:
    """Users × items, with 1 where an item was shown and never clicked. A low rating is a dislike, and no skip."""
    skips = sparse.csr_array(data.history.shape, dtype=bool)
    for load in data.shards:
        events = load()
        events = events[~events.clicked & np.isnan(events.rating)][: MAX_SKIPS // len(data.shards)]
        skips += incidence(events.user, events.item, skips.shape)
    return (skips > data.history).astype(np.float32)


class Svd(ModelSettings):
    """Projects a user's events on the main directions of everyone's. Time and memory are linear in the events.

    With X the users × items matrix and n its column sums, it factors X·diag(n^-damping) = U·S·Vᵀ. A direction is kept
    by 1 - (s_last / s)², where s_last is the first singular value that is left out, so the noisy ones fade out.
    """

    kind: str = "svd"
    factors: int = Field(16, ge=1)
    damping: float = Field(0.5, ge=0, le=1)  # how far the factors look past the popular items
    skip_weight: float = Field(0.5, ge=0, le=1)  # what a skip says of who a user is, where a click says 1
    half_life: float | None = Field(None, gt=0)  # in days, of a click's weight
    new_items: Literal["default", "content"] = "default"  # how an item with no training event is scored

    @property
    def encodes_items(self) -> bool:  # type: ignore[override]
        return self.new_items == "content"

    def fit(self, data: TrainingData, context: Context) -> Model:
        self._require_clicks(data.history.nnz)
        clicks = data.history.astype(np.float32)
        if self.half_life:
            clicks = clicks * OLDEST_WEIGHT + recent_clicks(data, self.half_life) * (1 - OLDEST_WEIGHT)
        events = clicks + self.skip_weight * skips_of(data) if self.skip_weight else clicks
        totals = events.sum(axis=0)
        damping = (totals + DAMPING_PRIOR) ** -self.damping
        damped = (events @ sparse.diags_array(damping)).astype(np.float32)
        directions, kept = self._directions(damped, context.seed)
        # Skips say which users an item suits. How often it is recommended rests on its clicks alone.
        clicked_share = np.bincount(data.history.indices, minlength=len(totals)) / np.where(totals > 0, totals, 1)
        items = directions * (clicked_share / damping)[:, None]
        users = (damped @ directions) * kept
        scorer = VectorScorer.of(users, items, trained_users=np.diff(events.indptr) > 0)
        scorer.item_vectors[-1] = 0  # as for any item that nobody clicked
        model = Model(scorer, data.users.ids, data.items.ids)
        return with_content_encoder(model, data, context) if self.encodes_items else model

    def _directions(self, matrix: sparse.csr_array, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """V, as items × factors, and the share of each direction that is kept."""
        from sklearn.utils.extmath import randomized_svd

        # Without the empty rows and columns, a user or an item that is held out cannot change the others.
        used = np.unique(matrix.indices)
        filled = matrix[np.flatnonzero(np.diff(matrix.indptr))][:, used]
        count = min(self.factors + 1, *filled.shape)
        _, values, rows = randomized_svd(filled, count, n_iter=POWER_ITERATIONS, random_state=seed)
        noise = values[-1] if count > self.factors else 0
        directions = np.zeros((matrix.shape[1], min(count, self.factors)), np.float32)
        directions[used] = rows[: self.factors].T
        return directions, 1 - (noise / values[: self.factors].clip(1e-12)) ** 2
