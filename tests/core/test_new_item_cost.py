"""`max_loss` on new items that tuning has not seen, in a world whose clicks follow from the model's scores."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from fairrec_core.cold_start.cost import ForecastNdcg, MeasuredNdcg, NewItemCost
from fairrec_core.data import Catalogue, Events, Users
from fairrec_core.evaluation import EvalSpec
from fairrec_core.evidence import CANDIDATE, Measure, read
from fairrec_core.gate import Gate
from fairrec_core.metrics import metric_named
from fairrec_core.models import ModelSettings
from fairrec_core.remedies.cold_start import Floor, Noise, Scale
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, HeldOut, TrainingData
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

ROLES = np.repeat(["warm", "cold_tune", "cold_test"], [150, 40, 120])
K = 9
SPEC = EvalSpec(k=K, mdg_k=20)
RNG = np.random.default_rng(0)
TASTES = np.column_stack([np.ones(400), RNG.normal(0, 0.4, (400, 4))])
TRAITS = RNG.normal(size=(len(ROLES), 5))
PEOPLE = Users(pa.table({"user_id": [f"u{n}" for n in range(len(TASTES))]}))
CATALOGUE = Catalogue(pa.table({"item_id": [f"i{n}" for n in range(len(ROLES))], "role": ROLES}))
MODEL = Model(VectorScorer.of(TASTES, TRAITS), PEOPLE.ids, CATALOGUE.ids)


class Given(ModelSettings):
    kind: str = "given"
    encodes_items = True

    def fit(self, data, context):
        return MODEL


def clicks(role, surprise=0):
    """`surprise` is what each item adds to the log odds of a click, unknown to the model."""
    chances = expit(TASTES @ TRAITS.T - 3 + surprise) * (role == ROLES)
    return Events.of_clicks(*np.nonzero(np.random.default_rng(1).random(chances.shape) < chances))


def held_out(role, surprise=0):
    events = clicks(role, surprise)
    return HeldOut(events[:0], cold_events=events, cold_items=role == ROLES)


def ndcg(model, part, k=K):
    name = f"cold_ndcg@{k}"
    return read(measure(model, DATA, part, [Measure(name)], spec=SPEC), CANDIDATE, metric_named(name)).raw


def loss(model, part, k=K):
    return 1 - ndcg(model, part, k) / ndcg(MODEL, part, k)


def floor(strength):
    return Floor().apply(MODEL, DATA, None, strength, Context(mdg_k=SPEC.mdg_k))


DATA = TrainingData.in_memory(PEOPLE, CATALOGUE, clicks("warm"))
TUNING = held_out("cold_tune")
TEST = held_out("cold_test")


def test_a_third_as_many_tuning_items_are_measured_at_a_third_of_the_cut_off():
    measured = MeasuredNdcg(DATA, TUNING, K)
    assert measured(MODEL)[0] / len(measured.users) == pytest.approx(ndcg(MODEL, TUNING, K // 3))


def test_leaving_an_item_out_equals_ranking_it_last():
    measured = MeasuredNdcg(DATA, TUNING, K)
    buried = (MODEL.scorer.with_item_offsets(-99 * row) for row in np.eye(len(ROLES))[TUNING.cold_items])
    assert measured(MODEL)[1:] == pytest.approx([measured(replace(MODEL, scorer=one))[0] for one in buried])


def test_the_forecast_of_a_true_model_is_near_its_loss_on_unseen_items():
    forecast = ForecastNdcg(MODEL, DATA, K, 0)
    model = floor(1.0)
    assert 1 - forecast(model) / forecast(MODEL) == pytest.approx(loss(model, TEST), rel=0.3)


# The search leaves noise off here, so its loss is 0.
@pytest.mark.parametrize(("remedy", "least"), [(Floor, 0.01), (Scale, 0.001), (Noise, -1e-12)])
def test_lucky_tuning_items_do_not_buy_a_strength_that_costs_more_on_unseen_ones(monkeypatch, remedy, least):
    # The tuning items that the model expects least of happen to do better.
    lucky = held_out("cold_tune", -0.5 * TRAITS[:, 0])

    def loss_on_test_items():
        recipe = Recipe(model=Given(), remedies=[remedy(max_loss=0.04)])
        found = search(recipe, DATA, lucky, Gate(mode="observe"), Tuning(), Context(), references={}, spec=SPEC)
        return loss(found.model, TEST)

    assert least < loss_on_test_items() <= 0.04
    monkeypatch.setattr("fairrec_core.cold_start.cost.STANDARD_ERRORS", 0)
    assert loss_on_test_items() > 0.04


def test_clicks_overrule_a_forecast_that_they_clearly_refute():
    at_random = held_out("cold_tune", 2 - TASTES @ TRAITS.T)
    reverse = replace(MODEL, scorer=VectorScorer.of(-TASTES, TRAITS))
    cost = NewItemCost(MODEL, DATA, at_random, K, 0)
    assert 1 - cost.forecast(reverse) / cost.forecast(MODEL) > 0.9
    assert loss(reverse, at_random, K // 3) < cost(reverse) < 0.5


@pytest.mark.parametrize("count", [1, 2])
def test_with_too_few_tuning_items_the_forecast_decides(count):
    few = np.isin(np.arange(len(ROLES)), np.flatnonzero(TUNING.cold_items)[:count])
    events = TUNING.cold_events[TUNING.cold_events.item == few.argmax()]
    cost = NewItemCost(MODEL, DATA, HeldOut(events[:0], cold_events=events, cold_items=few), K, 0)
    model = floor(1.0)
    assert cost(model) >= 1 - cost.forecast(model) / cost.forecast(MODEL) > 0.05
