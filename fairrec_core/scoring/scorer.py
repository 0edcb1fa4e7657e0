"""The one interface through which every step sees a model."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy import sparse

from fairrec_core.scoring.parts import Part
from fairrec_core.scoring.topk import TopK


class Scorer(Part, ABC):
    """Users and items are the model's own codes. Code -1 is someone or something unknown, and gets a default."""

    @abstractmethod
    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of `items[n]` for `users[n]`."""

    @abstractmethod
    def top_k(self, users: np.ndarray, items: np.ndarray, k: int, seen: sparse.csr_array | None = None) -> TopK:
        """Each user's k best of `items`, as positions in `items`. Ties go to the earlier position.

        `seen` is len(users) × len(items), and its cells are skipped.
        """

    @abstractmethod
    def with_item_offsets(self, offsets: np.ndarray) -> Self:
        """A scorer that adds `offsets[i]` to every score of item i."""

    @abstractmethod
    def keep_users(self, users: np.ndarray) -> Self:
        """A scorer that knows only these users, coded by their position in `users`."""
