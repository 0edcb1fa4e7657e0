"""User and item nearest neighbours, by the cosine of their clicks."""

import numpy as np
from pydantic import Field
from scipy import sparse

from fairrec_core.models.base import ModelSettings
from fairrec_core.scoring import Model
from fairrec_core.scoring.sparse import SparseScorer
from fairrec_core.scoring.topk import top_k
from fairrec_core.training import Context, TrainingData


def nearest(sets: sparse.csr_array, neighbours: int, tie_order: np.ndarray) -> sparse.csr_array:
    """Each row's cosine with its nearest other rows, as rows × rows. Ties go to the earlier in `tie_order`."""
    size = sets.shape[0]
    norms = np.sqrt(np.diff(sets.indptr).clip(1), dtype=np.float32)
    others = sets[tie_order].T.tocsr()
    other_norms = norms[tie_order]
    itself = sparse.eye_array(size, format="csr")[:, tie_order]
    k = min(neighbours, size)
    best = top_k(lambda rows: (sets[rows] @ others).toarray() / other_norms, (size, size), k, itself).recoded(tie_order)
    row, rank = (index.astype(np.int32) for index in np.nonzero(best.scores > 0))
    return sparse.csr_array((best.scores[row, rank] / norms[row], (row, best.items[row, rank])), shape=(size, size))


class ItemKnn(ModelSettings):
    """Scores an item by its summed similarity to those of its neighbours that the user clicked."""

    kind: str = "item_knn"
    neighbours: int = Field(200, ge=1)

    def fit(self, data: TrainingData, context: Context) -> Model:
        self._require_clicks(data.history.nnz)
        clicks = data.history.astype(np.float32)
        similarity = nearest(clicks.T.tocsr(), self.neighbours, data.items.tie_order)
        scorer = SparseScorer.of(clicks, similarity.T.tocsr(), data.items.popularity)
        return Model(scorer, data.users.ids, data.items.ids)


class UserKnn(ModelSettings):
    """Scores an item by the share of the user's neighbours who clicked it, weighted by their similarity."""

    kind: str = "user_knn"
    neighbours: int = Field(50, ge=1)

    def fit(self, data: TrainingData, context: Context) -> Model:
        self._require_clicks(data.history.nnz)
        clicks = data.history.astype(np.float32)
        similarity = nearest(clicks, self.neighbours, np.argsort(data.users.ids.hashes, kind="stable"))
        similarity.data /= np.repeat(similarity.sum(axis=1), np.diff(similarity.indptr))
        # Only the neighbours' sum is stored. Their own histories would stay in the model after they were erased.
        identity = sparse.eye_array(len(data.items), format="csr")
        scorer = SparseScorer.of(similarity @ clicks, identity, data.items.popularity)
        return Model(scorer, data.users.ids, data.items.ids)
