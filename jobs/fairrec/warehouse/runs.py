"""The `runs` table: each night's plan, which no later step changes."""

import json
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from fairrec.config import Config
from fairrec.sealing import is_sealed
from fairrec.warehouse.cuts import Cuts
from fairrec.warehouse.store import RUN_KEY, Warehouse
from fairrec_core.errors import InputError
from fairrec_core.gate import Gate

INPUTS = ("events", "items", "users")
SCHEMA = pa.schema(
    [
        *RUN_KEY,
        ("inputs_id", pa.string()),
        ("planned_at", pa.timestamp("us", "UTC")),
        ("config_json", pa.string()),
        ("config_path", pa.string()),
        *((f"{table}_version", pa.int64()) for table in INPUTS),
        ("split", pa.string()),
        *((cut, pa.date32()) for cut in ("train_from", "train_until", "tune_until")),
        ("champion_entry", pa.int64()),
        ("champion_id", pa.string()),
    ]
)


@dataclass(frozen=True)
class Run:
    name: str
    day: date
    run_id: str
    inputs_id: str  # shared by the runs that differ only in their champion
    planned_at: datetime
    config_json: str
    config_path: str | None
    events_version: int
    items_version: int | None
    users_version: int | None
    split: str
    train_from: date | None
    train_until: date
    tune_until: date
    champion_entry: int  # its number in the ledger, or 0
    champion_id: str | None

    @cached_property
    def config(self) -> Config:
        return Config.model_validate_json(self.config_json)

    @cached_property
    def gate(self) -> Gate:
        """The rules alone, which can be read even where the model's package is no longer installed."""
        return Gate.model_validate(self.section("gate"))

    def rules_beyond(self, other: "Run") -> list[str]:
        """The labels of the rules that `other` lacks."""
        theirs = {rule.label for rule in other.gate.rules}
        return [rule.label for rule in self.gate.rules if rule.label not in theirs]

    def section(self, name: str) -> Any:
        """Of the stored config, as plain data."""
        return json.loads(self.config_json).get(name)

    def decided_in(self, warehouse: Warehouse) -> bool:
        return is_sealed(warehouse.decision_folder(self.name, self.day, self.run_id))

    @property
    def cuts(self) -> Cuts:
        return Cuts.model_validate(self.row | {"by": self.split})

    @property
    def key(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name, _ in RUN_KEY}

    @property
    def row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SCHEMA.names}

    def save(self, warehouse: Warehouse) -> None:
        warehouse.replace_run("runs", SCHEMA, self.run_id, [self.row])

    @classmethod
    def find(cls, warehouse: Warehouse, **equal: Any) -> list[Self]:
        """Oldest first."""
        found = [cls(**row) for row in warehouse.rows("runs", columns=SCHEMA.names, **equal)]
        return sorted(found, key=lambda run: (run.day, run.planned_at))

    @classmethod
    def load(cls, warehouse: Warehouse, run_id: str) -> Self:
        if found := cls.find(warehouse, run_id=run_id):
            return found[0]
        raise InputError(f"{warehouse} has no run {run_id!r}. `fairrec history` lists its runs.")
