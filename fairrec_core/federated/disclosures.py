"""What a federated model's privacy does and does not cover, for whoever signs it off."""

import math

from fairrec_core.federated.budget import Plan
from fairrec_core.federated.settings import Federated

NOT_PRIVATE = "Privacy is off: the shared weights carry no differential-privacy guarantee."
IN_LOCAL_MODE = "one user's ratings and group from whoever sees their uploads"
EACH_TRAINING = "Each further training on the same ratings, the next night's included, spends its own ε on top."


def of_a_simulation(settings: Federated, plan: Plan, fits: int) -> list[str]:
    said = [
        "Federated training was simulated with all the data in one place. The warehouse stores each user's vector, "
        "which comes from their own ratings without noise and would stay on their device in a real federation.",
        *_scaling(settings),
    ]
    if settings.expands:
        said.append("Graph expansion shows a matcher each user's embedding and item tokens, under a pseudonym.")
    if plan.epsilon is None:
        return [*said, NOT_PRIVATE]
    said += [
        _epsilon(settings, plan, "the aggregator is trusted and keeps secret who took part"),
        "Outside the ε are the users' vectors and histories, which lie apart from the model's folder, and so each "
        "user's own recommendations. So are the checkpoints, the catalogue, the choice of settings, and all metrics "
        f"and trials. {EACH_TRAINING}",
    ]
    if fits > 1:
        said.append("That ε covers both of the night's fits: the one that is judged, and the release.")
    return said + _ran_out(settings, plan.rounds)


def of_a_federation(settings: Federated, plan: Plan, finished: int) -> list[str]:
    said = [
        "The model was trained and measured on the nodes that hold the ratings. The server received each node's name, "
        "and otherwise only sums over nodes. It cannot check what a node has sent.",
        *_scaling(settings),
    ]
    if settings.expands:
        said.append(
            "Graph expansion shows the server and the nodes how many users rated each item, and their mean embedding. "
            "For an item with one rater, that is this user's own."
        )
    if plan.epsilon is None:
        return [
            *said,
            f"{NOT_PRIVATE} The sums are exact, and can give away an item's only rating or a tiny group. "
            "Two sums that differ by one node, as after a drop-out, show that node's part.",
        ]
    said += [
        _epsilon(settings, plan, "every node adds its share of the noise and keeps it from the server"),
        "Outside the ε are the gate's exact sums and so all metrics, which nodes took part, the catalogue and the "
        f"choice of settings. {EACH_TRAINING}",
    ]
    if finished < plan.rounds:
        said.append(f"Of those rounds, {plan.rounds - finished} went on sums that were asked for and lost.")
    return said + _ran_out(settings, plan.rounds)


def _scaling(settings: Federated) -> list[str]:
    if (fairness := settings.fairness) is None:
        return []
    return [
        f"Training read {fairness.by} and scaled each user's update by how well their group was served "
        f"(β = {fairness.strength:g}). Scoring does not read it."
    ]


def _epsilon(settings: Federated, plan: Plan, central_if: str) -> str:
    assert plan.epsilon is not None
    mode = settings.privacy.mode
    hides = f"whether one user's ratings and group were used, if {central_if}" if mode == "central" else IN_LOCAL_MODE
    return (
        f"ε = {math.ceil(plan.epsilon * 100) / 100:.2f} at δ = {plan.delta:g} ({mode} mode) covers the shared "
        f"weights{' and the group statistics' if settings.fairness else ''} of these {plan.rounds} rounds. It hides "
        f"{hides}. Graph expansion was off."
    )


def _ran_out(settings: Federated, rounds: int) -> list[str]:
    return [f"The privacy budget ran out after {rounds} of {settings.rounds} rounds."] * (rounds < settings.rounds)
