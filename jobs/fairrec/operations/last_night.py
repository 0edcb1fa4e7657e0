"""The last night of a config, as far as a scan needs it."""

from collections.abc import Sequence

from fairrec.config import Config
from fairrec.operations.status import latest_decided
from fairrec.pipeline.context import RunContext
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError
from fairrec_core.evidence import Measure


def last_night(config: Config) -> RunContext:
    """The latest that reached a verdict."""
    warehouse = Warehouse(config.warehouse)
    warehouse.require_existing()
    if (run := latest_decided(warehouse, config.name)) is None:
        raise InputError(f"no night of {config.name} has reached a verdict yet. Start one with `fairrec run`.")
    return RunContext(warehouse, run)


def require_lengths(night: RunContext, metrics: Sequence[str]) -> None:
    """A longer cut-off would count the ranks that the night never stored as misses."""
    spec = night.config.evaluation.spec(night.config.gate)
    stored = spec.list_lengths(night.config.measures)
    for name in metrics:
        for needed, length in zip(spec.list_lengths([Measure(name)]), stored, strict=True):
            if needed > length:
                raise InputError(
                    f"the night of {night.run.day} stored lists of {length}, which is too short for {name}. "
                    "Scan at a lower cut-off, or raise evaluation.k for the next night."
                )
