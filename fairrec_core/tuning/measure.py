"""Scores and measures a model in memory, as the `score` and `evaluate` steps do in Spark."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fairrec_core.data import Events, incidence
from fairrec_core.data.records import highest_gains
from fairrec_core.evaluation import EvalSpec, GroundTruth, ModelOutput, observe
from fairrec_core.evidence import BASELINE, CANDIDATE, Evidence, Measure, census, collect
from fairrec_core.metrics import Lists, Predictions, ScoredPairs, metric_named
from fairrec_core.models.popular import for_new_items
from fairrec_core.scoring import Model
from fairrec_core.training import HeldOut, TrainingData


def measure(
    model: Model,
    data: TrainingData,
    held_out: HeldOut,
    measures: Sequence[Measure],
    *,
    name: str = CANDIDATE,
    spec: EvalSpec | None = None,
    served: np.ndarray | None = None,
) -> Evidence:
    """The evidence on the users in `held_out`. It scores only what `measures` need.

    The census and the spec come with the candidate's evidence alone, so that other models' can be set beside it.
    Metrics that read lists and no held-out clicks are measured on the users in `served`, if that is given.
    """
    spec = spec or EvalSpec()
    data = held_out.past or data
    model = model.with_new_items(data.items)
    of_lists = [one for one in measures if served is not None and _reads_only_lists(one)]
    others = [one for one in measures if one not in of_lists]
    evidence = _collected(model, data, held_out, held_out.users, others, name, spec)
    if served is not None and of_lists:
        no_clicks = HeldOut(held_out.events[:0], cold_items=held_out.cold_items)
        of_served = _collected(model, data, no_clicks, served, of_lists, name, spec)
        for key in of_served.cells:  # an exposure ratio then takes only its clicks from those who clicked
            evidence.cells.pop(key, None)
        evidence |= of_served
    evidence |= Evidence.of_facts(name, model.facts)
    if name == CANDIDATE:
        evidence |= census(data.items, data.users, held_out.cold_items, measures) | spec.as_evidence()
    return evidence


def served_sample(data: TrainingData, held_out: HeldOut, size: int) -> np.ndarray:
    """At most `size` of the users whom the gate gives a list. Those who click on one day are not typical of them."""
    users = np.union1d(np.flatnonzero(data.event_counts[0]), held_out.users)
    return np.sort(users[np.argsort(data.users.ids.hashes[users], kind="stable")[:size]])


def _reads_only_lists(one: Measure) -> bool:
    needs = set(metric_named(one.metric).needs)
    return "lists" in needs and needs <= {"lists", "history", "categories", "new_items", "creators"}


def _collected(
    model: Model,
    data: TrainingData,
    held_out: HeldOut,
    present: np.ndarray,
    measures: Sequence[Measure],
    name: str,
    spec: EvalSpec,
) -> Evidence:
    needs = {need for one in measures for need in metric_named(one.metric).needs}
    users = data.users.take(present)
    history = data.history[present]
    user_codes = model.users.encode(data.users.ids.ids)
    item_codes = model.items.encode(data.items.ids.ids)

    def score(user: np.ndarray, item: np.ndarray) -> np.ndarray:
        return model.scorer.score_pairs(user_codes[user], item_codes[item])

    def clicks(events: Events | None) -> sparse.csr_array | None:
        if events is None:
            return None
        clicked = events[events.clicked]
        return incidence(np.searchsorted(present, clicked.user), clicked.item, history.shape)

    output = ModelOutput()
    excluded = spec.excluded(history)
    length, cold_length = spec.list_lengths(measures)
    if "lists" in needs:
        best = model.recommend(users.ids.ids, data.items, history, length, excluded)
        output.lists = Lists(best.items, best.scores)
    if "cold_lists" in needs and held_out.cold_events is not None and held_out.cold_items is not None:
        nothing = sparse.csr_array(history.shape, dtype=bool)
        ranker = for_new_items(model) if name == BASELINE and held_out.past else model
        best = ranker.rank(users.ids.ids, data.items, nothing, cold_length, held_out.cold_items)
        output.cold_lists = Lists(best.items, best.scores)
    if "pairs" in needs and len(pairs := held_out.pairs):
        scores = [score(pairs.user, item) for item in (pairs.clicked, pairs.other)]
        user = np.searchsorted(present, pairs.user)
        output.pairs = ScoredPairs(user, pairs.clicked, pairs.other, pairs.level, *scores)
    if "predictions" in needs and model.predicts_ratings:
        rated = held_out.events[~np.isnan(held_out.events.rating)]
        user = np.searchsorted(present, rated.user)
        output.predictions = Predictions(user, rated.item, rated.rating, score(rated.user, rated.item))
    gains = None
    if "gains" in needs and spec.gain:
        liked = held_out.events[held_out.events.clicked]
        gains = highest_gains(
            np.searchsorted(present, liked.user), liked.item, getattr(liked, spec.gain), history.shape
        )
    cold_clicks = clicks(held_out.cold_events)
    truth = GroundTruth(
        users, data.items, history, clicks(held_out.events), cold_clicks, cold_is_held_out=True, gains=gains
    )
    return collect(observe(spec, truth, output), measures, name)
