"""From files or frames to one population, its ground truth and the models' tables. Nothing is judged here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

from fairrec.audit.ids import SharedIds, code_ids
from fairrec.audit.inputs import Input, Loader
from fairrec.audit.inspection import Inspection
from fairrec.audit.population import Population, gather
from fairrec_core.data import Slicing
from fairrec_core.errors import InputError, suggest
from fairrec_core.evaluation import GroundTruth
from fairrec_core.evidence import CANDIDATE
from fairrec_core.evidence.store import InputName

Table = str | PathLike[str] | Any  # or a pandas, Polars or Arrow frame
OUTPUTS = ("pairs", "recommendations", "predictions")


@dataclass(frozen=True)
class Loaded:
    """The tables of one command, with their ids in the codes of `population`."""

    shared: Mapping[str, Input]  # by kind
    outputs: Mapping[str, Mapping[str, Input]]  # by role, then by kind
    ids: Mapping[str, SharedIds]  # by side
    population: Population
    handed: Mapping[InputName, Table]  # the paths and frames as the caller gave them

    @cached_property
    def ground_truth(self) -> GroundTruth:
        """Where no column marks the new items, all count as new."""
        known = self.population
        cold_clicks = known.truth
        if cold_clicks is not None and known.cold is not None:
            cold_clicks = cold_clicks.multiply(known.cold).tocsr()
            cold_clicks.eliminate_zeros()
        return GroundTruth(known.users, known.items, known.history, known.truth, cold_clicks, gains=known.gains)

    @cached_property
    def inspection(self) -> Inspection:
        return Inspection(self.shared, self.outputs, self.ids, self.population, self.handed)

    @property
    def lineage(self) -> dict[str, str]:
        lineage = {kind: one.lineage for kind, one in self.shared.items()}
        for role, tables in self.outputs.items():
            lineage |= {f"{role}'s {kind}": one.lineage for kind, one in tables.items()}
        return lineage

    @property
    def model_ids(self) -> dict[str, str]:
        """By role, the checksums of a model's files. A model that came as frames has none."""
        checksums = {role: [one.checksum or "" for one in tables.values()] for role, tables in self.outputs.items()}
        return {role: "+".join(part[:16] for part in parts) for role, parts in checksums.items() if all(parts)}


def load_tables(
    loader: Loader,
    given_outputs: Mapping[str, Mapping[str, Table]],
    given_shared: Mapping[str, Table],
    slicings: Sequence[Slicing],
    *,
    every: bool = False,
) -> Loaded:
    """Read every table that is not None, and give all one coding of users and items.

    Args:
        loader: Knows the columns' names and how to read the files.
        given_outputs: By role and kind, as in `{"candidate": {"recommendations": frame}}`.
        given_shared: The items, users, truth and history, by kind.
        slicings: Their attributes are read, and must exist.
        every: Whether all other columns of the items and the users are read as attributes too.
    """
    outputs = _load_outputs(loader, given_outputs)
    shared = load_shared(loader, given_shared, slicings, every)
    ids = {side: code_ids([shared, *outputs.values()], side) for side in ("user", "item")}
    groups = [(None, given_shared), *given_outputs.items()]
    handed = {(role, kind): table for role, tables in groups for kind, table in tables.items()}
    return Loaded(shared, outputs, ids, gather(shared, ids, slicings), handed)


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
        raise InputError("there is nothing to audit. Give `recommendations`, `pairs`, `predictions` or `impressions`.")
    return outputs


def load_shared(
    loader: Loader, given: Mapping[str, Table], slicings: Sequence[Slicing], every: bool
) -> dict[str, Input]:
    """The tables that belong to no model, by kind. The arguments are as for `load_tables`."""
    attributes = {"items": [a for by in slicings for a in by.item], "users": [a for by in slicings for a in by.user]}
    present = {kind: table for kind, table in given.items() if table is not None}
    return {
        kind: loader.load(table, kind, kind, attributes.get(kind, ()), every=every) for kind, table in present.items()
    }
