"""The protocol itself: clients, a matcher and an aggregator that share nothing but messages."""

import hmac
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy import sparse

from fairrec_core.federated.clients import ClientData
from fairrec_core.federated.messages import Announcement, Broadcast, Neighbours, Query, Totals, Upload
from fairrec_core.federated.network import LocalFit
from fairrec_core.federated.uploads import Rules

Message = TypeVar("Message")
Ask = Callable[[Query], Neighbours]


class Client:
    """One user. All clients hold `key`, and neither the matcher nor the server does."""

    def __init__(self, data: ClientData, rules: Rules, item_ids: Sequence[str], key: bytes) -> None:
        self.data = data
        self.rules = rules
        self.pseudonym = secrets.token_bytes(16)
        items = data.ratings.indices if rules.network.expands else ()
        self.tokens = {item: hmac.digest(key, item_ids[item].encode(), "sha256") for item in items}

    def train(self, broadcast: Broadcast, ask: Ask, rng: np.random.Generator) -> tuple[Upload, Announcement | None]:
        fit = self.fit(broadcast, self.data.fitted, ask)
        upload = self.rules.with_noise(self.rules.upload(self.data, fit, broadcast), rng, on_client=True)
        if not self.rules.network.expands:
            return upload, None
        return upload, Announcement(self.pseudonym, tuple(sorted(self.tokens.values())), fit.embeddings[0])

    def fit(self, broadcast: Broadcast, ratings: sparse.csr_array, ask: Ask) -> LocalFit:
        neighbours = None
        if self.rules.network.expands:
            query = Query(self.pseudonym, tuple(sorted(self.tokens.values())))
            row_of = {token: row for row, token in enumerate(query.tokens)}
            neighbours = ask(query).embeddings[[row_of[self.tokens[item]] for item in ratings.indices]]
        return LocalFit(self.rules.network, broadcast.weights, ratings, neighbours)


class Matcher:
    """Pairs equal tokens. It answers with the mean over a token's other holders, and names none of them."""

    def __init__(self, factors: int) -> None:
        self.factors = factors
        self.last: dict[bytes, np.ndarray] = {}  # by pseudonym: the embedding, then 1
        self.sums: dict[bytes, np.ndarray] = defaultdict(lambda: np.zeros(factors + 1))

    def answer(self, query: Query) -> Neighbours:
        sums = np.reshape([self.sums[token] for token in query.tokens], (-1, self.factors + 1))
        others = sums - self.last.get(query.pseudonym, 0)
        return Neighbours((others[:, :-1] / np.maximum(others[:, -1:], 1)).astype(np.float32))

    def note(self, announcement: Announcement) -> None:
        entry = np.append(announcement.embedding, 1)
        change = entry - self.last.get(announcement.pseudonym, 0)
        self.last[announcement.pseudonym] = entry
        for token in announcement.tokens:
            self.sums[token] += change


@dataclass(eq=False)
class OneByOne:
    """Carries the messages of each round, and shows each of them to `listen` with the name of its receiver."""

    data: ClientData
    rules: Rules
    item_ids: Sequence[str]
    listen: Callable[[str, object], None] = lambda receiver, message: None

    def __post_init__(self) -> None:
        key = secrets.token_bytes(32)
        self.clients = [Client(self.data[np.array([n])], self.rules, self.item_ids, key) for n in range(len(self.data))]
        self.matcher = Matcher(self.rules.network.factors)

    def round(self, broadcast: Broadcast, present: np.ndarray, rng: np.random.Generator) -> Totals:
        announcements = []

        def upload_of(client: Client) -> Upload:
            upload, announcement = client.train(self._send("client", broadcast), self._ask, rng)
            if announcement is not None:
                announcements.append(announcement)
            return self._send("aggregator", upload)

        summed = sum((upload_of(self.clients[row]) for row in present), self.rules.nothing(self.data.groups))
        for announcement in announcements:  # only now, so that the order of the clients does not matter
            self.matcher.note(self._send("matcher", announcement))
        return self._send("server", self.rules.totals(summed, rng))

    def _ask(self, query: Query) -> Neighbours:
        return self._send("client", self.matcher.answer(self._send("matcher", query)))

    def _send(self, receiver: str, message: Message) -> Message:
        self.listen(receiver, message)
        return message
