"""One file says all about a night. Reading it imports neither Spark nor torch."""

from fairrec.config.loading import load_config, load_gate
from fairrec.config.schema import Config

__all__ = ["Config", "load_config", "load_gate"]
