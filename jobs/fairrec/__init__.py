"""fairrec's public API. Each name is imported when it is first used, so that the command line starts at once."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairrec.config import load_config
    from fairrec.decisions import Decision
    from fairrec.serving import load_champion
    from fairrec.steps.runner import run_night
    from fairrec_core.errors import InputError

__all__ = ["Decision", "InputError", "load_champion", "load_config", "run_night"]

_HOMES = {
    "Decision": "fairrec.decisions",
    "InputError": "fairrec_core.errors",
    "load_champion": "fairrec.serving",
    "load_config": "fairrec.config",
    "run_night": "fairrec.steps.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairrec' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
