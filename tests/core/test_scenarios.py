"""Simulated nights on which the plain model is blocked, and the search repairs it."""

from fairrec_core.evidence import BASELINE
from fairrec_core.gate import Gate, Outcome, decide
from fairrec_core.models.popular import Popular
from fairrec_core.simulator import Simulation
from fairrec_core.simulator.scenarios import SMALL
from fairrec_core.training import Context
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search


def outcomes(night, gate, model, remedies=(), attempt=None, **tuning):
    """Of each rule, on the gate's data, for the model that the search chooses."""
    recipe, baseline = Recipe(model=model, remedies=remedies), Popular().fit(night.data, Context())
    options = {"references": {BASELINE: baseline}, "attempt": attempt}
    found = search(recipe, night.data, night.tuning, gate, Tuning(**tuning), Context(), **options)
    own = measure(found.model, night.data, night.gate, gate.measures)
    reference = measure(baseline, night.data, night.gate, gate.measures, name=BASELINE)
    return [result.outcome for result in decide(gate, own | reference, attempt=attempt).results]


def test_the_plain_ranker_is_blocked_for_its_gap_and_the_regularised_one_passes():
    night, gate = SMALL.simulation.world().night(), Gate(**SMALL.gate)
    assert outcomes(night, gate, SMALL.model, attempt=1) == [Outcome.FAIL, Outcome.PASS]
    assert outcomes(night, gate, SMALL.model, SMALL.remedies, attempt=2) == [Outcome.PASS, Outcome.PASS]


def test_a_content_model_is_blocked_for_starving_new_items_and_the_floor_passes():
    simulation = Simulation(
        users=1000, items=300, days=3, new_items=300, requests=25, trial_share=0.8, randomized_share=0, demotion=0
    )
    night, model = simulation.world().night(), {"kind": "deepmusic", "factors": 16, "epochs": 4, "steps": 100}
    gate = Gate(
        rules=[{"metric": "mdg_min20", "min": 0.06}, {"metric": "cold_ndcg@10", "against": "baseline", "max_drop": 0}]
    )
    assert outcomes(night, gate, model) == [Outcome.FAIL, Outcome.PASS]
    assert outcomes(night, gate, model, ["floor"], trials=4) == [Outcome.PASS, Outcome.PASS]
