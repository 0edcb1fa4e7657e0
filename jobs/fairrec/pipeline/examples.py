"""A night's example lists. They are users' data, so they lie in a folder that `forget` and `maintain` clear."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow.dataset as ds
from upath import UPath

from fairrec.decision import Decision
from fairrec.io.files import children, exists, remove, write_whole
from fairrec.pipeline.context import RunContext
from fairrec.registry.forgotten import forgotten_hashes, remembered
from fairrec.report.examples import Example, Sampler, render_examples
from fairrec.warehouse import Warehouse
from fairrec.warehouse.datasets import Part
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import CANDIDATE

EXAMPLES = "examples"  # the folder, and the lock under which no page is written while a user is being forgotten


def page_of(warehouse: Warehouse, run: Run) -> UPath:
    return warehouse.path / EXAMPLES / run.name / f"{run.day}-{run.run_id}.html"


def write_examples(night: RunContext, count: int) -> UPath | None:
    """None if the run has no lists, or `maintain` has removed its data."""
    with night.warehouse.lock(EXAMPLES):
        if not (exists(night.dataset.folder) and (examples := _examples(night, count))):
            return None
        page = page_of(night.warehouse, night.run)
        write_whole(page, render_examples(Decision.read(night.decision_folder), examples).encode())
    return page


def remove_examples(warehouse: Warehouse, *, keep: Collection[Run] = ()) -> None:
    """A page does not say whose lists it shows, so it goes whole."""
    kept = {page_of(warehouse, run).path for run in keep}
    with warehouse.lock(EXAMPLES):
        for folder in children(warehouse.path / EXAMPLES):
            for page in children(folder):
                if page.path not in kept:
                    remove(page)


def _examples(night: RunContext, count: int) -> list[Example]:
    warehouse = night.warehouse
    users = night.dataset.users
    items = night.dataset.items
    of_run: dict[str, Any] = {"run_id": night.run.run_id, "list": "served"}
    firsts = warehouse.read("recommendations", columns=["user_id"], model=CANDIDATE, rank=1, **of_run)
    if firsts is None or not firsts.num_rows:
        return []
    user_ids = firsts["user_id"].unique()
    if hashes := forgotten_hashes(warehouse):
        user_ids = user_ids.take(remembered(user_ids, hashes))
    listed = np.sort(users.ids.encode(user_ids))
    sampler = Sampler(night.run.gate, users, items)
    picked = sampler.pick(listed[listed >= 0], count)
    picked_ids = users.ids.decode(picked)
    wanted = ds.field("user_id").isin(picked_ids) & (ds.field("rank") <= night.run.section("evaluation")["k"])
    slots = sorted(warehouse.rows("recommendations", where=wanted, **of_run), key=lambda slot: slot["rank"])
    roles = {slot["model"] for slot in slots}
    clicks = night.dataset.events(Part.TRUTH)
    examples = []
    for user, user_id in zip(picked, picked_ids.to_pylist(), strict=True):
        own = [slot for slot in slots if slot["user_id"] == user_id]
        lists = {
            role: items.ids.encode(one["item_id"] for one in own if one["model"] == role).tolist() for role in roles
        }
        examples.append(sampler.example(user, lists, set(clicks.item[clicks.clicked & (clicks.user == user)])))
    return examples
