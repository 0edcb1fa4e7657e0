"""Content KNN: a score is the sum of the item's cosines to the items that the user clicked."""

import numpy as np

from fairrec_core.cold_start.encoder import ContentEncoder
from fairrec_core.cold_start.features import ContentFeatures, unit_rows
from fairrec_core.cold_start.layers import Dense, UnitLength
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import TrainingData


def content_knn(data: TrainingData, features: ContentFeatures, factors: int) -> Model:
    """Content wider than `factors` is projected on the leading singular vectors of the warm items."""
    warm = unit_rows(features.of(data.items)[data.items.warm])
    axes = np.linalg.eigh((warm.T @ warm).toarray())[1][:, -factors:].astype(np.float32)
    projection = Dense(np.pad(axes, ((0, 0), (0, 1))), np.zeros(axes.shape[1] + 1, np.float32))
    encoder = ContentEncoder(features, (UnitLength(), projection))
    vectors = encoder.rows(data.items)[:, :-1]
    scorer = VectorScorer.of(data.history @ vectors, vectors, trained_users=np.diff(data.history.indptr) > 0)
    return Model(scorer, data.users.ids, data.items.ids, encoder)
