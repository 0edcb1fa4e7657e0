"""Trains the federated model in simulation, and says what its privacy does and does not cover."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fairrec_core.data import Events
from fairrec_core.federated.budget import Plan, require_small_delta
from fairrec_core.federated.clients import centre_and_unit
from fairrec_core.federated.session import Session
from fairrec_core.federated.settings import Federated
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import Context, TrainingData


def fit(settings: Federated, data: TrainingData, context: Context) -> Model:
    """It never starts from the champion, whose weights hold what earlier nights spent."""
    if settings.is_private:
        require_small_delta(settings.privacy.delta, len(data.users))
    listed = _on_items(data, data.public_items) if settings.is_private else data
    session = Session(settings, listed, context.seed, context.fits)
    session.run(context)
    scorer = _scorer(session)
    if settings.is_private:
        scorer = scorer.keep_items(_codes_among(data.public_items, len(data.items)))
    plan = session.plan
    facts = {} if plan.epsilon is None or plan.delta is None else {"epsilon": plan.epsilon, "delta": plan.delta}
    disclosures = tuple(_disclosures(settings, plan, context.fits))
    return Model(scorer, data.users.ids, data.items.ids, predicts_ratings=True, facts=facts, disclosures=disclosures)


def _on_items(data: TrainingData, items: np.ndarray) -> TrainingData:
    """Only these items and their events, coded in this order."""
    codes = _codes_among(items, len(data.items))

    def recoded(load: Callable[[], Events]) -> Events:
        events = load()
        return replace(events, item=codes[events.item])[codes[events.item] >= 0]

    return TrainingData(data.users, data.items.take(items), [partial(recoded, load) for load in data.shards])


def _codes_among(chosen: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` codes its place in `chosen`, or -1."""
    codes = np.full(size, -1, np.int32)
    codes[chosen] = np.arange(len(chosen))
    return codes


def _scorer(session: Session) -> VectorScorer:
    broadcast = session.server.broadcast()
    shared = session.rules.network.view(broadcast.weights)
    users = session.batched.user_weights(broadcast)
    centre, unit = centre_and_unit(session.settings.scale)
    items = shared.items
    if session.settings.privacy.is_on:
        # The default is the prior: a mean over users, or a mask of the rated items, would escape the ε.
        users, items = (np.pad(rows, ((0, 1), (0, 0))) for rows in (users, items))
    arrays = users[:, :-1] * unit, items[:, :-1], users[:, -1] * unit, centre + (items[:, -1] + shared.mean) * unit
    if session.settings.privacy.is_on:
        return VectorScorer(*arrays)
    ratings = session.clients.ratings
    rated = np.bincount(ratings.indices, minlength=len(items)) > 0
    return VectorScorer.of(*arrays, trained_users=np.diff(ratings.indptr) > 0, trained_items=rated)


def _disclosures(settings: Federated, plan: Plan, fits: int) -> list[str]:
    said = [
        "Federated training was simulated with all the data in one place. The warehouse stores each user's vector, "
        "which comes from their own ratings without noise and would stay on their device in a real federation."
    ]
    if (fairness := settings.fairness) is not None:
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
        if settings.privacy.mode == "central"
        else "one user's ratings and group from whoever sees their uploads"
    )
    said += [
        f"ε = {math.ceil(plan.epsilon * 100) / 100:.2f} at δ = {plan.delta:g} ({settings.privacy.mode} mode) covers "
        f"the shared weights{' and the group statistics' if fairness else ''} of these {plan.rounds} rounds. It hides "
        f"{hides}. Graph expansion was off.",
        "Outside the ε are the users' vectors and histories, which lie apart from the model's folder, and so each "
        "user's own recommendations. So are the checkpoints, the catalogue, the choice of settings, and all metrics "
        "and trials. Each further training on the same ratings, the next night's included, spends its own ε on top.",
    ]
    if fits > 1:
        said.append("That ε covers both of the night's fits: the one that is judged, and the release.")
    if plan.rounds < settings.rounds:
        said.append(f"The privacy budget ran out after {plan.rounds} of {settings.rounds} rounds.")
    return said
