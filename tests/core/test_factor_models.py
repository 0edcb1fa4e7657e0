from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from pydantic import ValidationError

from fairrec_core.data import Catalogue, Events, Users
from fairrec_core.errors import InputError
from fairrec_core.models.bpr import Bpr
from fairrec_core.models.ranker import Ranker
from fairrec_core.training import Context, TrainingData
from tests.core.fitted import score_table

USERS, ITEMS = 60, 40
MODELS = [Bpr(factors=4, epochs=4), Ranker(factors=4, features=["item.categories", "user.side"])]
each_model = pytest.mark.parametrize("settings", MODELS, ids=["bpr", "ranker"])


def logs(size=4000):
    """Users like the items of their own parity. Everyone stays longer on the first half of the items."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(USERS, size=size), rng.integers(ITEMS, size=size)
    clicked = rng.random(size) < np.where(user % 2 == item % 2, 0.7, 0.05)
    engagement = np.where(clicked, rng.lognormal(2 * (item < ITEMS // 2)), np.nan)
    return Events(user, item, clicked, engagement, np.full(size, np.nan))


def data_of(events, spare=0, prefix=""):
    user, item = np.arange(USERS + spare), np.arange(ITEMS + spare)
    users = Users(pa.table({"user_id": [f"{prefix}u{n}" for n in user], "side": (user % 2).astype(str)}))
    columns = {"categories": [[str(n % 2)] for n in item], "role": np.where(item < ITEMS, "warm", "cold_test")}
    return TrainingData.in_memory(users, Catalogue(pa.table({"item_id": [f"i{n}" for n in item], **columns})), events)


def scores(model, users=USERS, items=ITEMS):
    return score_table(model.scorer, users, items)


def accuracy(model):
    """How often a liked item scores above the item next to it."""
    table = scores(model)
    return np.mean((table[:, ::2] > table[:, 1::2]) == (np.arange(USERS)[:, None] % 2 == 0))


@each_model
@pytest.mark.parametrize("kind", ["whole", "clicks only", "no engagement", "shards"])
def test_it_learns_what_users_like(settings, kind):
    events = logs()
    data = {
        "whole": data_of(events),
        "clicks only": data_of(events[events.clicked]),
        "no engagement": data_of(replace(events, engagement=events.rating)),
        "shards": replace(data_of(events), shards=[lambda: events[:1501], lambda: events[:0], lambda: events[1501:]]),
    }[kind]
    assert accuracy(settings.fit(data, Context())) > 0.95


@each_model
def test_the_seed_decides_the_model(settings):
    first, again, other = (scores(settings.fit(data_of(logs()), Context(seed=seed))) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@each_model
def test_users_and_items_without_events_get_the_default_and_change_nothing(settings):
    plain, wider = (settings.fit(data_of(logs(), spare), Context()) for spare in (0, 2))
    assert scores(wider) == pytest.approx(scores(plain), abs=1e-5)
    assert (
        wider.score_pairs(["u61", "u0"], ["i0", "i41"]).tolist() == wider.score_pairs(["?", "u0"], ["i0", "?"]).tolist()
    )


@each_model
def test_new_items_are_scored_from_content_when_asked(settings):
    with_content = settings.model_copy(update={"new_items": "content"})
    model = with_content.fit(data_of(logs()), Context()).with_new_items(data_of(logs(), spare=2).items)
    assert with_content.encodes_items and not settings.encodes_items
    assert scores(model, 2, ITEMS + 2)[:, ITEMS:].argmax(axis=1).tolist() == [0, 1]


@each_model
def test_a_penalty_sees_the_stored_score_and_moves_it(settings):
    seen = []

    def penalty(score, rng):
        value = score(torch.tensor([0]), torch.tensor([1]))
        seen.append(value.item())
        return 0.1 * (value - 5).square().sum()

    model = settings.fit(data_of(logs()), Context(penalties=(penalty,)))
    assert scores(model)[0, 1] == pytest.approx(seen[-1], abs=0.02)
    assert scores(model)[0].argmax() == 1


@each_model
def test_it_starts_from_a_champion_by_id(settings):
    events = logs()
    champion = settings.fit(data_of(events), Context())
    data = data_of(events)
    moved = replace(data, users=data.users.take(np.roll(np.arange(USERS), 1)))
    idle = settings.model_copy(update={"epochs": 1, "learning_rate": 1e-9})
    started = idle.fit(moved, Context(start_from=champion))
    assert np.diff(scores(started)) == pytest.approx(np.diff(np.roll(scores(champion), 1, axis=0)), abs=1e-4)


def test_a_champion_of_another_shape_or_other_users_does_no_harm():
    data, champion = data_of(logs()), Bpr(factors=3).fit(data_of(logs(), prefix="old"), Context())
    ignored, fresh = (Bpr(factors=4).fit(data, Context(start_from=start)) for start in (champion, None))
    assert np.array_equal(scores(ignored), scores(fresh))
    assert accuracy(Bpr(factors=3).fit(data, Context(start_from=champion))) > 0.95


def test_engagement_lifts_the_items_that_hold_users_whatever_its_unit():
    def lift(events, weight):
        table = scores(Ranker(factors=4, engagement_weight=weight).fit(data_of(events), Context()))
        return table[:, : ITEMS // 2].mean() - table[:, ITEMS // 2 :].mean()

    events = logs()
    assert lift(events, 1) > lift(events, 0) + 0.5
    assert lift(replace(events, engagement=1000 * events.engagement), 1) == pytest.approx(lift(events, 1))


def test_engagement_without_a_click_is_masked():
    events = logs()
    noisy = replace(events, engagement=np.where(events.clicked, events.engagement, events.item))
    assert np.array_equal(*(scores(MODELS[1].fit(data_of(one), Context())) for one in (events, noisy)))


@each_model
def test_logs_without_a_click_are_refused(settings):
    events = logs()
    with pytest.raises(InputError, match="learns from clicks"):
        settings.fit(data_of(events[~events.clicked]), Context())


@each_model
def test_a_loss_that_is_not_finite_stops_the_training(settings):
    with pytest.raises(InputError, match=r"the loss became (nan|inf) in epoch 1\. Lower"):
        settings.model_copy(update={"learning_rate": 1e30}).fit(data_of(logs()), Context())


def test_a_wrong_feature_is_named():
    with pytest.raises(ValidationError, match=r"item\.ATTRIBUTE"):
        Ranker(features=["side"])
    with pytest.raises(InputError, match="Did you mean 'side'"):
        Ranker(features=["user.sides"]).fit(data_of(logs()), Context())
