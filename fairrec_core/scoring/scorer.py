"""The one interface through which every step sees a model."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy import sparse

from fairrec_core.scoring.parts import Part
from fairrec_core.scoring.topk import TopK


class Scorer(Part, ABC):
    """Scores items for users, by the model's own codes. Code -1 is someone or something unknown, and gets a default.

    Use `VectorScorer` if you can. Any other subclass is a dataclass of arrays and JSON values, whose `kind` is its
    name under `fairrec.parts`.
    """

    @abstractmethod
    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of `items[n]` for `users[n]`."""

    @abstractmethod
    def top_k(self, users: np.ndarray, items: np.ndarray, k: int, seen: sparse.csr_array | None = None) -> TopK:
        """Each user's best items. Ties go to the earlier position in `items`.

        Args:
            users: The codes of the users to rank for.
            items: The codes of the items to choose from.
            k: The length of a list.
            seen: The cells to skip, as len(users) × len(items).

        Returns:
            Lists of positions in `items`, and not of codes.
        """

    @abstractmethod
    def with_item_offsets(self, offsets: np.ndarray) -> Self:
        """A scorer that adds `offsets[i]` to every score of item i."""

    @abstractmethod
    def keep_users(self, users: np.ndarray) -> Self:
        """A scorer that knows only `users`, coded by their position there. `forget` relies on it keeping no others."""
