"""fairrec's public API. Each name is imported when it is first used, so that the command line starts at once."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairrec.config import load_config
    from fairrec.decision import Decision
    from fairrec.external.fit_pairs import load_pairs
    from fairrec.external.handover import Handover
    from fairrec.external.storing import champion_artifact
    from fairrec.pipeline.runner import run_night
    from fairrec.serving.champion import load_champion
    from fairrec.serving.randomize import randomize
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
    "Decision": "fairrec.decision",
    "Handover": "fairrec.external.handover",
    "InputError": "fairrec_core.errors",
    "champion_artifact": "fairrec.external.storing",
    "load_champion": "fairrec.serving.champion",
    "load_config": "fairrec.config",
    "load_pairs": "fairrec.external.fit_pairs",
    "pairwise_regulariser": "fairrec_core.training.losses",
    "randomize": "fairrec.serving.randomize",
    "run_night": "fairrec.pipeline.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairrec' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
