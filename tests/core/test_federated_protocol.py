"""What each party is told, and that the batched simulation is the protocol."""

import hashlib
from collections import defaultdict
from dataclasses import fields, replace

import numpy as np
import pytest

from fairrec_core.federated import batched
from fairrec_core.federated.messages import Announcement, Broadcast, Neighbours, Query, Totals, Upload
from fairrec_core.federated.privacy import Local
from fairrec_core.federated.protocol import OneByOne
from fairrec_core.federated.session import Session
from fairrec_core.federated.settings import FairnessScaling, Federated
from fairrec_core.simulator.ratings import simulate_ratings

FULL = simulate_ratings(0, users=30, items=25, minority=0.4).data
EVENTS = FULL.shards[0]()
DATA = replace(FULL, shards=[lambda: EVENTS[EVENTS.user != 3]])  # one client has no ratings
ITEM_IDS = DATA.items.ids.ids.to_pylist()
CENTRAL, LOCAL = {"mode": "central", "noise": 0.1}, {"mode": "local", "noise": 0.01, "clip": 5}


def session_of(**options):
    remedy = FairnessScaling(by="user.group", strength=0.5)
    return Session(remedy.adjust(Federated(rounds=4, factors=3, **options), 0.5), DATA, 0)


def overheard(session):
    heard = defaultdict(list)
    parties = OneByOne(session.clients, session.rules, ITEM_IDS, lambda to, message: heard[to].append(message))
    for _ in range(2):
        session.round(parties)
    return heard


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"graph": "gcn", "participation": 0.7, "drop_out": 0.3},
        {"expansion": False},
        {"privacy": CENTRAL, "participation": 0.8},
        {"privacy": LOCAL},
    ],
)
def test_the_batch_equals_the_protocol(options, monkeypatch):
    monkeypatch.setattr(batched, "RATINGS_AT_ONCE", 100)
    # The batch draws the sum of the local noise at once. It is equal only in distribution, which is tested apart.
    monkeypatch.setattr(Local, "update_noise", lambda self, rng, size, draws: np.full(size, 0.01 * draws))
    monkeypatch.setattr(Local, "statistics_noise", lambda self, rng, groups, draws: 0.01 * draws)
    fast, slow = session_of(**options), session_of(**options)
    slow.entropy = fast.entropy
    parties = OneByOne(slow.clients, slow.rules, ITEM_IDS)
    for _ in range(4):
        fast.round(fast.batched)
        slow.round(parties)
    assert not np.isnan(fast.server.state["losses"]).all()
    for name, value in fast.server.state.items():
        np.testing.assert_allclose(slow.server.state[name], value, rtol=1e-3, atol=1e-4, err_msg=name)


def test_the_server_hears_only_sums_whose_shape_the_data_cannot_change():
    session = session_of()
    heard = overheard(session)
    assert {to: set(map(type, messages)) for to, messages in heard.items()} == {
        "server": {Totals},
        "aggregator": {Upload},
        "matcher": {Query, Announcement},
        "client": {Broadcast, Neighbours},
    }
    for message in heard["server"] + heard["aggregator"]:
        shapes = {field.name: np.shape(getattr(message, field.name)) for field in fields(message)}
        assert shapes == {"update": (session.rules.network.size,), "statistics": (2, 2), "count": ()}
    for totals, uploads in zip(heard["server"], (heard["aggregator"][:30], heard["aggregator"][30:]), strict=True):
        np.testing.assert_allclose(totals.update, sum(upload.update for upload in uploads), atol=1e-4)
        np.testing.assert_allclose(totals.statistics, sum(upload.statistics for upload in uploads))
    embeddings = np.concatenate([one.embedding for one in heard["matcher"] if isinstance(one, Announcement)])
    private = np.concatenate([embeddings, EVENTS.rating, session.clients.ratings.data])
    assert not np.isin(np.concatenate([totals.update for totals in heard["server"]]), private[private != 0]).any()


def test_the_matcher_cannot_name_an_item():
    first, second = (overheard(session_of())["matcher"] for _ in range(2))
    tokens = {token for message in first for token in message.tokens}
    assert len(tokens) == len(ITEM_IDS)
    assert all(list(message.tokens) == sorted(message.tokens) for message in first)
    assert not tokens & {hashlib.sha256(item.encode()).digest() for item in ITEM_IDS}
    assert not tokens & {token for message in second for token in message.tokens}


@pytest.mark.parametrize("privacy", [CENTRAL, LOCAL])
def test_a_private_mode_has_no_matcher(privacy):
    assert set(overheard(session_of(privacy=privacy))) == {"client", "aggregator", "server"}


def test_a_local_upload_has_noise_where_the_client_has_nothing():
    uploads = overheard(session_of(privacy=LOCAL))["aggregator"]
    assert all(upload.update.all() and upload.statistics.all() for upload in uploads)
    assert np.abs(uploads[3].update).mean() == pytest.approx(0.01 * 5, rel=0.5)


def test_sampling_and_drop_outs_thin_the_uploads():
    assert 5 <= len(overheard(session_of(participation=0.5, drop_out=0.5))["aggregator"]) <= 25  # of 60
