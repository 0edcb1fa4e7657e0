"""What the cold-start remedies share: each adds columns to the vectors, and warm items hold zeros there.

So warm scores stay as they were, the result is again one dot product, and all that a remedy knows of a user is in
that user's row.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fairrec_core.cold_start.rows import appended, item_rows, vectors_of
from fairrec_core.data import Catalogue
from fairrec_core.scoring import ItemEncoder, Model, VectorScorer
from fairrec_core.scoring.parts import Part


class Repair(Part, ABC):
    @abstractmethod
    def columns(self, scorer: VectorScorer, codes: np.ndarray, items: Catalogue) -> np.ndarray:
        """What the new `items` hold in the added columns. `scorer` has the columns, still zero at their `codes`."""


@dataclass(frozen=True)
class RepairedEncoder(ItemEncoder):
    """Any encoder of vectors, followed by a repair."""

    kind = "repaired_encoder"
    inner: ItemEncoder
    width: int  # of the vectors before the repair
    repair: Repair

    def extend(self, model: Model, new_items: Catalogue) -> VectorScorer:
        scorer = vectors_of(model)
        users = scorer.user_vectors[:, : self.width]
        plain = replace(scorer, user_vectors=users, item_vectors=scorer.item_vectors[:, : self.width])
        before = replace(model, scorer=plain, encoder=self.inner)
        codes = np.arange(len(new_items)) + len(model.items)
        rows = item_rows(vectors_of(replace(before, scorer=self.inner.extend(before, new_items))))[codes]
        added = scorer.item_vectors.shape[1] - self.width
        scorer = appended(scorer, np.insert(rows, [self.width] * added, 0, axis=1))
        return _filled(scorer, self.width, self.repair, codes, new_items)


def repaired(model: Model, items: Catalogue, user_columns: np.ndarray, repair: Repair) -> Model:
    """`model` with the repair on every item that is not warm, now and later. `user_columns` has the default row too."""
    scorer = vectors_of(model)
    width = scorer.item_vectors.shape[1]
    user_vectors = np.concatenate([scorer.user_vectors, user_columns], axis=1, dtype=np.float32)
    item_vectors = np.pad(scorer.item_vectors, ((0, 0), (0, user_columns.shape[1])))
    scorer = replace(scorer, user_vectors=user_vectors, item_vectors=item_vectors)
    if (codes := np.flatnonzero(~items.warm)).size:
        scorer = _filled(scorer, width, repair, codes, items.take(codes))
    encoder = None if model.encoder is None else RepairedEncoder(model.encoder, width, repair)
    return replace(model, scorer=scorer, encoder=encoder)


def _filled(scorer: VectorScorer, width: int, repair: Repair, codes: np.ndarray, items: Catalogue) -> VectorScorer:
    vectors = scorer.item_vectors.copy()
    vectors[codes, width:] = repair.columns(scorer, codes, items)
    return replace(scorer, item_vectors=vectors)
