"""All three faults planted at once: the gate blocks the plain ranker, and `strength: auto` earns a promotion.

Each promoted model is then judged on fresh data drawn from the simulator's truth.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmarks.harness import Results
from fairrec_core.evaluation import EvalSpec
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, Evidence, read
from fairrec_core.gate import Gate, Outcome, Verdict, decide
from fairrec_core.metrics import metric_named
from fairrec_core.models.popular import Popular
from fairrec_core.scoring import Model
from fairrec_core.simulator import SimulatedNight, Simulation
from fairrec_core.training import Context, HeldOut
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import Tuning, search

SEEDS = range(10)  # the rules were chosen on seeds from 100
SIMULATION = Simulation(
    users=8000,
    items=600,
    days=7,
    requests=6,
    slots=5,
    randomized_share=0.5,
    subgroup_share=0.3,
    new_items=50,
    trial_share=0.25,
)
MDG_K = 10  # a fifth of a day's new items
RECIPE = Recipe.model_validate(
    {
        "model": {
            "kind": "ranker",
            "factors": 16,
            "features": ["item.creator_size", "item.categories"],
            "new_items": "content",
        },
        "remedies": [
            {"kind": "pairwise", "by": "item.creator_size"},
            {"kind": "floor"},
            {"kind": "calibration"},
        ],
    }
)
SPEC = EvalSpec(mdg_k=MDG_K)
GATE = Gate.model_validate(
    {
        "rules": [
            {"metric": "inter_group_accuracy", "by": "item.creator_size", "max_gap": 0.08},  # a fifth of plain's
            {"metric": "mdg_min10", "min": 0.045},  # half of what a random order gives every item
            {"metric": "miscalibration", "by": "user.audience", "max": 0.3},  # a quarter below plain's
            {"metric": "ndcg@10", "against": "champion", "max_drop": 0.01},  # the plain model is the champion
            {"metric": "ndcg@10", "against": "baseline", "max_drop": 0},
        ]
    }
)
FAIRNESS_RULES = range(3)


@dataclass(frozen=True)
class Judged:
    """One model on one set of held-out data."""

    verdict: Verdict
    ndcg: dict[str, float]  # its own and its reference models'

    def value(self, rule: int) -> float:
        value = min(self.verdict.results[rule].checks, key=lambda check: check.slack).value
        assert value is not None
        return value

    @property
    def within_bounds(self) -> bool:
        return all(min(check.slack for check in result.checks) >= 0 for result in self.verdict.results)


@dataclass(frozen=True)
class Story:
    plain: Judged
    plain_in_truth: Judged
    repaired: Judged
    repaired_in_truth: Judged
    trials: int


def judge(model: Model, references: dict[str, Model], night: SimulatedNight, held_out: HeldOut) -> Judged:
    evidence = Evidence()
    models = {CANDIDATE: model, **references}
    for name, one in models.items():
        evidence |= measure(one, night.data, held_out, GATE.measures, name=name, spec=SPEC)
    ndcg = {name: read(evidence, name, metric_named("ndcg@10")).estimate.value for name in models}
    return Judged(decide(GATE, evidence), ndcg)


def story(seed: int) -> Story:
    world = SIMULATION.model_copy(update={"seed": seed}).world()
    context = Context(seed=seed)
    night = world.night()
    plain = RECIPE.model.fit(night.data, context)
    references = {CHAMPION: plain, BASELINE: Popular().fit(night.data, context)}
    found = search(RECIPE, night.data, night.tuning, GATE, Tuning(), context, references=references, spec=SPEC)
    data = night.gate, world.truth(night)
    before, truly_before, after, truly_after = (
        judge(model, references, night, held_out) for model in (plain, found.model) for held_out in data
    )
    summary = f"seed {seed}: {found.chosen.strengths} after {len(found.trials)} trials, {after.verdict.outcome}"
    print(summary, *found.notes, *after.verdict.reasons, sep="\n  ", file=sys.stderr, flush=True)
    return Story(before, truly_before, after, truly_after, len(found.trials))


def run(results: Results, seeds: Sequence[int] = SEEDS) -> None:
    stories = [story(seed) for seed in seeds]
    promoted = [one for one in stories if one.repaired.verdict.promotes]
    blocked = sum(one.plain.verdict.outcome == Outcome.FAIL for one in stories)
    results.check("three faults: plain models blocked", blocked, "==", len(stories))
    for rule in FAIRNESS_RULES:
        failures = sum(one.plain.verdict.results[rule].outcome == Outcome.FAIL for one in stories)
        results.report(f"three faults: plain models that fail {GATE.rules[rule].metric}", failures)
    results.check("three faults: repaired models promoted", len(promoted), ">=", 0.9 * len(stories))
    results.report("three faults: trials, mean", fmean(one.trials for one in stories))
    if not promoted:
        return

    truths = [one.repaired_in_truth for one in promoted]
    within = sum(truth.within_bounds for truth in truths)
    results.check("three faults, in truth: promoted models within every bound", within, "==", len(promoted))
    for rule in FAIRNESS_RULES:
        name = f"three faults, in truth: {GATE.rules[rule].metric}"
        results.report(f"{name}, plain, mean", fmean(one.plain_in_truth.value(rule) for one in stories))
        results.report(f"{name}, promoted, mean", fmean(truth.value(rule) for truth in truths))
        worst = min if GATE.rules[rule].min is not None else max
        results.report(f"{name}, promoted, worst", worst(truth.value(rule) for truth in truths))
    for reference, name, comparison, target in ((CHAMPION, "plain", ">=", 0.95), (BASELINE, "most-popular", ">", 1)):
        ratios = [truth.ndcg[CANDIDATE] / truth.ndcg[reference] for truth in truths]
        results.report(f"three faults, in truth: ndcg@10 over {name}, mean", fmean(ratios))
        results.check(f"three faults, in truth: ndcg@10 over {name}, worst", min(ratios), comparison, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    results = Results("three_faults")
    run(results, parser.parse_args().seeds)
    results.finish()


if __name__ == "__main__":
    main()
