"""Finds who is badly served, in a model's files or in the last night."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from fairrec.audit import request
from fairrec.audit.inputs import Loader
from fairrec.audit.loading import Table
from fairrec.audit.observing import observe_files
from fairrec.config.night import Evaluation
from fairrec.config.suggested import require_free, write_suggestion
from fairrec_core import scan as core
from fairrec_core.errors import InputError
from fairrec_core.scan.choice import USUAL, at_cut_offs, metrics_to_scan, scannable
from fairrec_core.scan.suggestions import suggest as suggest_rules


def scan(
    *,
    recommendations: Table = None,
    pairs: Table = None,
    predictions: Table = None,
    truth: Table = None,
    history: Table = None,
    items: Table = None,
    users: Table = None,
    config: str | PathLike[str] | None = None,
    metrics: str | Iterable[str] | None = None,
    by: str | Iterable[str] = (),
    k: int | Iterable[int] | None = None,
    engagement_levels: int | None = None,
    repeats: bool | None = None,
    columns: Mapping[str, str] | None = None,
    read: Mapping[str, Any] | None = None,
    suggest: str | PathLike[str] | None = None,
) -> core.Scan:
    """Search every attribute of the users and the items, and the crossings of two, for groups that are worse off.

    Each table is a path, or a pandas, Polars or Arrow frame, with the columns that `audit` reads.

    Args:
        recommendations: The model's lists.
        pairs: The model's scores for a clicked and an unclicked item of one request.
        predictions: The model's predicted ratings, beside the real ones.
        truth: The held-out clicks.
        history: The clicks that the model was trained on. They give activity, taste and popularity.
        items: The catalogue. Each further column is an attribute.
        users: The same of the users.
        config: A config file. Without any table, its last night is scanned. With tables, it gives `k`,
            `engagement_levels` and `repeats` their defaults.
        metrics: Such as `recall@10`. None takes the usual ones that the tables allow.
        by: Search only these attributes, such as `user.city` or `item.price:10/50`, and their crossings.
        k: The cut-offs of the metrics whose names have none.
        engagement_levels: As for `audit`.
        repeats: Whether a held-out click on an item of the user's history is a positive.
        columns: Your names for columns, as in `{"item_id": "sku"}`.
        read: How to read the files, as in `{"decimal": ","}`.
        suggest: A YAML file to write, with rules that the model passes and that keep it from getting worse.

    Raises:
        InputError: If a table or an argument cannot be used.
    """
    outputs = {"pairs": pairs, "recommendations": recommendations, "predictions": predictions}
    shared = {"items": items, "users": users, "truth": truth, "history": history}
    rules_file = None if suggest is None else require_free(suggest)
    slicings = request.slicings_of(by)
    measuring = request.measuring_of(
        config, k=k, mdg_k=None, engagement_levels=engagement_levels, repeats=repeats, observational=False
    )
    named = None if metrics is None else [scannable(one).name for one in at_cut_offs(metrics, measuring.cut_offs)]
    if all(table is None for table in outputs.values()):
        raise InputError(
            "there is nothing to scan. Give a model's `recommendations` with their `truth`, its `pairs` or its "
            "`predictions`. Or give only a config, for its last night."
        )
    wanted = named or at_cut_offs(USUAL, measuring.cut_offs)
    loader = Loader.of(read, request.with_gain(columns, config))
    seen, notes = observe_files(loader, outputs, shared, measuring, wanted, slicings)
    chosen = [metric.name for metric in metrics_to_scan(named, seen, measuring.cut_offs)]
    found = core.scan(seen, chosen, by=slicings)
    if not found.attributes:
        notes.append("There is no attribute to search. Give `users` or `items` with further columns, or `history`.")
    notes += found.notes
    if rules_file:
        suggestion = suggest_rules(seen, found, has_catalogue=items is not None, repeats=measuring.repeats)
        notes += write_suggestion(rules_file, suggestion, Evaluation(k=seen.k, repeats=measuring.repeats))
    return replace(found, notes=notes)
