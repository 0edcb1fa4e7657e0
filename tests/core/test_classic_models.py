"""The neighbourhood models, EASE and the rating models."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import sparse

from fairrec_core.data import Catalogue, Events, Users
from fairrec_core.errors import InputError
from fairrec_core.models import MODELS
from fairrec_core.models.rating_network import RatingNetwork
from fairrec_core.scoring import sparse as sparse_scoring
from fairrec_core.scoring.parts import pack
from fairrec_core.training import Context, TrainingData
from tests.core.fitted import score_table

ON_CLICKS, ON_RATINGS = ["user_knn", "item_knn", "ease"], ["biased_mf", "svdpp"]
USERS, ITEMS = 60, 30


def data_of(events, users=USERS + 1, items=ITEMS + 1):
    """By default the last user and the last item have no events."""
    people = Users(pa.table({"user_id": [f"u{n}" for n in range(users)]}))
    return TrainingData.in_memory(people, Catalogue(pa.table({"item_id": [f"i{n}" for n in range(items)]})), events)


def impressions():
    """Two camps: users like the items of their own parity. Half of all cells are shown."""
    user, item = np.nonzero(np.random.default_rng(0).random((USERS, ITEMS)) < 0.5)
    liked = user % 2 == item % 2
    return replace(Events.of_clicks(user, item, np.where(liked, 5, 1).astype(np.float32)), clicked=liked)


def fit(kind, data, context=None, **settings):
    quick = {"factors": 4, "epochs": 6, "learning_rate": 0.05} if kind in ON_RATINGS else {}
    return MODELS[kind](**quick | settings).fit(data, context or Context())


def all_scores(scorer, users=USERS, items=ITEMS):
    return score_table(scorer, users, items)


@pytest.fixture(scope="module")
def data():
    return data_of(impressions())


@pytest.fixture(scope="module", params=ON_CLICKS + ON_RATINGS)
def model(request, data):
    return fit(request.param, data)


def test_it_finds_the_camps(model, data):
    lists = model.recommend(data.users.ids.ids[:USERS], data.items, data.history[:USERS], 2)
    assert (lists.items % 2 == np.arange(USERS)[:, None] % 2).all()


def test_lists_and_pairs_agree(model, monkeypatch):
    monkeypatch.setattr(sparse_scoring, "BLOCK_CELLS", 100)
    users, items = np.array([7, -1, 3, USERS, 7, 20, 1]), np.array([4, -1, 9, ITEMS, 2])
    best = model.scorer.top_k(users, items, 5)
    scores = model.scorer.score_pairs(np.repeat(users, 5), items[best.items].ravel())
    assert scores == pytest.approx(best.scores.ravel(), abs=1e-5)


def test_the_unknown_and_the_unseen_share_a_default(model):
    users, items = ["stranger", f"u{USERS}", "u0", "u0"], ["i3", "i3", "novelty", f"i{ITEMS}"]
    scores = model.score_pairs(users, items)
    assert scores[0] == scores[1] > 0
    assert scores[2] == scores[3]


def test_users_who_are_not_kept_leave_no_row(model):
    arrays = {}
    pack(model.scorer.keep_users(np.zeros(0, int)), "scorer", arrays)
    assert not any(USERS <= len(array) <= USERS + 2 for array in arrays.values())
    assert not len(arrays.get("scorer.profiles.0", ()))


def test_knn_by_hand():
    # Users 0 {a, b}, 1 {a, b, c} and 2 {c, d}.
    data = data_of(Events.of_clicks(np.array([0, 0, 1, 1, 1, 2, 2]), np.array([0, 1, 0, 1, 2, 2, 3])), 3, 4)
    by_user = all_scores(fit("user_knn", data).scorer, 3, 4)
    assert by_user == pytest.approx(np.array([[1, 1, 1, 0], [2 / 3, 2 / 3, 1 / 3, 1 / 3], [1, 1, 1, 0]]))
    assert all_scores(fit("user_knn", data, neighbours=1).scorer, 3, 4)[1].tolist() == [1, 1, 0, 0]
    assert all_scores(fit("item_knn", data).scorer, 3, 4)[0] == pytest.approx([1, 1, 0.5 + 0.5, 0])
    # The one neighbour of c is d, which user 0 never clicked.
    assert all_scores(fit("item_knn", data, neighbours=1).scorer, 3, 4)[0] == pytest.approx([1, 1, 0, 0])


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(data):
    clicks = data.history.toarray()[:USERS, :ITEMS].astype(float)
    scores = all_scores(fit("ease", data, regularization=3).scorer)
    for item in range(ITEMS):
        others = np.delete(clicks, item, axis=1)
        weights = np.linalg.solve(others.T @ others + 3 * np.eye(ITEMS - 1), others.T @ clicks[:, item])
        assert scores[:, item] == pytest.approx(others @ weights, abs=1e-5)


def test_ease_counts_only_clicked_items_against_its_limit(data):
    assert fit("ease", data, max_items=ITEMS).scorer.weights.shape == (ITEMS, ITEMS + 1)
    with pytest.raises(InputError, match=r"limited to 29 clicked items.*hold 30.*item_knn"):
        fit("ease", data, max_items=ITEMS - 1)


@pytest.mark.parametrize("kind", ON_CLICKS)
def test_a_log_without_clicks_is_refused(kind):
    events = impressions()
    with pytest.raises(InputError, match="learns from clicks"):
        fit(kind, data_of(events[~events.clicked]))


def test_a_weight_that_is_not_finite_is_refused():
    with pytest.raises(InputError, match="1 values that are NaN"):
        sparse_scoring.SparseScorer.of(sparse.csr_array([[1]]), np.array([[np.nan]]), np.zeros(1))


@pytest.mark.parametrize("kind", ON_RATINGS)
@pytest.mark.parametrize(("column", "low", "high"), [("stars", 1, 5), ("points", 20, 100), ("clicks", 0, 1)])
def test_predictions_are_on_the_scale_of_the_log(kind, column, low, high):
    events = impressions()
    rating = np.where(events.clicked, high, low).astype(np.float32)
    rating[:: 1 if column == "clicks" else 10] = np.nan
    data = data_of(replace(events, rating=rating))
    halves = [lambda: data.shards[0]()[::2], lambda: data.shards[0]()[1::2]]
    model = fit(kind, replace(data, shards=halves))
    truth = np.where(np.indices((USERS, ITEMS)).sum(axis=0) % 2, low, high)
    assert np.abs(all_scores(model.scorer) - truth).mean() < 0.1 * (high - low)
    assert model.predicts_ratings == (column != "clicks")


def test_the_implicit_term_of_svdpp_and_its_gradient():
    network = RatingNetwork(2, 5, 1, sparse.csr_array([[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]]))
    network.users.data[:], network.implicit.data[:] = 0, torch.arange(5.0)[:, None]
    rows = network.user_rows(torch.tensor([1, 0, 1]))
    assert rows[:, 0].tolist() == [4, (0 + 1 + 2 + 3) / 2, 4]
    rows.sum().backward()
    assert network.implicit.grad[:, 0].tolist() == [0.5, 0.5, 0.5, 0.5, 2]


@pytest.mark.parametrize("kind", ON_RATINGS)
def test_clicks_alone_are_refused_by_the_rating_models(kind):
    events = impressions()
    with pytest.raises(InputError, match="Map a `rating` column"):
        fit(kind, data_of(Events.of_clicks(events.user, events.item)))


def test_the_seed_decides_and_penalties_reach_the_loss(data):
    def sink_item_0(score, rng):
        return (score(torch.arange(USERS), torch.zeros(USERS, dtype=torch.long)) + 2).square().mean()

    contexts = Context(), Context(), Context(penalties=(sink_item_0,))
    plain, again, penalized = (all_scores(fit("svdpp", data, context, epochs=2).scorer) for context in contexts)
    assert np.array_equal(plain, again)
    assert penalized[:, 0].mean() < plain[:, 0].mean() - 2
