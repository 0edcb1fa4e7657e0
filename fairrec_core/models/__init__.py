"""The models. Each kind's settings import without torch, so that reading a config stays quick."""

from fairrec_core.models.base import ModelSettings
from fairrec_core.registry import Registry

__all__ = ["MODELS", "ModelSettings"]

MODELS: Registry[ModelSettings] = Registry(
    "model",
    "fairrec.models",
    {
        "popular": "fairrec_core.models.popular:Popular",
    },
)
