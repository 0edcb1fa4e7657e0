"""A trained model: a scorer, the ids that it knows, and what it may carry besides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from fairrec_core.data import Catalogue, Vocabulary
from fairrec_core.data.vocabulary import Strings
from fairrec_core.scoring.parts import Part
from fairrec_core.scoring.scorer import Scorer
from fairrec_core.scoring.topk import TopK


class ItemEncoder(Part, ABC):
    """Scores items from their content, so that a model can take in items that it never trained on."""

    @abstractmethod
    def extend(self, model: "Model", new_items: Catalogue) -> Scorer:
        """`model`'s scorer with `new_items` coded after its own items, whose scores stay as they are."""


class Reranker(Part, ABC):
    """Builds each served list from a longer list of the scorer's best."""

    @abstractmethod
    def depth(self, k: int) -> int:
        """How many of the best items it wants for a list of k."""

    @abstractmethod
    def rerank(self, best: TopK, k: int, history: csr_array, catalogue: Catalogue) -> TopK:
        """Lists of k, whose prefixes do not depend on k. Items are the catalogue's codes."""


@dataclass(frozen=True)
class Model:
    scorer: Scorer
    users: Vocabulary
    items: Vocabulary
    encoder: ItemEncoder | None = None
    reranker: Reranker | None = None
    predicts_ratings: bool = False  # its scores are on the scale of the ratings, so `rmse` applies
    facts: Mapping[str, float] = field(default_factory=dict)  # exact figures that rules can bound, such as epsilon
    disclosures: tuple[str, ...] = ()  # what whoever signs off must know

    def with_new_items(self, catalogue: Catalogue) -> "Model":
        """Take in the catalogue's items that the model lacks. Without an encoder they keep the default score."""
        new = np.flatnonzero(self.items.encode(catalogue.ids.ids) < 0)
        if self.encoder is None or not new.size:
            return self
        new_items = catalogue.take(new)
        items = Vocabulary(self.items.ids.to_pylist() + new_items.ids.ids.to_pylist())
        return replace(self, scorer=self.encoder.extend(self, new_items), items=items)

    def score_pairs(self, user_ids: Strings, item_ids: Strings) -> np.ndarray:
        return self.scorer.score_pairs(self.users.encode(user_ids), self.items.encode(item_ids))

    def rank(
        self, user_ids: Strings, catalogue: Catalogue, history: csr_array, k: int, among: np.ndarray | None = None
    ) -> TopK:
        """The scorer's k best items outside each user's history, of those in the mask `among`.

        `history` has a row for each of `user_ids`. Its columns and the result are in the catalogue's codes.
        """
        candidates = catalogue.tie_order if among is None else catalogue.tie_order[among[catalogue.tie_order]]
        own_codes = self.items.encode(catalogue.ids.ids)[candidates]
        return self.scorer.top_k(self.users.encode(user_ids), own_codes, k, history[:, candidates]).recoded(candidates)

    def recommend(
        self, user_ids: Strings, catalogue: Catalogue, history: csr_array, k: int, exclude: csr_array | None = None
    ) -> TopK:
        """The lists that users are served: `rank`, then the re-ranker if there is one."""
        depth = k if self.reranker is None else self.reranker.depth(k)
        best = self.rank(user_ids, catalogue, history if exclude is None else exclude, depth)
        return best if self.reranker is None else self.reranker.rerank(best, k, history, catalogue)
