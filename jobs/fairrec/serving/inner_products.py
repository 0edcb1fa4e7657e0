"""A model's scores as plain inner products, which is all that a vector index can rank by."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fairrec.registry.models import ScorableModel
from fairrec_core.errors import InputError
from fairrec_core.remedies.calibration import CalibratedReranker
from fairrec_core.scoring import Scorer, VectorScorer
from fairrec_core.scoring.sparse import SparseScorer


class Vectors(NamedTuple):
    """Rows of float32. A user's row times an item's is the model's score."""

    users: np.ndarray | sparse.csr_array
    items: np.ndarray


def require_exportable(stored: ScorableModel) -> None:
    model = stored.model
    scorer = model.scorer
    kind = stored.manifest.origin.recipe.get("model", {}).get("kind", scorer.kind)
    if model.reranker and type(model.reranker) is not CalibratedReranker:
        why = f"its lists come from the re-ranker {model.reranker.kind!r}, without which they are not the judged ones"
    elif type(scorer) is SparseScorer and sparse.issparse(scorer.weights):
        why = f"the model {kind!r} scores by neighbours, whose vectors would be as long as it has users or items"
    elif type(scorer) not in (VectorScorer, SparseScorer):
        why = f"the model {kind!r} has the scorer {scorer.kind!r}, which is no inner product of vectors"
    else:
        return
    raise InputError(
        f"the champion {stored.model_id} cannot be exported: {why}. Serve it from the table `served`, or with "
        "`fairrec.load_champion`."
    )


def vectors_of(scorer: Scorer, users: np.ndarray, items: np.ndarray) -> Vectors:
    """Of these codes, where -1 is the default. The offsets ride along as two more factors.

    >>> scorer = VectorScorer.of(np.array([[2.0]]), np.array([[3.0]]), np.array([0.5]), np.array([10.0]))
    >>> vectors = vectors_of(scorer, np.array([0]), np.array([0]))
    >>> (vectors.users @ vectors.items.T).tolist()
    [[16.5]]
    """
    user_ones = np.ones(len(users), np.float32)
    item_ones = np.ones(len(items), np.float32)
    if isinstance(scorer, VectorScorer):
        return Vectors(
            np.column_stack([scorer.user_vectors[users], user_ones, scorer.user_offsets[users]]),
            np.column_stack([scorer.item_vectors[items], scorer.item_offsets[items], item_ones]),
        )
    assert isinstance(scorer, SparseScorer)
    profiles = scorer.profiles[users]
    is_empty = np.diff(profiles.indptr) == 0  # such a user gets the fallback
    extra = sparse.csr_array(np.column_stack([user_ones, is_empty]))
    weights = scorer.weights.T[scorer.columns[items]]
    return Vectors(
        sparse.hstack([profiles, extra], "csr", np.float32),
        np.column_stack([weights, scorer.item_offsets[items], scorer.fallback[items]]),
    )
