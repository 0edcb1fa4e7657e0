from fairrec_core.evidence import BASELINE
from fairrec_core.gate import Gate, Outcome, decide
from fairrec_core.models.popular import Popular
from fairrec_core.simulator.scenarios import SMALL
from fairrec_core.training import Context
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search


def test_the_plain_ranker_is_blocked_for_its_gap_and_the_regularised_one_passes():
    night, gate = SMALL.simulation.world().night(), Gate(**SMALL.gate)
    baseline = Popular().fit(night.data, Context())
    rival = measure(baseline, night.data, night.gate, gate.measures, name=BASELINE)

    def outcomes(remedies):
        recipe = Recipe(model=SMALL.model, remedies=remedies)
        found = search(recipe, night.data, night.tuning, gate, Tuning(), Context(), rivals={BASELINE: baseline})
        verdict = decide(gate, measure(found.model, night.data, night.gate, gate.measures) | rival)
        return [result.outcome for result in verdict.results]

    assert outcomes([]) == [Outcome.FAIL, Outcome.PASS]
    assert outcomes(SMALL.remedies) == [Outcome.PASS, Outcome.PASS]
