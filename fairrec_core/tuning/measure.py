"""Scores and measures a model in memory, as the `score` and `evaluate` steps do in Spark."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from fairrec_core.data import Events, incidence
from fairrec_core.evidence import CANDIDATE, Evidence, Measure, census, collect
from fairrec_core.metrics import Lists, Observations, Predictions, ScoredPairs, metric_named
from fairrec_core.scoring import Model
from fairrec_core.training import HeldOut, TrainingData


def list_length(measures: Sequence[Measure], needs: str, least: int) -> int:
    """How long the lists named `needs` must be for the cut-offs in `measures`."""
    metrics = [metric_named(name) for name in {measure.metric for measure in measures}]
    return max([least, *(metric.number for metric in metrics if metric.suffix == "@" and needs in metric.needs)])


def measure(
    model: Model,
    data: TrainingData,
    held_out: HeldOut,
    measures: Sequence[Measure],
    *,
    name: str = CANDIDATE,
    k: int = 10,
    mdg_k: int = 100,
    tie_credit: float = 0.5,
) -> Evidence:
    """The evidence on the users in `held_out`, census included. It scores only what `measures` need."""
    needs = {need for one in measures for need in metric_named(one.metric).needs}
    events, pairs, cold_events = held_out.events, held_out.pairs, held_out.cold_events
    present = np.unique(np.concatenate([part.user for part in (events, pairs, cold_events) if part is not None]))
    users, items, history = data.users.take(present), data.items, data.history[present]
    model = model.with_new_items(items)
    user_codes, item_codes = model.users.encode(data.users.ids.ids), model.items.encode(items.ids.ids)
    seen = Observations(users, items, history=history, k=k, mdg_k=mdg_k, tie_credit=tie_credit)

    def score(user: np.ndarray, item: np.ndarray) -> np.ndarray:
        return model.scorer.score_pairs(user_codes[user], item_codes[item])

    def new_clicks(of: Events) -> sparse.csr_array:
        clicks = of[of.clicked]
        return incidence(np.searchsorted(present, clicks.user), clicks.item, history.shape) > history

    if "lists" in needs:
        best = model.recommend(users.ids.ids, items, history, list_length(measures, "lists", k))
        seen = replace(seen, lists=Lists(best.items, best.scores), truth=new_clicks(events))
    if "cold_lists" in needs and cold_events is not None and held_out.cold_items is not None:
        length = list_length(measures, "cold_lists", mdg_k)
        best = model.rank(users.ids.ids, items, history, length, held_out.cold_items)
        seen = replace(seen, cold_lists=Lists(best.items, best.scores), cold_truth=new_clicks(cold_events))
    if "pairs" in needs and len(pairs):
        scores = score(pairs.user, pairs.clicked), score(pairs.user, pairs.other)
        user = np.searchsorted(present, pairs.user)
        seen = replace(seen, pairs=ScoredPairs(user, pairs.clicked, pairs.other, pairs.level, *scores))
    if "predictions" in needs and model.predicts_ratings:
        rated = events[~np.isnan(events.rating)]
        user = np.searchsorted(present, rated.user)
        seen = replace(seen, predictions=Predictions(user, rated.item, rated.rating, score(rated.user, rated.item)))
    everyone = census(items, data.users, held_out.cold_items, measures)
    return collect(seen, measures, name) | Evidence.of_facts(name, model.facts) | everyone
