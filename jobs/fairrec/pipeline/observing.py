"""A night's candidate beside what its users did, read from the warehouse without a JVM."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
from scipy import sparse

from fairrec.io.files import exists
from fairrec.pipeline.context import RunContext
from fairrec.registry.forgotten import forgotten_hashes, remembered
from fairrec.warehouse.datasets import Part
from fairrec_core.data import incidence
from fairrec_core.data.records import highest_gains
from fairrec_core.errors import InputError
from fairrec_core.evaluation import GroundTruth, ModelOutput, observe
from fairrec_core.evaluation.subsets import of_users
from fairrec_core.evidence import CANDIDATE
from fairrec_core.metrics import Observations, tables


def observe_night(night: RunContext) -> Observations:
    """It holds all of the run's lists and clicks in memory, but for those of users who were forgotten since."""

    def scored(table: str, columns: str, **equal: Any) -> pa.Table | None:
        equal |= {"run_id": night.run.run_id, "model": CANDIDATE}
        rows = night.warehouse.read(table, columns=["user_id", *columns.split()], **equal)
        return rows if rows is not None and len(rows) else None

    served = scored("recommendations", "item_id rank score", list="served")
    if served is None or not exists(night.dataset.folder):
        raise InputError(
            f"the night of {night.run.day} has lost its lists or its clicks to `maintain` or `forget`. "
            "Run a night, and scan that one."
        )
    users = night.dataset.users
    items = night.dataset.items
    spec = night.config.evaluation.spec(night.config.gate)
    length, cold_length = spec.list_lengths(night.config.measures)
    source = f"the night of {night.run.day}"
    output = ModelOutput(tables.lists(served, users, items, source, length))
    if (cold := scored("recommendations", "item_id rank score", list="cold")) is not None:
        output.cold_lists = tables.lists(cold, users, items, source, cold_length)
    if (pairs := scored("pair_scores", "clicked_item other_item level clicked_score other_score")) is not None:
        output.pairs = tables.scored_pairs(pairs, users, items, source)
    if (rated := scored("predictions", "item_id rating prediction")) is not None:
        output.predictions = tables.predictions(rated, users, items, source)

    shape = (len(users), len(items))

    def clicks(part: Part) -> sparse.csr_array:
        events = night.dataset.events(part)
        return incidence(events.user, events.item, shape)

    history = clicks(Part.HISTORY)
    truth = GroundTruth(users, items, history, clicks(Part.TRUTH), clicks(Part.COLD_TRUTH), cold_is_held_out=True)
    if spec.gain:
        graded = night.dataset.events(Part.TRUTH)
        truth = replace(truth, gains=highest_gains(graded.user, graded.item, getattr(graded, spec.gain), shape))
    seen = observe(spec, truth, output)
    hashes = forgotten_hashes(night.warehouse)
    return of_users(seen, remembered(users.ids.ids, hashes)) if hashes else seen
