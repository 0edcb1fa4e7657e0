"""The item encoder: from an item's content to its vector and offset."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fairrec_core.cold_start.features import ContentFeatures
from fairrec_core.cold_start.layers import Dense, Layer
from fairrec_core.cold_start.rows import appended, item_rows, vectors_of
from fairrec_core.data import Catalogue
from fairrec_core.scoring import ItemEncoder, Model, VectorScorer
from fairrec_core.scoring.topk import blocks
from fairrec_core.training import Context, TrainingData

ITEMS_AT_ONCE = 8192
RIDGE_PENALTIES = np.logspace(-2, 4, 25)


@dataclass(frozen=True)
class ContentEncoder(ItemEncoder):
    kind = "content_encoder"
    features: ContentFeatures
    layers: tuple[Layer, ...]  # the last one gives an item's vector, then its offset

    def rows(self, items: Catalogue) -> np.ndarray:
        content = self.features.of(items)
        return np.vstack([self._forward(content[block]) for block in blocks(len(items), ITEMS_AT_ONCE)])

    def _forward(self, rows: np.ndarray | sparse.csr_array) -> np.ndarray:
        for layer in self.layers:
            rows = layer(rows)
        return rows

    def extend(self, model: Model, new_items: Catalogue) -> VectorScorer:
        return appended(vectors_of(model), self.rows(new_items))

    def fitted_to(self, model: Model, items: Catalogue) -> Model:
        """`model` with this encoder, and with every item that is not warm scored by it."""
        scorer = vectors_of(model)
        rows = item_rows(scorer)
        if (new := np.flatnonzero(~items.warm)).size:
            rows[new] = self.rows(items.take(new))
        return replace(model, scorer=replace(scorer, item_vectors=rows[:, :-1], item_offsets=rows[:, -1]), encoder=self)


def trained_items(data: TrainingData) -> np.ndarray:
    """The codes of the warm items that have events."""
    return np.flatnonzero(data.items.warm & (data.event_counts[1] > 0))


def with_content_encoder(model: Model, data: TrainingData, context: Context) -> Model:
    """Regress the warm items' vectors and offsets on their content, and score the other items by that.

    The prediction is the row to expect of an item with this content, so new and warm scores share a scale.
    Where the catalogue has no content, the model comes back as it is.
    """
    codes = trained_items(data)
    warm = data.items.take(codes)
    features = ContentFeatures.learn(warm)
    if not features.width or len(codes) < 2:
        return model
    context.progress(f"encoding items from {features.width} content features")
    layer = ridge(features.of(warm), item_rows(vectors_of(model))[codes])
    return ContentEncoder(features, (layer,)).fitted_to(model, data.items)


def ridge(inputs: sparse.csr_array, targets: np.ndarray) -> Dense:
    """Ridge regression with an intercept. Generalized cross-validation picks the penalty."""
    n, width = inputs.shape
    input_mean = inputs.mean(axis=0, dtype=np.float64)
    target_mean = targets.mean(axis=0, dtype=np.float64)
    centred = targets - target_mean
    gram = np.zeros((width, width))
    for rows in blocks(n, ITEMS_AT_ONCE):
        block = inputs[rows].toarray() - input_mean
        gram += block.T @ block
    spectrum, basis = np.linalg.eigh(gram)
    projected = basis.T @ (inputs.T @ centred)
    damped = spectrum + RIDGE_PENALTIES[:, None]
    error = np.square(centred).sum() - (2 / damped - spectrum / damped**2) @ np.square(projected).sum(axis=1)
    freedom = n - 1 - (spectrum / damped).sum(axis=1)
    weight = basis @ (projected / damped[np.argmin(error / freedom**2), :, None])
    return Dense(weight.astype(np.float32), (target_mean - input_mean @ weight).astype(np.float32))
