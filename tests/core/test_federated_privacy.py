"""The three things that an ε rests on: the sensitivity, the noise and the accounting."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import integrate, stats

from fairrec_core.data import Events, Users
from fairrec_core.errors import InputError
from fairrec_core.federated.budget import CENSUS_NOISE, ORDERS, noisy_census, plan_of
from fairrec_core.federated.messages import Broadcast, Totals
from fairrec_core.federated.privacy import LOSS_CAP, Central, Local
from fairrec_core.federated.session import Session
from fairrec_core.federated.settings import FairnessScaling, Federated
from fairrec_core.federated.uploads import Rules
from fairrec_core.simulator.ratings import simulate_ratings
from fairrec_core.training import Context, TrainingData

DATA = simulate_ratings(0, users=60, items=40).data
EVENTS = DATA.shards[0]()


def private(mode="central", rounds=10, participation=1.0, beta=0, **privacy):
    settings = Federated(rounds=rounds, participation=participation, privacy={"mode": mode, **privacy})
    return FairnessScaling(by="user.group", strength=beta).adjust(settings, beta) if beta else settings


def replacing_user_0(ratings):
    own = Events.of_clicks(np.zeros(len(ratings), np.int32), np.arange(len(ratings)), np.float32(ratings))
    return TrainingData.in_memory(DATA.users, DATA.items, Events.concat([own, EVENTS[EVENTS.user != 0]]))


@pytest.mark.parametrize(("mode", "order"), [("central", 2), ("local", 1)])
@pytest.mark.parametrize("scaling", [[1, 1, 1], [9, 0.2, 1], [0.2, 9, 1]])
def test_an_extreme_user_moves_the_totals_by_no_more_than_the_clip(mode, order, scaling, monkeypatch):
    monkeypatch.setattr(Rules, "with_noise", lambda self, upload, rng, **how: upload)

    def totals(data):
        session = Session(private(mode, beta=0.5, noise=1, clip=0.5), data, 0)
        weights = np.random.default_rng(0).standard_normal(session.rules.network.size, np.float32)
        return session.batched.round(Broadcast(weights, np.array(scaling)), np.arange(60), None)

    extreme, absent = totals(replacing_user_0([1, 5] * 20)), totals(replacing_user_0([]))
    share = scaling[DATA.users.segments("group").codes[0]] / max(scaling)
    assert np.linalg.norm(extreme.update - absent.update, order) == pytest.approx(0.5 * share, abs=1e-4)
    moved = (extreme.statistics - absent.statistics) / [LOSS_CAP, 1]
    assert 1 <= np.linalg.norm(moved) <= Central.statistics_sensitivity + 1e-9


def test_the_noise_has_the_stated_distribution():
    rng, central, local = np.random.default_rng(0), Central(2, 3, 1, True), Local(2, 3, 1, True)
    assert stats.kstest(central.update_noise(rng, 20_000, 1), stats.norm(scale=6).cdf).pvalue > 0.01
    assert stats.kstest(local.update_noise(rng, 20_000, 1), stats.laplace(scale=6).cdf).pvalue > 0.01
    assert stats.ks_2samp(local.update_noise(rng, 20_000, 3), rng.laplace(0, 6, (3, 20_000)).sum(0)).pvalue > 0.01
    deviations = np.array([LOSS_CAP, 1]) * 2 * 2  # twice the multiplier
    assert central.statistics_noise(rng, 20_000, 1).std(0) == pytest.approx(deviations * 2**0.5, rel=0.03)
    assert local.statistics_noise(rng, 20_000, 9).std(0) == pytest.approx(deviations * 2 * 3, rel=0.03)


@pytest.mark.parametrize(("mode", "deviation"), [("central", 1000), ("local", 1000 * 120**0.5)])
def test_a_round_adds_that_noise(mode, deviation):
    session = Session(private(mode, noise=1000, clip=1), DATA, 0)
    totals = session.batched.round(session.server.broadcast(), np.arange(60), np.random.default_rng(0))
    assert totals.update.std() == pytest.approx(deviation, rel=0.1)


def test_the_seed_does_not_give_away_the_noise():
    first, second = (private(epsilon=8).fit(DATA, Context(seed=1)).scorer for _ in range(2))
    assert (first.item_vectors != second.item_vectors)[:-1].all()


def test_the_model_does_not_show_which_items_were_rated_or_average_its_users():
    scorer = private(epsilon=8).fit(replace(DATA, shards=[lambda: EVENTS[EVENTS.item != 0]]), Context()).scorer
    assert scorer.item_vectors[0].all() and not scorer.item_vectors[-1].any()
    assert not scorer.user_vectors[-1].any() and not scorer.user_offsets[-1]


def test_central_epsilon_is_that_of_opacus_and_no_less_than_the_exact_one():
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = [((1 / 2**2 + 1 / 20**2) ** -0.5, 0.2, 10)]  # the update and the count
    assert plan_of(private(noise=2, participation=0.2)).epsilon == pytest.approx(accountant.get_epsilon(1e-5), rel=0.01)

    epsilon, shift = plan_of(private(noise=2, beta=0.5)).epsilon, (10 * (1 / 2**2 + 1 / 4**2 + 1 / 20**2)) ** 0.5
    lower, upper = stats.norm.cdf([-epsilon / shift - shift / 2, -epsilon / shift + shift / 2])
    assert 1e-6 < upper - np.exp(epsilon) * lower <= 1e-5  # the exact δ of a Gaussian mechanism


def test_the_laplace_curve_is_the_renyi_divergence_at_two_clips():
    def density(x):
        return np.exp(-3 * abs(x) / 4 + 2 * abs(x - 2) / 4) / 8

    divergence = np.log(integrate.quad(density, -200, 200, points=[0, 2])[0]) / 2
    assert Local(4, 1, 1, False).rdp(ORDERS)[ORDERS == 3] == pytest.approx(divergence)


@pytest.mark.parametrize("mode", ["central", "local"])
def test_rounds_and_statistics_cost_budget(mode):
    plain = plan_of(private(mode, noise=5)).epsilon
    assert plan_of(private(mode, noise=5, rounds=11)).epsilon > plain
    assert plan_of(private(mode, noise=5, beta=0.5)).epsilon > plain
    assert (plan_of(private(mode, noise=5, participation=0.1)).epsilon < plain) == (mode == "central")


@pytest.mark.parametrize("mode", ["central", "local"])
@pytest.mark.parametrize("budget", [0.1, 8, 5000])
def test_a_budget_alone_lasts_all_rounds(mode, budget):
    plan = plan_of(private(mode, epsilon=budget, beta=0.5))
    assert plan.rounds == 10 and 0.99 * budget < plan.epsilon <= budget


def test_training_stops_when_the_budget_is_spent():
    rounds = []
    model = private(rounds=50, noise=3, epsilon=4).fit(DATA, Context(progress=rounds.append))
    assert model.facts == {"epsilon": plan_of(private(rounds=len(rounds), noise=3)).epsilon, "delta": 1e-5}
    assert model.facts["epsilon"] <= 4 < plan_of(private(rounds=len(rounds) + 1, noise=3)).epsilon
    assert f"ran out after {len(rounds)} of 50 rounds" in model.disclosures[-1]
    with pytest.raises(InputError, match="over the budget of 1"):
        plan_of(private(noise=0.5, epsilon=1))


def with_users(count, **columns):
    return replace(DATA, users=Users(pa.table({"user_id": np.arange(count).astype(str), **columns})))


@pytest.mark.parametrize("delta", [0.9, 1 / 60])
def test_a_delta_that_allows_publishing_a_user_is_refused(delta):
    with pytest.raises(InputError, match=r"of the 60 users.*below 1 / users, which is 0\.0167"):
        private(epsilon=8, delta=delta).fit(DATA, Context())
    assert private(epsilon=8, delta=0.01).fit(DATA, Context()).facts["delta"] == 0.01


def test_the_default_delta_shrinks_for_many_users_and_the_budget_still_holds():
    settings = Federated(rounds=1, factors=1, privacy={"mode": "central", "epsilon": 8})
    model = settings.fit(with_users(200_000), Context())
    assert model.facts["delta"] == pytest.approx(1 / 400_000, rel=0.05)
    assert f"δ = {model.facts['delta']:g}" in model.disclosures[1]
    assert 7.9 < model.facts["epsilon"] <= 8
    assert plan_of(settings, 200_000).mechanism.multiplier > 1.05 * plan_of(settings).mechanism.multiplier


def test_the_number_of_users_is_released_only_with_noise():
    assert np.std([noisy_census(60) for _ in range(2000)]) == pytest.approx(CENSUS_NOISE, rel=0.2)
    session = Session(private(noise=3), DATA, 0)
    rng = np.random.default_rng(0)
    counts = [session.batched.round(session.server.broadcast(), np.arange(60), rng).count for _ in range(200)]
    assert np.mean(counts) == pytest.approx(60, abs=6)
    assert np.std(counts) == pytest.approx(30, rel=0.15)


@pytest.mark.parametrize("mode", ["central", "local"])
def test_the_same_totals_give_the_same_weights_whoever_the_users_are(mode):
    """The last user is alone in the group that sorts first, whose count the noise has raised by 5 deviations."""
    settings = private(mode, beta=0.5, noise=1)
    without = Session(settings, with_users(60, group=["b", "c"] * 30), 0).server
    with_user = Session(settings, with_users(61, group=["b", "c"] * 30 + ["a"]), 0).server
    update = np.random.default_rng(0).standard_normal(without.rules.network.size)
    statistics = np.array([[400.0, 1000], [900, 1000]])
    lone = [4, 1 + 5 * without.rules.mechanism.count_deviation(60)]
    for own in (lone, [4, 1], [4, 1]):
        without.receive(Totals(update, statistics, 60))
        with_user.receive(Totals(update, np.vstack([own, statistics]), 60))
        assert with_user.broadcast().scaling.tolist() == [1, *without.broadcast().scaling] == [1, 0.5, 1.5, 1]
        assert np.array_equal(with_user.broadcast().weights, without.broadcast().weights)
