"""EASE (Steck 2019): a linear model from a user's clicks to each other item, solved in closed form."""

import numpy as np
from pydantic import Field
from scipy import linalg, sparse

from fairrec_core.errors import InputError
from fairrec_core.models.base import ModelSettings
from fairrec_core.scoring import Model
from fairrec_core.scoring.sparse import SparseScorer
from fairrec_core.training import Context, TrainingData

ROWS_AT_ONCE = 1024
BYTES_PER_CELL = 12  # at the peak: the inverse in doubles, and the weights in singles


def ease_weights(clicks: sparse.csr_array, l2: float) -> np.ndarray:
    """The B that minimizes ‖X - XB‖² + l2·‖B‖² with a zero diagonal: -P / diag(P), where P = (XᵀX + l2·I)⁻¹."""
    by_item = clicks.T.tocsr()
    size = clicks.shape[1]
    gram = np.empty((size, size))
    for start in range(0, size, ROWS_AT_ONCE):
        gram[start : start + ROWS_AT_ONCE] = (by_item[start : start + ROWS_AT_ONCE] @ clicks).toarray()
    gram[np.diag_indices(size)] += l2
    # It is symmetric, and the transpose has the layout that LAPACK can work on in place.
    inverse = linalg.inv(gram.T, overwrite_a=True, check_finite=False)
    inverse /= -inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    return inverse.astype(np.float32, order="C")


class Ease(ModelSettings):
    """Its memory grows with the square of the catalogue, and its time with the cube."""

    kind: str = "ease"
    regularization: float = Field(500.0, gt=0)
    max_items: int = Field(15_000, ge=1)  # it refuses more clicked items than this

    def fit(self, data: TrainingData, context: Context) -> Model:
        self._require_clicks(data.history.nnz)
        clicks = data.history.astype(np.float32)
        clicked = np.unique(clicks.indices)
        if len(clicked) > self.max_items:
            raise InputError(
                f"the model 'ease' is limited to {self.max_items:,} clicked items, and the training days hold "
                f"{len(clicked):,}, which would take about {BYTES_PER_CELL * len(clicked) ** 2 / 1e9:,.1f} GB. "
                "Use `kind: item_knn` or `kind: bpr`, or raise `max_items` if the machine has that much memory."
            )
        profiles = clicks[:, clicked]
        scorer = SparseScorer.of(profiles, ease_weights(profiles, self.regularization), data.items.popularity, clicked)
        return Model(scorer, data.users.ids, data.items.ids)
