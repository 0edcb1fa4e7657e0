"""A release is judged beside its judged fit, and the decision says which rule rests on which."""

import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fairrec import Decision, InputError
from fairrec.cli.output import show
from fairrec_core.data import Catalogue, Users
from fairrec_core.evidence import CANDIDATE, RELEASE, Evidence, census, collect
from fairrec_core.evidence.joins import tally_of
from fairrec_core.federated.budget import ORDERS, epsilon_of, plan_of
from fairrec_core.federated.settings import Federated
from fairrec_core.gate import Gate
from fairrec_core.gate.release import AS_SERVED, UNSHARED, count_overlap
from fairrec_core.metrics import Lists, Observations
from tests.decision_support import rewrite_manifest

USERS = Users(pa.table({"user_id": [f"u{n}" for n in range(400)]}))
ITEMS = Catalogue(pa.table({"item_id": [f"i{n}" for n in range(40)], "size": ["small", "large"] * 20}))
ACCURATE = {"metric": "recall@10", "min": 0.5}
FAIR = {"metric": "exposure_share@10", "by": "item.size", "min": 0.3}
EVEN = list(range(10))
MOSTLY_LARGE = [0, 1, 3, 5, 7, 9, 11, 13, 15, 17]
OTHERS = list(range(20, 30))


def clicks(*items):
    return sparse.csr_array(np.tile(np.isin(np.arange(len(ITEMS)), items), (len(USERS), 1)))


def seen(listed, *, truth=None, history=(39,), items=ITEMS):
    return Observations(USERS, items, Lists(np.tile(listed, (len(USERS), 1))), truth, clicks(*history))


def judge(judged, release, **settings):
    gate = Gate(rules=[ACCURATE, FAIR], **settings)
    observed = {CANDIDATE: seen(judged, truth=clicks(1)), RELEASE: seen(release)}
    evidence = census(ITEMS, USERS, None, gate.measures) | count_overlap(*observed.values())
    for role, own in observed.items():
        evidence |= collect(own, gate.measures, role)
    return Decision.judge(gate, evidence, [], models={CANDIDATE: "fit", RELEASE: "refit"})


def outcomes(decision):
    return [(row["outcome"], row["fit"]) for row in decision.rule_rows]


def test_each_rule_says_which_fit_it_rests_on(tmp_path, capsys):
    decision = judge(EVEN, EVEN)
    assert (decision.verdict.promotes, decision.release_id) == (True, "refit")
    assert outcomes(decision) == [("pass", "judged"), ("pass", "release")]
    assert {row.metric for row in decision.metrics if row.model == RELEASE} == {"exposure_share@10"}
    decision.write(tmp_path)
    assert Decision.verify(tmp_path).verdict == decision.verdict
    show(decision, as_json=False)
    for text in (capsys.readouterr().out, *((tmp_path / name).read_text() for name in ("report.html", "summary.md"))):
        words = " ".join(text.replace("│", " ").split())
        assert "rests on the judged fit" in words and "rests on the release" in words and "shares 100.0%" in words


@pytest.mark.parametrize(
    ("judged", "release", "fit"), [(EVEN, MOSTLY_LARGE, "release"), (MOSTLY_LARGE, EVEN, "judged")]
)
def test_a_rule_must_hold_for_both_fits(judged, release, fit):
    decision = judge(judged, release)
    assert (decision.verdict.outcome, outcomes(decision)[1]) == ("fail", ("fail", fit))


def test_a_release_unlike_its_judged_fit_is_blocked_although_it_meets_every_rule(tmp_path):
    decision = judge(EVEN, OTHERS)
    assert (decision.verdict.exit_code, {outcome for outcome, _ in outcomes(decision)}) == (3, {"pass"})
    assert "shares 0.0% of its first 10 items" in decision.verdict.reasons[0]
    assert json.loads(json.dumps(decision.to_json()))["overlap"]["outcome"] == "fail"
    assert judge(EVEN, OTHERS, min_overlap=0).verdict.promotes
    decision.write(tmp_path)
    assert "too unlike the fit that was judged" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize("changes", [{}, {"overlap": None}], ids=["the verdict", "with its overlap"])
def test_verify_finds_a_blocked_release_that_is_made_to_pass(tmp_path, changes):
    judge(EVEN, OTHERS).write(tmp_path)
    rewrite_manifest(tmp_path, verdict="pass", **changes)
    with pytest.raises(InputError, match="do not give the stored verdict"):
        Decision.verify(tmp_path)


@pytest.mark.parametrize(("release", "outcome"), [(EVEN, "pass"), (EVEN[:5] * 2, "fail")])
def test_under_an_unchanged_recipe_the_release_is_still_compared_with_what_is_served(release, outcome):
    rules = [{"metric": metric, "against": "champion", "max_drop": 0.05} for metric in ("recall@10", "coverage")]
    gate = Gate(rules=rules)
    observed = {CANDIDATE: seen(EVEN, truth=clicks(1)), "baseline": seen([0] * 10, truth=clicks(1))}
    observed |= {RELEASE: seen(release), "champion": seen(EVEN)}
    evidence = census(ITEMS, USERS, None, gate.measures) | Evidence(facts={AS_SERVED: 1.0})
    for role, own in observed.items():
        evidence |= collect(own, gate.measures, role)
    results = Decision.judge(gate, evidence, [], models=dict.fromkeys(observed, "id")).verdict.results
    assert [(one.against, one.outcome) for one in results] == [("baseline", "pass"), ("champion", outcome)]


def test_a_release_without_evidence_cannot_pass():
    gate = Gate(rules=[FAIR])
    evidence = census(ITEMS, USERS, None, gate.measures) | collect(seen(EVEN), gate.measures, CANDIDATE)
    verdict = Decision.judge(gate, evidence, [], models={CANDIDATE: "fit", RELEASE: "refit"}).verdict
    assert [result.outcome for result in verdict.all_results] == ["inconclusive"] * 2


def test_the_overlap_excuses_new_items_and_those_clicked_since():
    items = ITEMS.with_columns(role=pa.array([None if n in (20, 21) else "warm" for n in range(len(ITEMS))]))

    def overlap(listed, history=(39,)):
        counts = count_overlap(seen(EVEN, items=items), seen(listed, history=history))
        return 1 - tally_of(counts, RELEASE, UNSHARED).share

    assert overlap([*range(2, 10), 10, 11]) == pytest.approx(0.8)
    assert overlap([*range(2, 10), 20, 21]) == overlap([*range(2, 10), 10, 11], history=(0, 1, 39)) == 1


def test_a_private_models_epsilon_covers_both_fits():
    settings = Federated(privacy={"mode": "central", "epsilon": 8})
    alone = plan_of(settings)
    each = plan_of(settings, fits=2)

    def of_two(plan):
        return epsilon_of(2 * plan.rounds * plan.mechanism.rdp(ORDERS), plan.delta)

    assert of_two(each) <= each.epsilon <= 8 < of_two(alone)
