"""Trains the federated model in simulation, and says what its privacy does and does not cover."""

import math

import numpy as np

from fairrec_core.federated.budget import Plan
from fairrec_core.federated.clients import centre_and_unit
from fairrec_core.federated.session import Session
from fairrec_core.federated.settings import Federated
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, TrainingData


def fit(settings: Federated, data: TrainingData, context: Context) -> Model:
    """It never starts from the champion, whose weights hold what earlier nights spent."""
    session = Session(settings, data, context.seed)
    session.run(context)
    epsilon = session.plan.epsilon
    return Model(
        _scorer(session),
        data.users.ids,
        data.items.ids,
        predicts_ratings=True,
        facts={} if epsilon is None else {"epsilon": epsilon, "delta": settings.privacy.delta},
        disclosures=tuple(_disclosures(settings, session.plan)),
    )


def _scorer(session: Session) -> VectorScorer:
    broadcast, ratings = session.server.broadcast(), session.clients.ratings
    shared, users = session.rules.network.view(broadcast.weights), session.batched.user_weights(broadcast)
    centre, unit = centre_and_unit(session.settings.scale)
    items = shared.items
    if session.settings.privacy.is_on:
        # The default is the prior: a mean over users, or a mask of the rated items, would escape the ε.
        users, items = (np.pad(rows, ((0, 1), (0, 0))) for rows in (users, items))
    arrays = users[:, :-1] * unit, items[:, :-1], users[:, -1] * unit, centre + (items[:, -1] + shared.mean) * unit
    if session.settings.privacy.is_on:
        return VectorScorer(*arrays)
    rated = np.bincount(ratings.indices, minlength=len(items)) > 0
    return VectorScorer.of(*arrays, trained_users=np.diff(ratings.indptr) > 0, trained_items=rated)


def _disclosures(settings: Federated, plan: Plan) -> list[str]:
    privacy, fairness = settings.privacy, settings.fairness
    said = [
        "Federated training was simulated with all the data in one place. The model stores each user's vector, which "
        "comes from their own ratings without noise and would stay on their device in a real federation."
    ]
    if fairness is not None:
        said.append(
            f"Training read {fairness.by} and scaled each user's update by how well their group was served "
            f"(β = {fairness.strength:g}). Scoring does not read it."
        )
    if settings.expands:
        said.append("Graph expansion shows a matcher each user's embedding and item tokens, under a pseudonym.")
    if plan.epsilon is None:
        return [*said, "Privacy is off: the shared weights carry no differential-privacy guarantee."]
    hides = (
        "whether one user's ratings and group were used, if the aggregator is trusted and keeps secret who took part"
        if privacy.mode == "central"
        else "one user's ratings and group from whoever sees their uploads"
    )
    said += [
        f"ε = {math.ceil(plan.epsilon * 100) / 100:.2f} at δ = {privacy.delta:g} ({privacy.mode} mode) covers the "
        f"shared weights{' and the group statistics' if fairness else ''} of these {plan.rounds} rounds. It hides "
        f"{hides}. Graph expansion was off.",
        "Outside the ε are the user vectors, histories and catalogue stored with the model, so its folder is not fit "
        "to publish. So are the checkpoints, the lists of users, items and group names, the choice of settings, any "
        "other remedy, and all metrics and trials. Each further training on the same ratings, the next night's "
        "included, spends its own ε on top.",
    ]
    if plan.rounds < settings.rounds:
        said.append(f"The privacy budget ran out after {plan.rounds} of {settings.rounds} rounds.")
    return said
