"""What the search maximizes, and what a remedy pursues where no rule speaks for it."""

from dataclasses import dataclass

from fairrec_core.data.profiles import TASTE_GROUPS
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.gate import Gate, Rule
from fairrec_core.metrics import metric_named, takes_cut_off
from fairrec_core.remedies import Remedy
from fairrec_core.remedies.offset import Offset
from fairrec_core.training import HeldOut

FAMILY_HEADS = {"mdg_": "mdg_min10", "popularity_": "popularity_lift"}
USERS_FOR_TASTE = 2 * MIN_USERS * TASTE_GROUPS  # with fewer, the groups may be too small to be judged


def objective(gate: Gate, held_out: HeldOut, predicts_ratings: bool, k: int) -> list[str]:
    """The accuracy metrics to maximize. The first one with evidence is used."""
    stated = [rule.metric for rule in gate.rules if rule.guards_accuracy]
    if predicts_ratings and any(rule.metric == "rmse" for rule in gate.rules):
        stated.insert(0, "rmse")
    if held_out.events.clicked.any():
        return [*stated, f"ndcg@{k}"]
    return [*stated, "rmse" if predicts_ratings else "pairwise_accuracy" if len(held_out.pairs) else f"cold_ndcg@{k}"]


def acts_on(remedy: Remedy, rule: Rule) -> bool:
    """A remedy for the groups of one attribute answers only to rules on that attribute."""
    same_groups = set(remedy.slicing.attributes) <= set(rule.slicing.attributes)
    return rule.metric.startswith(remedy.repairs) and same_groups


@dataclass(frozen=True)
class Goal:
    ideal: Rule  # perfect fairness, which nothing meets: the distance to its bound is the unfairness
    accuracy: str  # the metric that the remedy's `max_loss` is a share of

    @classmethod
    def of(cls, remedy: Remedy, k: int, users: int) -> "Goal":
        """The goal of `remedy`, where lists of `k` items are measured on so many `users`."""
        name = _whole_name(remedy.repairs[0], k)
        by = remedy.slicing.attributes
        metric = metric_named(name)
        bounds = {"max_gap": 0} if by else {"min": 1} if metric.better == "higher" else {"min": 0, "max": 0}
        if name == "rmse":
            bounds = {"max": 0}  # of the worst group, because a gap in errors also closes when all of them grow
        stated = {"metric": name, "by": by, "evidence": "point", **bounds}
        if name == "popularity_lift" and not by and users >= USERS_FOR_TASTE:
            # The worst group decides. A mean hides niche users, and a gap also closes when the others fare worse.
            stated["by"] = "user.taste"
        if isinstance(remedy, Offset) and remedy.relative_to:
            stated |= {
                "metric": f"exposure_ratio@{remedy.k}",
                "relative_to": remedy.relative_to,
                "max_gap": None,
                "min": 1,
            }
        ideal = Rule.model_validate(stated)
        on_same_data = {"pairs": "pairwise_accuracy", "cold_lists": f"cold_ndcg@{k}", "predictions": "rmse"}
        return cls(ideal, next((on_same_data[need] for need in metric.needs if need in on_same_data), f"ndcg@{k}"))


def _whole_name(start: str, k: int) -> str:
    """The metric that stands for all whose names begin with `start`."""
    family = start.removesuffix("@")
    return f"{family}@{k}" if takes_cut_off(family) else FAMILY_HEADS.get(start, start)
