"""Turns the ledger's entries into events of an Asset, whoever wrote them."""

from typing import Any

from airflow.sdk import Asset, AssetAlias, BaseOperator, Context
from pydantic_core import to_jsonable_python

from fairrec.airflow.alerts import bad_input_is_final
from fairrec.config import Config

MAX_ENTRIES = 100  # in one event


def champion_asset(name: str) -> Asset:
    """The Asset that has an event after any change of a champion, with the ledger's entry as its extra.

    Args:
        name: The config's `name`.

    Example:
        DAG("deploy", schedule=champion_asset("home_feed"))
    """
    return Asset(f"fairrec.{name}.champion", group="model")


class Announce(BaseOperator):
    """Emits the newest entry, unless it has an event already.

    Airflow stores a task's events together with its success, so with no other state there is no moment at which a
    crash could lose an entry or repeat it. The alias lets the task emit nothing. Of several events from one task
    Airflow hands a DAG only the first, so earlier entries travel inside the newest.
    """

    def __init__(self, *, config: Config, **kwargs: Any) -> None:
        self.config = config
        self.asset = champion_asset(config.name)
        self.alias = AssetAlias(f"fairrec.{config.name}.ledger")
        super().__init__(inlets=[self.asset], outlets=[self.alias], **kwargs)

    def execute(self, context: Context) -> None:
        from fairrec.airflow.entries import describe
        from fairrec.registry.ledger import Ledger
        from fairrec.warehouse import Warehouse

        with bad_input_is_final():
            warehouse = Warehouse(self.config.warehouse)
        entries = Ledger(warehouse, self.config.name).entries()
        # By time and not by number, because a new warehouse counts from 1 again.
        announced = {str((event.extra or {}).get("at")) for event in context["inlet_events"][self.asset]}
        last = max((entry.entry for entry in entries if to_jsonable_python(entry.at) in announced), default=0)
        if new := [describe(warehouse, entry) for entry in entries[last:][-MAX_ENTRIES:]]:
            *earlier, newest = new
            self.log.info("Entry %s: %s of %s.", newest["entry"], newest["action"], newest["model_id"])
            newest["earlier"] = earlier
            context["outlet_events"][self.alias].add(self.asset, extra=newest)
