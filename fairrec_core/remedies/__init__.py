"""The remedies. Each kind's settings import without torch, so that reading a config stays quick."""

from fairrec_core.registry import Registry
from fairrec_core.remedies.base import Remedy, Stage

__all__ = ["REMEDIES", "Remedy", "Stage"]

REMEDIES: Registry[Remedy] = Registry(
    "remedy",
    "fairrec.remedies",
    {},
)
