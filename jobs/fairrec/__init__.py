"""fairrec's public API. Each name is imported when it is first used, so that the command line starts at once."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairrec.config import load_config
    from fairrec.decisions import Decision
    from fairrec.outside.fit_pairs import load_pairs
    from fairrec.outside.handover import Handover
    from fairrec.outside.randomizing import randomize
    from fairrec.outside.storing import champion_artifact
    from fairrec.serving import load_champion
    from fairrec.steps.runner import run_night
    from fairrec_core.errors import InputError
    from fairrec_core.training.losses import pairwise_regulariser

__all__ = [
    "Decision",
    "Handover",
    "InputError",
    "champion_artifact",
    "load_champion",
    "load_config",
    "load_pairs",
    "pairwise_regulariser",
    "randomize",
    "run_night",
]

_HOMES = {
    "Decision": "fairrec.decisions",
    "Handover": "fairrec.outside.handover",
    "InputError": "fairrec_core.errors",
    "champion_artifact": "fairrec.outside.storing",
    "load_champion": "fairrec.serving",
    "load_config": "fairrec.config",
    "load_pairs": "fairrec.outside.fit_pairs",
    "pairwise_regulariser": "fairrec_core.training.losses",
    "randomize": "fairrec.outside.randomizing",
    "run_night": "fairrec.steps.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairrec' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
