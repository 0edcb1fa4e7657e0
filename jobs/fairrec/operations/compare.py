"""Several recipes on one split. Each is tuned and then judged in memory, and none is stored or promoted."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from upath import UPath

from fairrec.config import Config
from fairrec.decision import Decision
from fairrec.io.files import remove, write_whole
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import RunListener, begin_night, run_until
from fairrec.report.comparison import write_comparison
from fairrec.spark.devices import resolve_device
from fairrec.warehouse.boundaries import Fit
from fairrec_core.evidence import BASELINE
from fairrec_core.models.popular import Popular
from fairrec_core.remedies import Stage
from fairrec_core.training import Context
from fairrec_core.tuning.measure import measure
from fairrec_core.tuning.recipe import Recipe
from fairrec_core.tuning.search import search

NOTE = "Measured on the users in the gate's data, with the most-popular baseline standing in for the champion."


def compare(
    config: Config, recipes: Mapping[str, Recipe], day: date | None, listener: RunListener
) -> tuple[dict[str, Decision], UPath]:
    """Each recipe's decision, and the page that sets them side by side."""
    shared = config.for_purpose("compare")
    variants = {
        name: config.with_changes(**recipe.model_dump(), training=shared.training) for name, recipe in recipes.items()
    }
    split = config.split.model_dump() | {"cold_share": max(variant.cold_share for variant in variants.values())}
    # The remedies decide only whether the tuning side of the randomized requests is kept from training.
    repaired = [one for one in variants.values() if any(remedy.stage != Stage.LOSS for remedy in one.remedies)]
    recipe = repaired[0].model_dump(include={"model", "remedies"}) if repaired else {}
    night = begin_night(shared.with_changes(split=split, **recipe), day, listener, tunes=True)
    remove(night.comparison_path)
    try:
        run_until("dataset", night, listener)
        decisions = _judge(config, variants, night, listener)
    finally:
        write_whole(night.comparison_path, b"")
    folder = night.warehouse.path / "reports" / config.name / f"compare-{night.run.day}"
    return decisions, write_comparison(folder, decisions)


def _judge(
    config: Config, variants: Mapping[str, Config], night: RunContext, listener: RunListener
) -> dict[str, Decision]:
    data = night.dataset.training()
    tuning_data = night.dataset.training(Fit.TUNING)
    tuning = night.dataset.tuning()
    for_remedies = night.dataset.tuning(Fit.JUDGED)
    assert tuning.past is not None
    held_out = night.dataset.judged(night.warehouse.read("pairs", run_id=night.run.run_id, side="gate", warm=True))
    measures = config.measures_of(night.dataset.items)
    spec = config.evaluation.spec(config.gate)
    context = Context(config.seed, device=resolve_device(config.training.device), progress=listener.progress)
    context = replace(context, mdg_k=spec.mdg_k, repeats=spec.repeats, fits=1 if config.release == "judged" else 2)
    references = {BASELINE: Popular().fit(tuning.past, context)}
    of_baseline = measure(
        Popular().fit(night.dataset.past(), context), data, held_out, measures, name=BASELINE, spec=spec
    )

    decisions = {}
    for name, recipe in variants.items():
        listener.progress(name)
        found = None
        if recipe.needs_tuning(None, night.run.day):
            found = search(
                recipe,
                tuning_data,
                tuning,
                config.gate,
                config.tuning,
                context,
                references=references,
                spec=spec,
                day=night.run.day,
                by_time=night.run.split == "time",
                refits=True,
            )
        model = recipe.fit(data, found.choice if found else recipe.untuned(None), context, for_remedies)
        decisions[name] = Decision.judge(
            config.gate,
            measure(model, data, held_out, measures, spec=spec) | of_baseline,
            measures,
            name=config.name,
            day=night.run.day,
            observational=config.pairs.observational,
            notes=[NOTE, *(found.notes if found else ())],
            remedies=recipe.remedy_labels,
            trials=found.trials if found else (),
        )
    return decisions
