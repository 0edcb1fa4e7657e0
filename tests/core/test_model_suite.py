"""What every kind of model must do. A new entry of MODELS joins by itself."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import sparse

from fairrec_core.data import Catalogue, Vocabulary
from fairrec_core.errors import InputError
from fairrec_core.models import MODELS
from fairrec_core.simulator import Simulation, World
from fairrec_core.training import Context, TrainingData
from fairrec_core.tuning.recipe import Recipe
from tests.core.fitted import stored

QUICK = {"epochs": 2, "rounds": 2, "steps": 3, "factors": 4}  # each for the kinds that have it
NOTHING = np.zeros(0, np.int32)
every_kind = pytest.mark.parametrize("kind", MODELS.built_in)


@cache
def data():
    """Clicks, with ratings that follow them, so that it suits every kind."""
    night = World(Simulation(users=60, items=40, days=5, new_items=4)).night().data
    events = night.shards[0]()
    events = replace(events, rating=(2 + 2 * events.clicked + events.item % 2).astype(np.float32))
    return TrainingData.in_memory(night.users, night.items, events, night.pairs)


def settings_of(kind):
    return MODELS[kind](**{name: value for name, value in QUICK.items() if name in MODELS[kind].model_fields})


@cache
def fitted(kind):
    return settings_of(kind).fit(data(), Context(seed=1))


def all_scores(scorer, users=None):
    """Users × items, where the last item is an unknown one, and by default the last user too."""
    users = np.append(np.arange(len(data().users)), -1) if users is None else users
    items = np.append(np.arange(len(data().items)), -1)
    return scorer.score_pairs(users.repeat(len(items)), np.tile(items, len(users))).reshape(len(users), -1)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_settings_import_without_the_heavy_libraries():
    script = """
import sys
from fairrec_core.models import MODELS
from fairrec_core.remedies import REMEDIES
[MODELS[kind]() for kind in MODELS.built_in], [REMEDIES[kind] for kind in REMEDIES.built_in]
print(*{"torch", "numba", "sklearn", "opacus"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []


@every_kind
def test_settings_survive_a_round_trip_and_refuse_unknown_keys(kind):
    recipe = Recipe(model=settings_of(kind))
    assert recipe.model.kind == kind
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
    with pytest.raises(ValueError, match="unknown key 'colour'"):
        Recipe(model={"kind": kind, "colour": 1})


@every_kind
def test_a_model_keeps_the_codes_of_its_data_and_tells_items_apart(kind):
    model = fitted(kind)
    assert model.users.ids == data().users.ids.ids and model.items.ids == data().items.ids.ids
    assert np.ptp(all_scores(model.scorer), axis=1).max() > 0
    assert (model.encoder is not None) == settings_of(kind).encodes_items


@every_kind
def test_the_same_seed_gives_the_same_scores(kind):
    again = settings_of(kind).fit(data(), Context(seed=1))
    np.testing.assert_array_equal(all_scores(again.scorer), all_scores(fitted(kind).scorer))


@every_kind
def test_an_unpacked_model_scores_the_same_and_new_items_leave_old_scores_alone(kind):
    model = fitted(kind)
    scorer, encoder = stored((model.scorer, model.encoder))
    np.testing.assert_array_equal(all_scores(scorer), all_scores(model.scorer))

    new = Catalogue(data().items.table.slice(0, 2).drop_columns("role")).with_columns(item_id=["0", "00"])
    own, loaded = model.with_new_items(new), replace(model, scorer=scorer, encoder=encoder).with_new_items(new)
    asked = ["u1", "u1"], ["0", "00"]
    np.testing.assert_array_equal(loaded.score_pairs(*asked), own.score_pairs(*asked))
    assert_close(all_scores(own.scorer), all_scores(model.scorer))


@every_kind
def test_unknown_users_and_items_get_a_default(kind):
    model, items = fitted(kind), data().items
    scores = model.score_pairs(["stranger", "other stranger", "u1", "u1"], ["i1", "i1", "novelty", "other novelty"])
    assert np.isfinite(scores).all() and scores[0] == scores[1] and scores[2] == scores[3]
    best = model.recommend(["stranger"], items, sparse.csr_array((1, len(items))), 5)
    assert len(set(best.items[0]) - {-1}) == 5

    forgetful = replace(model, items=Vocabulary([]))
    assert_close(forgetful.rank(["u1"], items, sparse.csr_array((1, len(items))), 5).scores, scores[2])


@every_kind
def test_empty_input_gives_empty_output(kind):
    scorer = fitted(kind).scorer
    assert scorer.score_pairs(NOTHING, NOTHING).shape == (0,)
    assert scorer.top_k(NOTHING, np.arange(5), 3).items.shape == (0, 3)
    assert scorer.top_k(np.arange(2), NOTHING, 3).items.tolist() == [[-1] * 3] * 2


@pytest.mark.parametrize("kind", [kind for kind in MODELS.built_in if kind != "popular"])  # which scores all items 0
def test_nothing_to_train_on_is_refused(kind):
    empty = TrainingData.in_memory(data().users, data().items, data().shards[0]()[:0])
    with pytest.raises(InputError):
        settings_of(kind).fit(empty, Context())


@every_kind
def test_keep_users_keeps_their_scores_and_the_default(kind):
    scorer, kept = fitted(kind).scorer, np.array([7, -1, 2])
    assert_close(all_scores(scorer.keep_users(kept), np.array([0, 1, 2, -1])), all_scores(scorer)[[7, -1, 2, -1]])


@every_kind
def test_item_offsets_add_to_the_scores(kind):
    scorer, offsets = fitted(kind).scorer, np.linspace(-1, 1, len(data().items))
    assert_close(all_scores(scorer.with_item_offsets(offsets)), all_scores(scorer) + np.append(offsets, 0))


@every_kind
def test_top_k_agrees_with_score_pairs_and_skips_the_history(kind):
    model, history = fitted(kind), data().history
    best = model.recommend(data().users.ids.ids, data().items, history, 5)
    scores = np.where(history.toarray(), -np.inf, all_scores(model.scorer)[:-1, :-1])
    assert_close(best.scores, -np.sort(-scores, axis=1)[:, :5])
    assert_close(best.scores, np.take_along_axis(scores, best.items, axis=1))
