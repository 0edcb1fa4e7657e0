"""From tables to a decision."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from fairrec.audit import request
from fairrec.audit.ids import code_ids
from fairrec.audit.inputs import Input, Loader
from fairrec.audit.notes import notes_on
from fairrec.audit.outputs import Observer
from fairrec.audit.population import gather
from fairrec.config.validation import validated
from fairrec.decision import Decision
from fairrec.io.readers import ReadOptions
from fairrec_core.data import Slicing
from fairrec_core.errors import InputError, suggest
from fairrec_core.evidence import BASELINE, CANDIDATE, CHAMPION, census, collect
from fairrec_core.gate import Gate
from fairrec_core.metrics import metric_named

Table = str | PathLike[str] | Any  # or a pandas, Polars or Arrow frame
OUTPUTS = ("pairs", "recommendations", "predictions")


def audit(
    *,
    pairs: Table = None,
    recommendations: Table = None,
    predictions: Table = None,
    truth: Table = None,
    history: Table = None,
    items: Table = None,
    users: Table = None,
    champion: Mapping[str, Table] | None = None,
    baseline: Mapping[str, Table] | None = None,
    by: str | Iterable[str | Sequence[str]] = (),
    k: int | Iterable[int] = 10,
    gate: request.Rules = None,
    metrics: str | Iterable[str] | None = None,
    mdg_k: int = 100,
    engagement_levels: int = 4,
    observational: bool = False,
    columns: Mapping[str, str] | None = None,
    read: Mapping[str, Any] | None = None,
    name: str = "audit",
    models: Mapping[str, str] | None = None,
) -> Decision:
    """Measure a model by its output, and judge it if there is a `gate`. Nothing is written until `Decision.write`.

    Each table is a path or a pandas, Polars or Arrow frame. `champion` and `baseline` hold a rival's output, as in
    `champion={"recommendations": frame}`. `gate` is a config file, or its `gate:` section as a dict. `metrics`
    limits what is computed beside the rules' metrics. `models` names the models by role; by default a model's id is
    the checksum of its files. docs/audit.md describes the tables and the other arguments.
    """
    rules, slicings = request.gate_of(gate), request.slicings_of(by)
    cut_offs = list(k) if isinstance(k, Iterable) else [k]
    request.require_counts(k=cut_offs, mdg_k=[mdg_k], engagement_levels=[engagement_levels])
    slicings = list(dict.fromkeys([*slicings, *(rule.slicing for rule in rules.rules)]))
    measures = request.measures_of(metrics, slicings, cut_offs, by_taste=history is not None)
    _require_catalogue(rules, items)

    loader = Loader(validated(ReadOptions, read or {}, "`read`"), columns or {})
    own = {"pairs": pairs, "recommendations": recommendations, "predictions": predictions}
    outputs = _load_outputs(loader, {CANDIDATE: own, CHAMPION: champion or {}, BASELINE: baseline or {}})
    shared = _load_shared(loader, {"items": items, "users": users, "truth": truth, "history": history}, slicings)
    ids = {side: code_ids([shared, *outputs.values()], side) for side in ("user", "item")}
    population = gather(shared, ids, slicings)
    if population.cold is None and metrics is None:
        measures = request.without_new_items(measures, len(population.items))
    measures = list(dict.fromkeys([*measures, *rules.measures]))

    observer = Observer(population, measures, cut_offs[0], mdg_k, engagement_levels, rules.tie_credit)
    seen = observer.observe(outputs[CANDIDATE])
    new = np.ones(len(population.items), bool) if population.cold is None else population.cold
    evidence = census(population.items, population.users, new, measures)
    for role, tables in outputs.items():
        evidence |= collect(seen if role == CANDIDATE else observer.observe(tables, seen), measures, role)

    # The baseline may stand in for a champion who is absent, but never for one whose files gave no evidence.
    refused = {}
    if CHAMPION not in evidence.models and (CHAMPION in outputs or BASELINE not in outputs):
        refused[CHAMPION] = "the champion's output for it was not given"
    lineage = {kind: one.lineage for kind, one in shared.items()}
    lineage |= {f"{role}'s {kind}": one.lineage for role, tables in outputs.items() for kind, one in tables.items()}
    lineage["cut-offs"] = f"k {', '.join(map(str, cut_offs))}; MDG {mdg_k}"
    return Decision.judge(
        rules,
        evidence,
        measures,
        name=name,
        models=_model_ids(outputs) | dict(models or {}),
        refused=refused,
        observational=observational,
        notes=notes_on(seen, population, measures, [*shared, *outputs[CANDIDATE]]),
        lineage=lineage,
    )


def _require_catalogue(gate: Gate, items: Table) -> None:
    for rule in gate.rules:
        if items is None and "times_listed" in metric_named(rule.metric).statistics:
            raise InputError(f"a rule on {rule.metric} must count the items that no list holds too. Give `items`.")


def _load_outputs(loader: Loader, given: Mapping[str, Mapping[str, Table]]) -> dict[str, dict[str, Input]]:
    outputs: dict[str, dict[str, Input]] = {}
    for role, tables in given.items():
        for kind, table in tables.items():
            if kind not in OUTPUTS:
                raise InputError(f"the {role} cannot have {kind!r}. {suggest(kind, OUTPUTS)}")
            if table is not None:
                label = kind if role == CANDIDATE else f"{role}'s {kind}"
                outputs.setdefault(role, {})[kind] = loader.load(table, kind, label)
    if CANDIDATE not in outputs:
        raise InputError("there is nothing to audit. Give the model's `recommendations`, `pairs` or `predictions`.")
    return outputs


def _load_shared(loader: Loader, given: Mapping[str, Table], slicings: Sequence[Slicing]) -> dict[str, Input]:
    attributes = {"items": [a for by in slicings for a in by.item], "users": [a for by in slicings for a in by.user]}
    present = {kind: table for kind, table in given.items() if table is not None}
    return {kind: loader.load(table, kind, kind, attributes.get(kind, ())) for kind, table in present.items()}


def _model_ids(outputs: Mapping[str, Mapping[str, Input]]) -> dict[str, str]:
    checksums = {role: [one.checksum or "" for one in tables.values()] for role, tables in outputs.items()}
    return {role: "+".join(part[:16] for part in parts) for role, parts in checksums.items() if all(parts)}
