"""The champion, for serving code. It needs neither Spark nor torch."""

from collections.abc import Iterable, Sequence
from os import PathLike

import numpy as np
from scipy import sparse

from fairrec.registry.ledger import Ledger
from fairrec.registry.models import ScorableModel, open_model
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError


class Champion:
    """A model in memory. An unknown user or item gets the model's default score."""

    def __init__(self, stored: ScorableModel) -> None:
        self.model_id = stored.model_id
        self._model = stored.model
        self._catalogue = stored.catalogue
        self._repeats = stored.manifest.origin.repeats
        # The last row is empty, and code -1 picks it.
        self._history = sparse.vstack([stored.history, sparse.csr_array((1, len(self._catalogue)), dtype=bool)], "csr")

    def knows(self, user_id: str) -> bool:
        """Whether the model was trained on the user `user_id`."""
        return bool(self._model.users.encode([_one_id(user_id)])[0] >= 0)

    def recommend(self, user_id: str, k: int = 10, exclude: Iterable[str] = ()) -> list[tuple[str, float]]:
        """The list as (item id, score), best first. A re-ranker changes the order and not the scores, so keep it.

        Args:
            user_id: One user's id.
            k: The length of the list.
            exclude: Item ids to leave out. So are the user's training clicks, unless the model was judged under
                `evaluation.repeats`.
        """
        if k < 1:
            raise InputError(f"k is {k}, but a list holds at least one item.")
        clicked = self._history[self._model.users.encode([_one_id(user_id)])].toarray()
        codes = self._catalogue.ids.encode(_ids(exclude))
        unwanted = np.zeros_like(clicked)
        unwanted[0, codes[codes >= 0]] = True
        history = sparse.csr_array(clicked if self._repeats else clicked | unwanted)
        left_out = sparse.csr_array(unwanted) if self._repeats else history
        best = self._model.recommend([str(user_id)], self._catalogue, history, min(k, clicked.size), left_out)
        filled = best.items[0] >= 0
        ids = self._catalogue.ids.decode(best.items[0, filled]).to_pylist()
        return list(zip(ids, best.scores[0, filled].tolist(), strict=True))

    def score(self, user_id: str, item_ids: Sequence[str]) -> np.ndarray:
        """The score of each of `item_ids` for the user `user_id`, in their order, before any re-ranking."""
        return self._model.score_pairs([_one_id(user_id)] * len(item_ids), _ids(item_ids))


def _one_id(given: object) -> str:
    if isinstance(given, Iterable) and not isinstance(given, str):  # as text, it would pass for an unknown user
        raise InputError(f"user_id is a {type(given).__name__}. Ask for one user at a time, with the id as text.")
    return str(given)


def _ids(given: Iterable[str]) -> list[str]:
    if isinstance(given, str):
        raise InputError(f"the items are the text {given!r}. Give a list of ids, even of one.")
    return [str(one) for one in given]


def load_champion(warehouse: str | PathLike[str], name: str) -> Champion:
    """The model that the ledger names. One that is damaged raises InputError, as does having none.

    Args:
        warehouse: Its folder or s3:// address.
        name: The config's `name`.

    Example:
        load_champion("warehouse", "home_feed").recommend("u1", k=5)
    """
    store = Warehouse(warehouse)
    if (model_id := Ledger(store, name).champion_id()) is None:
        raise InputError(f"{name} has no champion in {store}. A night that passes its gate promotes one.")
    return Champion(open_model(store, model_id).scorable())
