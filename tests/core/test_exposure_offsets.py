"""The `offset` remedy under a rule on exposure."""

import pytest

from fairrec_core.gate import Gate, Rule, decide
from fairrec_core.models.svd import Svd
from fairrec_core.remedies.offset import Offset
from fairrec_core.simulator import Simulation
from fairrec_core.training import Context
from fairrec_core.tuning.measure import measure, served_sample
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

BY = "item.creator_size"
RATIO = Rule(metric="exposure_ratio@10", by=BY, relative_to="catalogue", min=0.7)
OFFSET = Offset(by=BY)


@pytest.fixture(scope="module")
def night():
    return Simulation(users=600, items=200, new_items=2, subgroup_share=0.3).world().night()


def judged(model, night, rule):
    gate = Gate(rules=[rule])
    served = served_sample(night.data, night.gate, 1000)
    return decide(gate, measure(model, night.data, night.gate, gate.measures, served=served)).results[0]


@pytest.mark.parametrize(
    ("by", "reference"), [(BY, "catalogue"), (BY, {"small": 0.6, "large": 0.4}), ("item.categories", "catalogue")]
)
def test_the_strength_is_the_ratio_that_the_worst_group_reaches(night, by, reference):
    rule = Rule(metric="exposure_ratio@10", by=by, relative_to=reference, min=0.1)
    plain = Svd(factors=8).fit(night.data, Context())
    lifted = Offset(by=by, relative_to=reference).apply(plain, night.data, night.tuning, 0.95, Context())
    assert judged(plain, night, rule).decisive.value < 0.88
    assert judged(lifted, night, rule).decisive.value == pytest.approx(0.95, abs=0.03)
    assert by in lifted.disclosures[-1]


@pytest.mark.parametrize(
    "rule", [RATIO, RATIO.model_copy(update={"relative_to": None, "min": 0.6})], ids=["items", "clicks"]
)
def test_tuning_meets_the_rule(night, rule):
    recipe = Recipe(model=Svd(factors=8), remedies=[OFFSET.aimed_at([rule])])
    found = search(recipe, night.data, night.tuning, Gate(rules=[rule]), Tuning(), Context(), references={})
    assert not found.trials[0].meets_rules
    assert judged(found.model, night, rule).outcome == "pass"


def test_it_follows_a_ratio_rule_unless_a_pairwise_rule_claims_it():
    pairwise = Rule(metric="inter_group_accuracy", by=BY, max_gap=0.05)
    assert OFFSET.aimed_at([RATIO]).relative_to == "catalogue"
    assert OFFSET.aimed_at([RATIO, pairwise]) == Offset(by=BY)
    assert Offset(by="item.categories").aimed_at([RATIO]).relative_to is None


def test_a_recipe_for_pairs_is_stored_as_it_always_was():
    assert set(OFFSET.model_dump()) == {"kind", "strength", "max_loss", "by", "fairness"}
    aimed = OFFSET.aimed_at([RATIO])
    assert Offset.model_validate(aimed.model_dump()) == aimed
