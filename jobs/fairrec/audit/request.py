"""What the caller asked for, checked before any table is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from upath import UPath

from fairrec.config import load_gate
from fairrec.config.loading import load_evaluation, load_pairing
from fairrec.config.night import Evaluation, Pairing
from fairrec.config.validation import validated
from fairrec_core.data import Slicing
from fairrec_core.errors import InputError
from fairrec_core.evidence import Measure, standard_measures
from fairrec_core.evidence.collect import can_slice
from fairrec_core.gate import Gate
from fairrec_core.metrics import metric_named, takes_cut_off
from fairrec_core.metrics.base import MAX_CUT_OFF

Rules = Gate | Mapping[str, Any] | str | PathLike[str] | None
MAX_ALL_NEW = 50_000  # items. MDG's intervals take some kilobytes for each
BY_TASTE = ("miscalibration", "popularity_lift", "popularity_gap")  # the report's figure needs these


def gate_of(given: Rules) -> Gate:
    if isinstance(given, str | PathLike | UPath):
        return load_gate(given)
    return validated(Gate, {"mode": "observe"} if given is None else given, "`gate`")


def repeats_of(given: bool | None, gate: Rules) -> bool:
    """The argument, or else what the config file says, or else the default of a night."""
    if given is None and isinstance(gate, str | PathLike | UPath):
        return load_evaluation(gate).repeats
    return validated(Evaluation, {} if given is None else {"repeats": given}, "`audit`").repeats


def with_gain(columns: Mapping[str, str] | None, gate: Rules) -> Mapping[str, str]:
    """`columns`, with the truth's gain mapped as a config's `evaluation.gain` says, unless it is mapped already."""
    columns = columns or {}
    gain = load_evaluation(gate).gain if isinstance(gate, str | PathLike | UPath) else None
    if gain is None or {"gain", "truth.gain"} & {*columns}:
        return columns
    return {**columns, "truth.gain": columns.get(f"truth.{gain}", columns.get(gain, gain))}


@dataclass(frozen=True)
class Measuring:
    cut_offs: list[int]  # the first is the length of a served list
    mdg_k: int
    engagement_levels: int
    repeats: bool
    observational: bool


def measuring_of(
    gate: Rules,
    *,
    k: int | Iterable[int] | None,
    mdg_k: int | None,
    engagement_levels: int | None,
    repeats: bool | None,
    observational: bool,
) -> Measuring:
    """Each argument, or else what the config file says, or else the default of a night.

    The order of the cut-offs decides nothing, and a config's `evaluation.k` stays the length of a list.
    """
    evaluation = load_evaluation(gate) if isinstance(gate, str | PathLike | UPath) else Evaluation()
    pairing = load_pairing(gate) if isinstance(gate, str | PathLike | UPath) else Pairing()
    cut_offs = [evaluation.k] if k is None else list(k) if isinstance(k, Iterable) else [k]
    mdg_k = evaluation.mdg_k if mdg_k is None else mdg_k
    engagement_levels = pairing.engagement_levels if engagement_levels is None else engagement_levels
    require_counts(k=cut_offs, mdg_k=[mdg_k], engagement_levels=[engagement_levels])
    length = evaluation.k if "k" in evaluation.model_fields_set or evaluation.k in cut_offs else min(cut_offs)
    return Measuring(
        cut_offs=[length, *sorted(set(cut_offs) - {length})],
        mdg_k=mdg_k,
        engagement_levels=engagement_levels,
        repeats=repeats_of(repeats, gate),
        observational=observational or pairing.observational,
    )


def slicings_of(by: str | Iterable[str | Sequence[str]]) -> list[Slicing]:
    """
    >>> [slicing.name for slicing in slicings_of(["item.size", "item.size, user.age"])]
    ['item.size', 'item.size × user.age']
    """
    entries = [by] if isinstance(by, str) else by
    crossed = (entry.replace("×", ",").split(",") if isinstance(entry, str) else entry for entry in entries)
    return [Slicing.parse([name.strip() for name in names]) for names in crossed]


def require_counts(**given: Sequence[int]) -> None:
    for name, counts in given.items():
        if not counts or not all(count == int(count) and 1 <= count <= MAX_CUT_OFF for count in counts):
            found = ", ".join(map(str, counts)) or "empty"
            raise InputError(f"`{name}` is {found}. Use whole numbers from 1 to {MAX_CUT_OFF}.")


def without_new_items(measures: Sequence[Measure], items: int) -> list[Measure]:
    """Where every item counts as new, cold_ndcg would only repeat ndcg, and MDG may be too large to be worth it."""
    dropped = ("cold_ndcg", "mdg_") if items > MAX_ALL_NEW else ("cold_ndcg",)
    return [measure for measure in measures if not measure.metric.startswith(dropped)]


def measures_of(
    metrics: str | Iterable[str] | None,
    slicings: Sequence[Slicing],
    cut_offs: Sequence[int],
    *,
    by_taste: bool,
    of_log: bool = False,
) -> list[Measure]:
    """Every metric, or those named. A family's name, such as `ndcg`, stands for it at each cut-off."""
    if metrics is None:
        by_taste_too = [Measure(name, Slicing(user=("taste",))) for name in BY_TASTE if by_taste]
        return standard_measures(slicings, cut_offs, of_log=of_log) + by_taste_too
    measures = []
    for given in [metrics] if isinstance(metrics, str) else metrics:
        for name in [f"{given}@{k}" for k in cut_offs] if takes_cut_off(given) else [given]:
            suited = [by for by in (Slicing(), *slicings) if can_slice(metric_named(name), by)]
            if not suited:
                raise InputError(f"{name} compares groups of items. Slice it with `by`, such as item.gender.")
            measures += [Measure(name, by) for by in suited]
    return measures
