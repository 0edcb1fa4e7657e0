"""What a real federation trains: weights that know no user. Whoever holds a user's ratings completes them."""

from dataclasses import dataclass

import numpy as np

from fairrec_core.data import Events, Vocabulary
from fairrec_core.federated.batched import Batched
from fairrec_core.federated.clients import ClientData, centre_and_unit, rating_matrix
from fairrec_core.federated.messages import Broadcast
from fairrec_core.federated.network import Network
from fairrec_core.federated.task import Layout
from fairrec_core.federated.uploads import Rules
from fairrec_core.scoring import Model, VectorScorer


@dataclass(frozen=True)
class SharedModel:
    layout: Layout
    weights: np.ndarray  # flat
    neighbours: np.ndarray  # each item's raters' mean embedding, or 0 if they are few. No columns without expansion

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "neighbours": self.neighbours}

    def for_nobody(self) -> Model:
        """It scores every user as one with no rating."""
        return self._model(Vocabulary([]), np.zeros((0, self.layout.model.factors + 1)))

    def for_users(self, users: Vocabulary, items: Vocabulary, rated: Events) -> Model:
        """Each user's vector comes from their ratings, which are in the codes of `users` and `items`."""
        item = Vocabulary(self.layout.items).encode(items.ids)[rated.item]
        known = Events.of_clicks(rated.user, item, rated.rating)[item >= 0]
        ratings = rating_matrix(known, (len(users), len(self.layout.items)), self.layout.model.scale)
        by_item = np.pad(self.neighbours, ((0, 0), (0, 1)), constant_values=1)
        clients = Batched(ClientData.without_groups(ratings), Rules(self._network, None), by_item)
        return self._model(users, clients.user_weights(Broadcast(self.weights, np.ones(1))))

    @property
    def _network(self) -> Network:
        return Network.of(self.layout.model, len(self.layout.items))

    def _model(self, ids: Vocabulary, user_weights: np.ndarray) -> Model:
        shared = self._network.view(self.weights)
        centre, unit = centre_and_unit(self.layout.model.scale)
        users, items = (np.pad(rows, ((0, 1), (0, 0))) for rows in (user_weights * unit, shared.items))
        scorer = VectorScorer(users[:, :-1], items[:, :-1], users[:, -1], centre + (items[:, -1] + shared.mean) * unit)
        return Model(scorer, ids, Vocabulary(self.layout.items), predicts_ratings=True)
