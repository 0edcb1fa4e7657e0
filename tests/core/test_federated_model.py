"""The graph model, its settings, fairness scaling and checkpoints."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fairrec_core.data import Events
from fairrec_core.errors import InputError
from fairrec_core.federated.clients import ClientData
from fairrec_core.federated.fairness import scaling
from fairrec_core.federated.messages import Totals
from fairrec_core.federated.network import BIAS_PENALTY, LocalFit, Network
from fairrec_core.federated.session import Session
from fairrec_core.federated.settings import FairnessScaling, Federated
from fairrec_core.gate import Gate
from fairrec_core.simulator.ratings import simulate_ratings
from fairrec_core.training import Context
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

SMALL = simulate_ratings(0, users=200, items=30)
QUICK = Federated(rounds=8, factors=3)
CENTRAL = {"mode": "central", "epsilon": 8}


def scaled(settings, beta=0.5, **options):
    return FairnessScaling(by="user.group", strength=beta, **options).adjust(settings, beta)


def predict(model, world=SMALL):
    return model.scorer.score_pairs(world.test.events.user, world.test.events.item)


def rmse_and_gap(predictions, world):
    errors = (predictions - world.test.events.rating) ** 2
    minority = world.data.users.segments("group").codes[world.test.events.user] == 1
    return errors.mean() ** 0.5, errors[minority].mean() ** 0.5 - errors[~minority].mean() ** 0.5


def with_events(events):
    return replace(SMALL.data, shards=[lambda: events])


def tiny_problem(attends, expands):
    rng, network = np.random.default_rng(0), Network(6, 2, attends, expands, regularization=0.7)
    ratings = sparse.csr_array(([1.0, -2, 0, 2, 1], ([0, 0, 0, 2, 2], [0, 2, 5, 2, 3])), shape=(3, 6))
    return network, rng.normal(0, 0.7, network.size), ratings, rng.normal(size=(5, 2)) if expands else None


@pytest.mark.parametrize("attends", [True, False])
@pytest.mark.parametrize("expands", [True, False])
def test_the_gradient_is_that_of_the_loss(attends, expands):
    network, weights, ratings, neighbours = tiny_problem(attends, expands)

    def loss(weights):
        fit = LocalFit(network, weights, ratings, neighbours)
        own = fit.user_vectors - fit.pooled @ fit.weights.mixing
        penalty = network.regularization * (own**2).sum() + BIAS_PENALTY * (fit.user_biases**2).sum()
        return ((fit.errors(ratings) ** 2).sum() + penalty) / 2

    numeric = [(loss(weights + step) - loss(weights - step)) / 2e-6 for step in 1e-6 * np.eye(network.size)]
    gradient = LocalFit(network, weights, ratings, neighbours).gradients().weighted_sum(np.ones(3))
    np.testing.assert_allclose(gradient, numeric, atol=1e-6)


@pytest.mark.parametrize("attends", [True, False])
def test_neighbours_reach_only_their_own_clients_vector(attends):
    network, weights, ratings, neighbours = tiny_problem(attends, expands=True)
    before = LocalFit(network, weights, ratings, neighbours).user_vectors
    neighbours[0] += 1
    moved = np.abs(LocalFit(network, weights, ratings, neighbours).user_vectors - before).max(axis=1)
    assert moved[0] > 0.01 and not moved[1:].any()


@pytest.mark.parametrize(
    ("losses", "options", "expected"),
    [
        ([0.3, 0.6], {}, [0.5, 1.5]),
        ([0.6, 0.3], {"alpha": 2}, [1.3, 0.7]),
        ([0.4, 0.4], {}, [1, 1]),
        ([0.4, np.nan], {}, [1, 1]),
        ([0.3, 0.6], {"exact": True, "beta": 0.9}, [0, 2.8]),
        ([0.5, 0.9, np.nan, 0.2], {}, [1, 1.5, 1, 0.5]),
    ],
)
def test_worked_factors(losses, options, expected):
    assert scaling(np.array(losses), np.ones(len(losses)), **{"beta": 0.5} | options) == pytest.approx(expected)


@pytest.mark.parametrize(("exact", "expected"), [(True, -3.4), (False, -3.0)])
def test_only_the_exact_weights_give_the_gradient_of_the_objective(exact, expected):
    factors = scaling(np.array([1.0, 9.0]), np.array([3, 1]), beta=0.1, exact=exact)
    assert np.mean(factors[[0, 0, 0, 1]] * -2 * np.array([1, 1, 1, 3])) == pytest.approx(expected)


def test_a_count_too_small_to_divide_by_keeps_the_last_loss():
    server = Session(scaled(QUICK), SMALL.data, 0).server
    for statistics in ([[3, 10], [6, 10]], [[4, 10], [-5, 0.01]]):
        server.receive(Totals(np.zeros(server.rules.network.size), np.array(statistics), 200))
    assert server.state["losses"] == pytest.approx([0.4, 0.6])


def test_scaling_narrows_a_planted_gap_that_the_true_model_lacks():
    world, settings = simulate_ratings(7), Federated(graph="gcn", expansion=False)
    rmse, gap = rmse_and_gap(predict(settings.fit(world.data, Context()), world), world)
    fair_rmse, fair_gap = rmse_and_gap(predict(scaled(settings).fit(world.data, Context()), world), world)
    assert abs(rmse_and_gap(world.expected_test_ratings, world)[1]) < 0.03
    assert gap > 0.12 and abs(fair_gap) < gap / 2
    assert fair_rmse < 1.04 * rmse < 0.95 * world.test.events.rating.std()


def test_auto_finds_a_strength_that_meets_a_rule():
    world, model = simulate_ratings(7, users=1500, items=100), {"kind": "federated", "graph": "gcn", "factors": 2}
    recipe = Recipe(model=model, remedies=[{"kind": "fairness_scaling", "by": "user.group"}])
    gate = Gate(rules=[{"metric": "rmse", "by": "user.group", "max_gap": 0.08, "evidence": "point"}])
    found = search(recipe, world.data, world.tuning, gate, Tuning(trials=4), Context(), references={})
    assert found.chosen.meets_rules and not found.trials[0].meets_rules
    assert found.chosen.strengths[0] > 0


@pytest.mark.parametrize("seed", range(3))
def test_without_a_rule_auto_does_not_narrow_a_gap_at_the_cost_of_the_worst_group(seed):
    """The groups agree, and the minority's tuning ratings are only noisier, which no weights can mend."""
    world = simulate_ratings(seed, users=600, items=60, agreement=1)
    events = world.tuning.events
    noisy = world.data.users.segments("group").codes[events.user] == 1
    ratings = events.rating + noisy * np.random.default_rng(seed).normal(size=len(events)).astype(np.float32)
    tuning = replace(world.tuning, events=replace(events, rating=ratings))
    recipe = Recipe(model=QUICK, remedies=[FairnessScaling(by="user.group", max_loss=0.2)])
    found = search(recipe, world.data, tuning, Gate(mode="observe"), Tuning(), Context(), references={})
    plain, chosen = (
        np.mean((model.scorer.score_pairs(events.user, events.item) - ratings)[noisy] ** 2)
        for model in (QUICK.fit(world.data, Context()), found.model)
    )
    assert len(found.trials) > 1 and chosen <= plain


def test_groups_that_agree_have_no_gap():
    world = simulate_ratings(7, agreement=1)
    assert abs(rmse_and_gap(predict(QUICK.fit(world.data, Context()), world), world)[1]) < 0.04


def test_ratings_are_held_out_only_for_scaling_and_unknown_users_are_in_no_group():
    assert ClientData.of(SMALL.data, QUICK, 0).fitted.nnz == 2000
    users = SMALL.data.users.with_columns(group=pa.array(["a", None, "z", "a"] * 50))
    clients = ClientData.of(replace(SMALL.data, users=users), scaled(QUICK), 0)
    assert clients.group[:4].tolist() == [0, -1, 1, 0] and clients.groups == 2
    assert 150 < clients.held_out.nnz == 2000 - clients.fitted.nnz < 250


def test_order_shards_repeats_and_unrated_events_change_nothing():
    events = SMALL.data.shards[0]()
    unrated = Events.of_clicks(SMALL.test.events.user, SMALL.test.events.item)
    data = replace(SMALL.data, shards=[lambda: events[::-1], lambda: unrated, lambda: events[:50]])
    settings = scaled(QUICK)
    assert np.array_equal(predict(settings.fit(data, Context())), predict(settings.fit(SMALL.data, Context())))


def test_predictions_follow_the_scale():
    events = SMALL.data.shards[0]()
    percent = Federated(rounds=8, factors=3, scale=(0, 100))
    model = percent.fit(with_events(replace(events, rating=(events.rating - 1) * 25)), Context())
    np.testing.assert_allclose(predict(model), (predict(QUICK.fit(SMALL.data, Context())) - 1) * 25, atol=1e-3)


def test_users_and_items_without_ratings_get_the_default():
    events = SMALL.data.shards[0]()
    model = QUICK.fit(with_events(events[(events.user != 0) & (events.item != 0)]), Context())
    scores = model.score_pairs(["u0", "nobody", "u1", "u1"], ["i1", "i1", "i0", "nothing"])
    assert scores[0] == scores[1] and scores[2] == scores[3]
    assert model.predicts_ratings and not model.facts


def test_rounds_that_nobody_answers_do_no_harm():
    model = Federated(rounds=3, participation=1e-6).fit(SMALL.data, Context())
    assert np.abs(predict(model) - 3).max() < 2


def test_bad_data_is_refused():
    events = SMALL.data.shards[0]()
    with pytest.raises(InputError, match="no training event has one"):
        QUICK.fit(with_events(Events.of_clicks(events.user, events.item)), Context())
    with pytest.raises(InputError, match="from 2 to 10, outside the model's scale"):
        QUICK.fit(with_events(replace(events, rating=events.rating * 2)), Context())
    with pytest.raises(InputError, match="two groups or more"):
        scaled(QUICK).fit(replace(SMALL.data, users=SMALL.data.users.with_columns(group=["a"] * 200)), Context())
    with pytest.raises(InputError, match="Lower the model's learning_rate"):
        Federated(learning_rate=1e30).fit(SMALL.data, Context())
    with pytest.raises(InputError, match="Keep one"):
        scaled(scaled(QUICK))


@pytest.mark.parametrize(
    ("model", "remedy", "message"),
    [
        ({"privacy": {"mode": "central"}}, {}, "needs `epsilon`"),
        ({"privacy": {"epsilon": 8}}, {}, "do nothing"),
        ({"privacy": CENTRAL, "expansion": True}, {}, "no ε would hold"),
        ({"privacy": CENTRAL}, {"strength": "auto"}, "ε counts one training"),
        ({"privacy": CENTRAL}, {"by": "user.activity"}, "everyone's histories"),
        ({"scale": [5, 1]}, {}, "lowest rating"),
        ({"scaling": {}}, {}, "unknown key"),
        ({}, {"by": "item.size"}, "groups of users"),
        ({"kind": "popular"}, {}, "needs the model `federated`"),
    ],
)
def test_bad_settings_are_refused_when_read(model, remedy, message):
    remedy = {"kind": "fairness_scaling", "by": "user.gender", "strength": 0.5} | remedy
    with pytest.raises(ValueError, match=message):
        Recipe(model={"kind": "federated"} | model, remedies=[remedy])


def test_a_recipe_survives_a_round_trip_and_trains():
    model = {"kind": "federated", "rounds": 2, "privacy": {"mode": False}}  # what YAML makes of `off`
    recipe = Recipe(model=model, remedies=[{"kind": "fairness_scaling", "by": "user.group"}])
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
    assert any(
        "user.group" in line and "0.3" in line for line in recipe.train(SMALL.data, [0.3], Context()).disclosures
    )


class Store(dict):
    def save(self, name, arrays):
        self[name] = {key: array.copy() for key, array in arrays.items()}

    def load(self, name):
        return self.get(name)


def killed_after_round_3(settings):
    def progress(message):
        if message.startswith("round 3 "):
            raise KeyboardInterrupt

    store = Store()
    with pytest.raises(KeyboardInterrupt):
        settings.fit(SMALL.data, Context(checkpoints=store, progress=progress))
    return store


def test_a_killed_training_resumes_to_the_same_model():
    settings, rounds = scaled(Federated(rounds=6, participation=0.7, drop_out=0.2)), []
    resumed = settings.fit(SMALL.data, Context(checkpoints=killed_after_round_3(settings), progress=rounds.append))
    assert rounds == [f"round {n} of 6" for n in (3, 4, 5, 6)]
    assert np.array_equal(predict(resumed), predict(settings.fit(SMALL.data, Context())))


def test_a_private_training_repeats_its_noise_on_resuming_and_then_forgets_it():
    settings = Federated(rounds=6, privacy=CENTRAL)
    store = killed_after_round_3(settings)
    stores = Store(store), store, store  # the last resumes a finished training
    first, *others = (predict(settings.fit(SMALL.data, Context(checkpoints=one))) for one in stores)
    assert all(np.array_equal(first, other) for other in others)
    assert not any(saved["entropy"].any() for saved in store.values())


def test_other_settings_seeds_and_data_share_no_checkpoint():
    store, settings = Store(), Federated(rounds=1)
    for one in (settings, scaled(settings, 0.3), scaled(settings, 0.5)):
        one.fit(SMALL.data, Context(checkpoints=store))
    settings.fit(SMALL.data, Context(seed=1, checkpoints=store))
    settings.fit(with_events(SMALL.data.shards[0]()[1:]), Context(checkpoints=store))
    assert len(store) == 5
