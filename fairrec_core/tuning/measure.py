"""Scores and measures a model in memory, as the `score` and `evaluate` steps do in Spark."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fairrec_core.data import Events, incidence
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
) -> Evidence:
    """The evidence on the users in `held_out`. It scores only what `measures` need.

    The census and the spec come with the candidate's evidence alone, so that other models' can be set beside it.
    """
    spec = spec or EvalSpec()
    data = held_out.past or data
    needs = {need for one in measures for need in metric_named(one.metric).needs}
    parts = (held_out.events, held_out.pairs, held_out.cold_events)
    present = np.unique(np.concatenate([part.user for part in parts if part is not None]))
    users = data.users.take(present)
    history = data.history[present]
    model = model.with_new_items(data.items)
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
    cold_clicks = clicks(held_out.cold_events)
    truth = GroundTruth(users, data.items, history, clicks(held_out.events), cold_clicks, cold_is_held_out=True)
    evidence = collect(observe(spec, truth, output), measures, name) | Evidence.of_facts(name, model.facts)
    if name == CANDIDATE:
        evidence |= census(data.items, data.users, held_out.cold_items, measures) | spec.as_evidence()
    return evidence
