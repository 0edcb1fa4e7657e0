"""`auto`: what it picks, when it picks, and what it makes of time."""

from dataclasses import replace
from datetime import date, timedelta
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fairrec_core.data import Catalogue, Events, Users
from fairrec_core.gate import Gate
from fairrec_core.models.auto import Auto, Blend
from fairrec_core.models.bpr import Bpr
from fairrec_core.models.popular import Popular
from fairrec_core.models.svd import Svd
from fairrec_core.remedies import REMEDIES
from fairrec_core.scoring import VectorScorer
from fairrec_core.simulator import Simulation
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.recipe import Choice, Recipe
from fairrec_core.tuning.search import Tuning, search
from tests.core.fitted import score_table

DAY = date(2030, 1, 10)
GATE = Gate(rules=[{"metric": "ndcg@10", "min": 0.01}])
USERS = 400
ITEMS = 120


def data_of(events, users=USERS, items=ITEMS):
    people = Users(pa.table({"user_id": [f"u{n}" for n in range(users)]}))
    return TrainingData.in_memory(people, Catalogue(pa.table({"item_id": [f"i{n}" for n in range(items)]})), events)


def clicks(items, age, each, seed):
    """Each user clicks `each` of these items, among those whose code is as odd as their own."""
    user = np.arange(USERS).repeat(each)
    item = np.random.default_rng(seed).choice(items[::2], len(user)) + user % 2
    return replace(Events.of_clicks(user, item), age=np.full(len(user), age, np.float32))


def shifting_fashion():
    """The items below 40 were clicked most, long ago. Those from 80 have been clicked since yesterday."""
    return data_of(Events.concat([clicks(range(40), 20, 8, 0), clicks(range(80, 120), 0.5, 3, 1)]))


def best(model, data, user, k=10):
    return model.recommend([user], data.items, sparse.csr_array((1, len(data.items))), k).items[0]


def searched(recipe, data, events, **keywords):
    return search(recipe, data, HeldOut(events), GATE, Tuning(), Context(), references={}, day=DAY, **keywords)


@cache
def simulated():
    return Simulation(users=150, items=60, days=5, new_items=6, requests=6, randomized_share=0.9).world().night()


def test_a_recipe_without_a_model_is_auto():
    assert Recipe().model == Auto()


@pytest.mark.parametrize("base", [Svd(), Bpr(factors=4), Popular()], ids=lambda base: base.kind)
def test_known_and_new_users_get_what_is_trending(base):
    data = shifting_fashion()
    assert (best(base.fit(data, Context()), data, "stranger") < 40).all()
    model = Blend(base=base, trend_weight=0.5).fit(data, Context())
    assert isinstance(model.scorer, VectorScorer)
    assert (best(model, data, "u1") >= 80).all()
    recent = np.bincount(data.history[:, 80:].indices)
    assert recent[best(model, data, "stranger") - 80].tolist() == sorted(recent, reverse=True)[:10]


def test_the_trend_leaves_each_user_their_taste():
    data = shifting_fashion()
    model = Auto().fit(data, Context())
    assert (best(model, data, "u0") % 2 == 0).all()
    assert (best(model, data, "u1") % 2 == 1).all()


def test_without_times_a_new_user_gets_the_most_clicked():
    events = shifting_fashion().shards[0]()
    data = data_of(Events.of_clicks(events.user, events.item))
    served = data.items.popularity[best(Auto().fit(data, Context()), data, "stranger")]
    assert served.tolist() == sorted(data.items.popularity, reverse=True)[:10]


def test_one_user_cannot_click_an_item_into_the_trend():
    events = shifting_fashion().shards[0]()
    flood = replace(Events.of_clicks(np.zeros(5000, int), np.full(5000, 50)), age=np.zeros(5000, np.float32))
    data = data_of(Events.concat([events, flood]))
    assert 50 not in best(Auto().fit(data, Context()), data, "stranger")


def test_skips_tell_who_a_user_is_and_recommend_nothing():
    liked = clicks(range(40), 1, 8, 0)
    shown = clicks(range(40), 1, 8, 1)
    ignored = Events.of_clicks(np.arange(USERS), np.full(USERS, 50))
    skips = Events.concat([shown, ignored])
    data = data_of(Events.concat([liked[liked.user > 1], replace(skips, clicked=~skips.clicked)]))
    model = Svd(factors=2).fit(data, Context())
    assert (best(model, data, "u0") % 2 == 0).all()
    assert (best(model, data, "u1") % 2 == 1).all()
    assert model.score_pairs(["u2"], ["i50"]) == 0


def test_svd_follows_a_taste_that_changed_if_it_has_a_half_life():
    old = clicks(range(40), 30, 12, 0)
    new = clicks(range(40), 0, 5, 1)
    old = replace(old, item=old.item + (old.user == 0))
    data = data_of(Events.concat([old, new]))
    assert (best(Svd(factors=2).fit(data, Context()), data, "u0") % 2 == 1).all()
    assert (best(Svd(factors=2, half_life=7).fit(data, Context()), data, "u0") % 2 == 0).all()


def test_a_catalogue_too_large_for_ease_is_fitted():
    rng = np.random.default_rng(0)
    data = data_of(Events.of_clicks(rng.integers(USERS, size=30_000), np.arange(30_000)), items=30_000)
    assert Auto().fit(data, Context()).scorer.item_vectors.shape == (30_001, 17)


def test_it_drops_the_trend_where_the_tuning_day_goes_back_to_the_old_favourites():
    data = shifting_fashion()
    found = searched(Recipe(), data, clicks(range(40), 0, 3, 2))
    assert found.choice.day == DAY
    assert found.choice.model["half_life"] != Blend(base=Svd()).half_life
    assert (best(found.model, data, "u1") < 40).all()

    stored = Choice.model_validate_json(found.choice.model_dump_json())
    again = Recipe().fit(data, stored, Context())
    np.testing.assert_array_equal(score_table(again.scorer, 9, ITEMS), score_table(found.model.scorer, 9, ITEMS))


def test_a_split_by_hash_cannot_switch_the_trend_off():
    found = searched(Recipe(), shifting_fashion(), clicks(range(40), 20, 3, 2), by_time=False)
    assert found.choice.model["half_life"] == Blend(base=Svd()).half_life


def test_a_choice_is_kept_until_it_is_due():
    last = Choice(model=Blend(base=Popular()).model_dump(), day=DAY - timedelta(6))
    assert [Recipe().needs_tuning(last, DAY + timedelta(days)) for days in (-7, 0, 1)] == [True, False, True]
    assert Recipe(model=Auto(every_days=6)).needs_tuning(last, DAY)
    assert Recipe().untuned(last) == last
    assert searched(Recipe(), shifting_fashion(), clicks(range(80, 120), 0, 3, 2), last=last).choice == last


@pytest.mark.parametrize("model", [{"base": {"kind": "svd"}}, {"base": {"kind": "gone"}}, None], ids=str)
def test_a_choice_that_does_not_suit_the_recipe_is_dropped(model):
    recipe = Recipe(remedies=[{"kind": "pairwise", "by": "item.creator_size", "strength": 0.1}])
    last = Choice(model=model, day=DAY)
    assert recipe.needs_tuning(last, DAY)
    assert recipe.untuned(last) == Choice(strengths=(0.1,), model=Blend(base=Bpr()).model_dump())


def test_a_named_model_needs_tuning_only_for_a_strength():
    assert not Recipe(model="bpr", remedies=[{"kind": "calibration", "strength": 0.5}]).needs_tuning(None, DAY)
    assert Recipe(model="bpr", remedies=["calibration"]).needs_tuning(None, DAY)
    assert Recipe(model="bpr").describe(Choice()) is None


def test_without_tuning_data_it_takes_the_default_and_chooses_on_the_next_night():
    data = shifting_fashion()
    found = searched(Recipe(), data, data.shards[0]()[:0])
    assert found.choice == Recipe().untuned(None)
    assert Recipe().needs_tuning(found.choice, DAY + timedelta(1))
    assert "no tuning data" in Recipe().describe(found.choice)


@pytest.mark.parametrize("kind", [kind for kind in REMEDIES.built_in if kind != "policy"])  # of external models
def test_every_remedy_acts_on_it(kind):
    night = simulated()
    by = {"pairwise": "item.creator_size", "offset": "item.creator_size", "fairness_scaling": "user.activity"}.get(kind)
    recipe = Recipe(remedies=[{"kind": kind, "strength": 0.5} | ({"by": by} if by else {})])
    events = night.data.shards[0]()
    if kind == "fairness_scaling":
        events = replace(events, rating=(2 + 2 * events.clicked).astype(np.float32))
    data = replace(night.data, shards=[lambda: events])
    tuning = replace(night.tuning, pairs=data.pairs)  # the tuning side alone has too few for offsets
    choice = recipe.untuned(None)
    plain, repaired = (
        recipe.fit(data, one, Context(mdg_k=2), tuning).recommend(data.users.ids.ids, data.items, data.history, 30)
        for one in (choice.model_copy(update={"strengths": (0.0,)}), choice)
    )
    assert (plain.items != repaired.items).any()
    assert Recipe(**dict(recipe.with_model_of(choice))).remedies == recipe.remedies
    assert recipe.encodes_items == (kind in ("gen", "scale", "noise", "floor"))


def test_a_fit_on_all_items_gives_later_ones_their_share():
    data = Simulation(users=300, items=200, days=5, new_items=30).world().night().data
    warm = data.items.take(np.flatnonzero(data.items.warm))
    all_warm = TrainingData.in_memory(data.users, warm, data.shards[0]())

    def share(min_share):
        recipe = Recipe(remedies=[{"kind": "floor", "strength": 0.5, "min_share": min_share}])
        model = recipe.fit(all_warm, recipe.untuned(None), Context()).with_new_items(data.items)
        return (~data.items.warm[model.recommend(data.users.ids.ids, data.items, data.history, 10).items]).mean()

    assert share(0) < 0.03
    assert share(0.1) == pytest.approx(0.1, abs=0.04)


def test_a_penalty_sees_the_scores_that_are_served():
    import torch

    data = shifting_fashion()
    seen = []

    def penalty(score, rng):
        seen.append(score(torch.tensor([0, 0]), torch.tensor([0, 80])))
        return 0 * seen[-1].sum()

    model = Blend(base=Bpr(factors=2, epochs=1, learning_rate=1e-6)).fit(data, Context(penalties=(penalty,)))
    np.testing.assert_allclose(seen[-1].detach(), model.score_pairs(["u0", "u0"], ["i0", "i80"]), atol=1e-3)


def test_remedies_that_no_model_takes_together_are_refused():
    with pytest.raises(ValueError, match="takes all of these remedies: floor, fairness_scaling"):
        Recipe(remedies=["floor", {"kind": "fairness_scaling", "by": "user.gender"}])
