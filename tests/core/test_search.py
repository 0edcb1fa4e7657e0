"""The search, on simulated nights. Its model is the truth with a planted bias, so the right strength is known."""

from dataclasses import replace

import numpy as np
import pytest

from fairrec_core.data import Events, Slicing
from fairrec_core.errors import InputError
from fairrec_core.evaluation import EvalSpec
from fairrec_core.gate import Gate, Outcome, decide
from fairrec_core.models import ModelSettings
from fairrec_core.models.popular import Popular
from fairrec_core.remedies import Remedy, Stage
from fairrec_core.remedies.offset import Offset
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.simulator import Simulation
from fairrec_core.training import Context, HeldOut
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

WORLD = Simulation(users=1500, items=200, days=4, requests=20, slots=3, randomized_share=1, subgroup_share=0.4).world()
BIAS = 1.6
GAP = {"metric": "inter_group_accuracy", "by": "item.creator_size", "max_gap": 0.15}
ACCURATE = {"metric": "pairwise_accuracy", "min": 0.6}
FITS = []


class Biased(ModelSettings):
    kind: str = "biased"
    bias: float = BIAS
    noise: float = 0

    def fit(self, data, context):
        FITS.append((self.bias, context.checkpoints))
        truth = WORLD.population
        errors = np.random.default_rng(0).normal(size=len(truth.small))
        errors -= np.where(truth.small, errors[truth.small].mean(), errors[~truth.small].mean())
        offsets = self.noise * errors - self.bias * truth.small
        parts = truth.tastes, truth.traits, np.zeros(len(truth.tastes)), offsets
        scorer = VectorScorer(*(np.concatenate([part, 0 * part[:1]]) for part in parts))
        return Model(scorer, data.users.ids, data.items.ids)


class Unbias(Remedy):
    """Retrains with `strength` less bias, and with `harm` times as much noise."""

    kind: str = "unbias"
    harm: float = 0.3
    stage = Stage.LOSS
    ladder = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)
    repairs = ("inter_group_accuracy",)

    @property
    def slicing(self):
        return Slicing.parse("item.creator_size")

    def adjust(self, model, strength):
        return model.model_copy(update={"bias": model.bias - strength, "noise": self.harm * strength})


class Lift(Unbias):
    kind: str = "lift"
    stage = Stage.OFFSET

    def apply(self, model, data, tuning, strength, context):
        return replace(model, scorer=model.scorer.with_item_offsets(strength * WORLD.population.small))


@pytest.fixture(scope="module")
def night():
    return WORLD.night()


@pytest.fixture
def tune(night):
    def run(remedies, *rules, model=None, previous=None, held_out=night.tuning, context=None, refits=False, **tuning):
        FITS.clear()
        recipe = Recipe(model=model or Biased(), remedies=remedies)
        gate = Gate(rules=rules, mode="enforce" if rules else "observe")
        references = {"baseline": Popular().fit(night.data, Context())}
        arguments = night.data, held_out, gate, Tuning(**tuning), context or Context()
        return search(
            recipe, *arguments, references=references, previous=previous, spec=EvalSpec(mdg_k=5), refits=refits
        )

    return run


def verdict(model, night, *rules):
    gate = Gate(rules=rules)
    return decide(gate, measure(model, night.data, night.gate, gate.measures)).outcome


def test_it_finds_the_strength_that_undoes_the_bias(tune, night):
    messages = []
    found = tune([Unbias()], GAP, ACCURATE, context=Context(progress=messages.append))
    assert found.chosen.strengths == (BIAS,) and found.chosen.meets_rules and not found.notes
    assert verdict(found.model, night, GAP, ACCURATE) == Outcome.PASS
    plain = found.trials[0]
    assert plain.strengths == (0,) and not plain.meets_rules and plain.rules[Gate(rules=[GAP]).rules[0].label] > 0.3
    assert len(FITS) == len(found.trials) <= 5
    assert messages[:2] == ["trial 1: no remedy", "trial 2: unbias 0.8"]


class AllOrNothing(Unbias):
    def adjust(self, model, strength):
        return model.model_copy(update={"bias": 0 if strength >= 0.8 else BIAS, "noise": 0.1 * strength})


@pytest.mark.parametrize(("remedy", "strengths"), [(AllOrNothing(), [0.8, 3.2]), (Unbias(), [BIAS, BIAS])])
def test_a_choice_that_is_fitted_again_steps_back_from_the_edge_where_it_can(tune, remedy, strengths):
    assert [tune([remedy], GAP, ACCURATE, refits=refits).chosen.strengths[0] for refits in (False, True)] == strengths


def test_fixed_strengths_make_one_measured_trial(tune):
    found = tune([Unbias(strength=0.5)], GAP, previous=[1.6])
    (trial,) = found.trials
    assert trial.strengths == (0.5,) and trial.chosen and not trial.meets_rules
    assert trial.objective == "ndcg@10" and 0 < trial.accuracy < 1


def test_a_fair_model_is_left_alone(tune):
    found = tune([Unbias()], GAP, ACCURATE, model=Biased(bias=0))
    assert [trial.strengths for trial in found.trials] == [(0,)]


def test_it_does_not_chase_noise_under_a_bound_too_tight_for_the_data(tune):
    found = tune([Unbias()], GAP | {"max_gap": 0.02}, ACCURATE, model=Biased(bias=0))
    assert len(found.trials) == 1 and "too thin to confirm" in found.notes[0]


def test_it_aims_inside_the_bound(tune):
    loose, costly = GAP | {"max_gap": 0.34}, [Unbias(harm=1)]
    bold, careful = (tune(costly, loose, ACCURATE, margin=margin).chosen for margin in (0, 2.5))
    assert bold.strengths < careful.strengths and bold.accuracy > careful.accuracy
    assert careful.meets_rules


def test_it_starts_from_last_nights_choice(tune):
    found = tune([Unbias()], GAP, ACCURATE, previous=[BIAS])
    assert found.trials[0].chosen and len(found.trials) <= 3


@pytest.mark.parametrize("previous", [[0.1], [6.4], [0.7], [99], [1.6, 0.2], [float("nan")]])
def test_a_stale_choice_is_outgrown(tune, previous):
    assert tune([Unbias()], GAP, ACCURATE, previous=previous).chosen.strengths == (BIAS,)


def test_it_looks_between_rungs_that_straddle_the_answer(tune):
    found = tune([Unbias()], GAP | {"max_gap": 0.1}, ACCURATE, model=Biased(bias=2.3))
    assert 1.6 < found.chosen.strengths[0] < 3.2 and found.chosen.meets_rules


def test_only_a_loss_remedy_retrains(tune):
    assert tune([Lift()], GAP, ACCURATE).chosen.strengths == (BIAS,)
    assert len(FITS) == 1


def test_a_free_remedy_takes_over_from_a_costly_one(tune):
    found = tune([Lift(), Unbias(harm=1)], GAP, ACCURATE)
    lift, unbias = found.chosen.strengths
    assert found.chosen.meets_rules and lift > unbias
    assert len(FITS) == len({trial.strengths[1] for trial in found.trials}) < len(found.trials)


def test_remedies_for_different_rules_combine(tune, night):
    calibrated = {"metric": "miscalibration", "max": 0.3}
    found = tune([{"kind": "calibration"}, Unbias()], GAP, calibrated, ACCURATE)
    assert all(found.chosen.strengths)
    assert verdict(found.model, night, GAP, calibrated, ACCURATE) == Outcome.PASS


def test_a_warning_is_heeded_but_yields_to_a_blocking_rule(tune):
    warning = GAP | {"severity": "warn"}
    assert tune([Unbias(harm=1)], warning, ACCURATE).chosen.strengths[0] > 0.8
    found = tune([Unbias(harm=1.5)], warning, ACCURATE | {"min": 0.72})
    assert found.chosen.meets_rules and found.chosen.strengths[0] < 0.8
    assert "max_gap 0.15` is in the way" in found.notes[0]


def test_rules_in_conflict_are_both_named(tune):
    found = tune([Unbias(harm=1.5)], GAP, ACCURATE | {"min": 0.74})
    assert not any(trial.meets_rules for trial in found.trials)
    assert "max_gap 0.15" in found.notes[0] and "pairwise_accuracy: min 0.74" in found.notes[0]


def test_a_rule_that_no_remedy_reaches_is_named_and_the_others_are_still_met(tune):
    found = tune([Unbias()], GAP, ACCURATE, {"metric": "miscalibration", "max": 0.01})
    (note,) = found.notes
    assert "`miscalibration: max 0.01` is in the way" in note and "No remedy with `strength: auto` acts on it" in note
    assert found.chosen.strengths == (BIAS,)


def test_a_rule_without_tuning_evidence_is_set_aside(tune, night):
    found = tune([Unbias()], GAP, held_out=HeldOut(night.tuning.events))
    assert len(found.trials) == 1 and not found.chosen.meets_rules
    assert "played no part" in found.notes[0] and "randomized pairs" in found.notes[0]


def test_it_stays_within_its_budget(tune):
    found = tune([Unbias(), {"kind": "calibration"}], GAP, trials=2)
    assert len(found.trials) == 2 and sum(trial.chosen for trial in found.trials) == 1
    assert "ran out of trials" in found.notes[-1]


def test_without_a_rule_it_takes_the_fairest_strength_within_the_loss(tune):
    assert tune([Lift()]).chosen.strengths == (BIAS,)  # stronger rungs would open the gap the other way
    thrifty, generous = (tune([{"kind": "calibration", "max_loss": loss}]) for loss in (0.01, 0.2))
    assert thrifty.chosen.strengths < generous.chosen.strengths
    assert 0.99 * thrifty.trials[0].accuracy <= thrifty.chosen.accuracy
    assert 0.8 * generous.trials[0].accuracy <= generous.chosen.accuracy
    assert "at most 20% of ndcg@10" in generous.notes[0]


@pytest.mark.parametrize("previous", [None, [0.2], [0.4], [0.8], [6.4]])
def test_without_a_rule_it_comes_back_from_a_strength_past_the_fairest(tune, previous):
    assert tune([Lift()], model=Biased(bias=0.45), previous=previous).chosen.strengths == (0.4,)


@pytest.mark.parametrize(
    ("fairness", "goal"), [("inter_group", "inter_group_accuracy"), ("overall", "pairwise_accuracy")]
)
def test_without_a_rule_it_pursues_the_accuracy_that_the_remedy_makes_equal(tune, fairness, goal):
    found = tune([Offset(by="item.creator_size", fairness=fairness)])
    assert found.chosen.strengths == (1,) and f"fairest by {goal}" in found.notes[0]


@pytest.mark.parametrize("start", ["exposure_share", "exposure_share@", "exposure_share@10"])
def test_a_goal_may_be_a_metric_with_a_cut_off(tune, start):
    class Share(Lift):
        repairs = (start,)

    found = tune([Share()])
    assert found.chosen.strengths[0] > 0 and "fairest by exposure_share@10" in found.notes[0]


def test_a_drop_is_measured_against_the_baseline_while_there_is_no_champion(tune):
    rule = {"metric": "pairwise_accuracy", "against": "champion", "max_drop": 0}
    (drop,) = tune([], rule, model=Biased(bias=0)).chosen.rules.values()
    assert drop < -0.05


def test_a_rating_model_is_judged_on_its_error(tune, night):
    class Rating(Biased):
        def fit(self, data, context):
            return replace(super().fit(data, context), predicts_ratings=True)

    class Mend(Unbias):
        repairs = ("rmse",)

    seen = night.tuning.events
    exact = np.einsum("nd,nd->n", WORLD.population.tastes[seen.user], WORLD.population.traits[seen.item])
    held_out = HeldOut(Events.of_clicks(seen.user, seen.item, exact))
    rule = {"metric": "rmse", "by": "item.creator_size", "max_gap": 1.0}
    chosen = tune([Mend(harm=0)], rule, model=Rating(), held_out=held_out).chosen
    assert (chosen.objective, chosen.strengths) == ("rmse", (BIAS,))
    assert chosen.accuracy == pytest.approx(0, abs=1e-5)


def test_trainings_do_not_share_checkpoints(tune):
    class Shelf(dict):
        save, load = dict.__setitem__, dict.get

    found = tune([Unbias()], GAP, context=Context(checkpoints=Shelf()))
    for bias, checkpoints in FITS:
        checkpoints.save("round", bias)
    assert len(found.trials) > 2 and all(checkpoints.load("round") == bias for bias, checkpoints in FITS)


def test_scores_that_are_not_finite_are_counted_and_the_model_is_named(night):
    count = len(WORLD.population.small) + 1  # with the default row
    with pytest.raises(InputError, match=rf"model\.kind biased: .*item_offsets hold {count} values that are NaN"):
        Recipe(model=Biased().model_copy(update={"bias": np.nan})).train(night.data, [], Context())


def test_a_rule_on_the_lists_alone_is_tuned_on_all_users_and_not_on_those_who_click():
    night = WORLD.night()
    gate = Gate(rules=[{"metric": "miscalibration", "max": 0.9}])
    few = replace(night.tuning, events=night.tuning.events[night.tuning.events.user < 30], cold_events=None)
    few = replace(few, pairs=few.pairs[:0])
    of_few, of_all = (
        search(Recipe(model="popular"), night.data, tuning, gate, Tuning(), Context(), references={}).chosen.rules
        for tuning in (few, night.tuning)
    )
    assert of_few == pytest.approx(of_all)
