"""All that the parties say to each other.

server ── Broadcast ──> client ── Upload ──> aggregator ── Totals ──> server
client ── Query, Announcement ──> matcher ── Neighbours ──> client
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Broadcast:
    weights: np.ndarray  # the shared weights, flat
    scaling: np.ndarray  # the factor L of each group, and last that of a client in none


@dataclass(frozen=True)
class Upload:
    """Dense, so that its shape says nothing of the client's items or group."""

    update: np.ndarray
    statistics: np.ndarray  # for each group: a held-out loss and its count. Zeros for the groups it is not in
    count: float  # 1 for each client

    def __add__(self, other: "Upload") -> "Upload":
        return Upload(self.update + other.update, self.statistics + other.statistics, self.count + other.count)


class Totals(Upload):
    """The sums of a round's uploads. They do not say who took part, and in `central` mode how many only with noise."""


@dataclass(frozen=True)
class Query:
    pseudonym: bytes
    tokens: tuple[bytes, ...]  # keyed hashes of item ids, sorted so that their order says nothing


@dataclass(frozen=True)
class Neighbours:
    embeddings: np.ndarray  # for each token, the mean embedding of the other clients that hold it


@dataclass(frozen=True)
class Announcement(Query):
    embedding: np.ndarray  # for the matcher to add to each token's mean
