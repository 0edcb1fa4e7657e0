"""What a rule against the champion compares with. No model is judged on data that it has seen."""

from dataclasses import dataclass

from fairrec.pipeline.context import RunContext
from fairrec.pipeline.fitting import fit_and_save, has_same_recipe
from fairrec.pipeline.reference_models import knows_cold_items, overlap, recipe_of, saw_the_gates_pairs
from fairrec.registry.models import StoredModel
from fairrec.warehouse.boundaries import Fit
from fairrec_core.errors import InputError
from fairrec_core.evidence import CHAMPION
from fairrec_core.gate.release import holds_for_release
from fairrec_core.tuning.recipe import Choice

IS_CANDIDATE = "The recipe is unchanged, so the champion is tonight's judged fit, on a day that it never saw."
OWN_GAPS = " It does not for max_gap_growth, as the judged fit's gaps are the champion's own."
KNOWS_COLD = "was trained on items that now stand in for new ones"


@dataclass(frozen=True)
class Reference:
    model: StoredModel | None = None  # without one or a refusal, the baseline stands in
    note: str | None = None
    refusal: str | None = None  # why no rule may compare with the champion
    knows_cold: bool = False
    without_truth: bool = False  # it is only set beside the release, and the baseline stands in for the other rules
    same_recipe: bool = False


def champion_reference(night: RunContext, candidate: StoredModel) -> Reference:
    """The champion as it is served, or else its recipe fitted on the candidate's training data."""
    champion = night.champion
    if champion is None:
        return Reference()
    if night.refits and champion.model_id == candidate.model_id:
        return _of_the_same_recipe(night, champion, IS_CANDIDATE)
    origin = champion.manifest.origin
    seen_data = overlap(night, origin.seen)
    knows_cold = knows_cold_items(night, origin.seen)
    recipe = recipe_of(champion)
    is_ruled = any(rule.against == CHAMPION for rule in night.config.gate.rules)
    if not seen_data and not (knows_cold and recipe and is_ruled):
        note = f"The champion {KNOWS_COLD}, so it has no cold-start metrics." if knows_cold else None
        return Reference(champion, note, knows_cold=knows_cold)

    why = seen_data or KNOWS_COLD
    if recipe is None:
        return _refused(why)
    if has_same_recipe(origin, candidate.manifest.origin):
        train_days = night.config.split.train_days
        if is_ruled and origin.settings.get("train_days", train_days) != train_days:
            return _refused(f"{why}, and split.train_days has changed, so no fit on tonight's data is like it")
        return _of_the_same_recipe(night, champion, f"The champion {why}, and its recipe is the candidate's.")
    if not is_ruled:
        return Reference(note=f"The champion {why}, so it is not measured.")
    try:
        choice = origin.choice or Choice(strengths=origin.strengths)
        stand_in = fit_and_save(night, recipe, choice, Fit.JUDGED, CHAMPION)
    except InputError as error:
        return _refused(f"{why}, and its recipe cannot be fitted on tonight's data ({str(error).rstrip('.')})")
    return Reference(stand_in, f"The champion {why}. Its recipe stands in, fitted on the candidate's training data.")


def _of_the_same_recipe(night: RunContext, champion: StoredModel, note: str) -> Reference:
    """The judged fit would be compared with itself. The release can still differ from what is served."""
    config = night.config
    rules = [rule for rule in config.gate.rules if rule.against == CHAMPION]
    gaps = OWN_GAPS if any(rule.max_gap_growth is not None for rule in rules) else ""
    on_release = any(holds_for_release(rule, observational=config.pairs.observational) for rule in rules)
    if night.refits and on_release and not saw_the_gates_pairs(night, champion.manifest.origin.seen):
        note += " The baseline stands in for it where a rule needs held-out clicks."
        return Reference(champion, note + gaps, knows_cold=True, without_truth=True, same_recipe=True)
    return Reference(note=f"{note} The baseline stands in for it.{gaps}", same_recipe=True)


def _refused(why: str) -> Reference:
    note = f"The champion is not compared with, because it {why}. `fairrec override` can replace it."
    return Reference(note=note, refusal=f"the champion {why}")
