"""Small nights with string ids, taken through the same tables as real ones."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fairrec_core.data import Catalogue, Slicing, Users
from fairrec_core.data.profiles import with_profiles
from fairrec_core.evidence import CANDIDATE, Measure, census, collect, read
from fairrec_core.gate import Gate, decide
from fairrec_core.metrics import Observations, metric_named, tables


def pair(user, clicked, other, clicked_score, other_score=0.5, level=1):
    columns = ("user_id", "clicked_item", "other_item", "clicked_score", "other_score", "level")
    return dict(zip(columns, (user, clicked, other, float(clicked_score), float(other_score), level), strict=True))


def pairs_of(hits, each, clicked, other, level=1, prefix="u"):
    """User n wins `hits[n]` of their `each` pairs."""
    return [
        pair(f"{prefix}{n}", clicked, other, k < won, level=level) for n, won in enumerate(hits) for k in range(each)
    ]


def rows_of(items_by_user):
    cells = [(user, item, rank) for user, items in items_by_user.items() for rank, item in enumerate(items, 1)]
    schema = pa.schema({"user_id": pa.string(), "item_id": pa.string(), "rank": pa.int64()})
    return pa.Table.from_pylist([dict(zip(schema.names, cell, strict=True)) for cell in cells], schema)


def _entities(id_column, attributes):
    names = {name for own in attributes.values() for name in own}
    columns = {name: [own.get(name) for own in attributes.values()] for name in sorted(names)}
    return pa.table({id_column: pa.array(list(attributes), pa.string())} | columns)


@dataclass(repr=False)
class Night:
    """Its parts have the forms of tests/reference.py. `items` and `users` map an id to its attributes."""

    items: dict
    users: dict = field(default_factory=dict)
    lists: dict | None = None
    truth: dict | None = None
    history: dict | None = None
    pairs: list | None = None
    predictions: list | None = None
    slots: list | None = None
    options: dict = field(default_factory=dict)

    def observations(self):
        """The lists and the truth also stand for those of the cold items."""
        rows = [*(self.pairs or ()), *(self.predictions or ()), *(self.slots or ())]
        named = [*(self.lists or ()), *(self.truth or ()), *(self.history or ()), *(row["user_id"] for row in rows)]
        users = Users(_entities("user_id", {user: {} for user in named} | self.users))
        items, parts = Catalogue(_entities("item_id", self.items)), {}
        if self.lists is not None:
            parts["lists"] = parts["cold_lists"] = tables.lists(rows_of(self.lists), users, items, "lists", 101)
        if self.truth is not None:
            parts["truth"] = parts["cold_truth"] = tables.item_sets(rows_of(self.truth), users, items)
        if self.history is not None:
            parts["history"] = tables.item_sets(rows_of(self.history), users, items)
            users, profiled = with_profiles(users, items, parts["history"])
            items = items if "popularity" in items.table.column_names else profiled
        if self.pairs:
            parts["pairs"] = tables.scored_pairs(pa.Table.from_pylist(self.pairs), users, items, "pairs")
        if self.predictions:
            parts["predictions"] = tables.predictions(pa.Table.from_pylist(self.predictions), users, items, "ratings")
        if self.slots:
            parts["slots"] = tables.slots(pa.Table.from_pylist(self.slots), users, items)
        return Observations(users, items, **parts, **self.options)

    def evidence(self, measures, model=CANDIDATE):
        seen = self.observations()
        evidence = collect(seen, measures, model)
        if model == CANDIDATE:
            evidence |= census(seen.items, seen.users, np.ones(len(seen.items), bool), measures)
        return evidence

    def read(self, metric, by=(), segment=None, level=None):
        by = Slicing.parse(by)
        return read(self.evidence([Measure(metric, by)]), CANDIDATE, metric_named(metric), by.name, segment, level)

    def verdict(self, *rules, references=None, **settings):
        gate = Gate(rules=rules, **settings)
        evidence = self.evidence(gate.measures)
        for model, night in (references or {}).items():
            evidence |= night.evidence(gate.measures, model)
        return decide(gate, evidence)

    def result(self, references=None, **rule):
        return self.verdict(rule, references=references).results[0]


def plain_items(ids):
    return {item: {} for item in ids}


def grouped_items(ids):
    """An item's group is the first letter of its id."""
    return {item: {"group": item[0]} for item in ids}
