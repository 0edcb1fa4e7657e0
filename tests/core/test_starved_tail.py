"""A night of the simulator on which a content model starves the least promising new items."""

from fairrec_core.gate import Gate, Outcome, decide
from fairrec_core.models.popular import Popular
from fairrec_core.simulator import Simulation
from fairrec_core.training import Context
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

SIMULATION = Simulation(
    users=1000, items=300, days=3, new_items=300, requests=25, trial_share=0.8, randomized_share=0, demotion=0
)
RECIPE = Recipe(model={"kind": "deepmusic", "factors": 16, "epochs": 4, "steps": 100}, remedies=["floor"])
GATE = Gate(
    rules=[
        {"metric": "mdg_min20", "min": 0.06},
        {"metric": "cold_ndcg@10", "against": "baseline", "max_drop": 0},
    ]
)


def test_a_starved_tail_is_blocked_and_its_repair_passes():
    night, context = SIMULATION.world().night(), Context()
    baseline = Popular().fit(night.data, context)

    def verdict(model):
        evidence = measure(model, night.data, night.gate, GATE.measures)
        return decide(GATE, evidence | measure(baseline, night.data, night.gate, GATE.measures, name="baseline"))

    plain = verdict(RECIPE.model.fit(night.data, context))
    assert [result.outcome for result in plain.results] == [Outcome.FAIL, Outcome.PASS]

    found = search(RECIPE, night.data, night.tuning, GATE, Tuning(trials=4), context, rivals={"baseline": baseline})
    assert verdict(found.model).promotes
