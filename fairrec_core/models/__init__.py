"""The models. Each kind's settings import without torch, so that reading a config stays quick."""

from fairrec_core.models.base import ModelSettings
from fairrec_core.registry import Registry

__all__ = ["MODELS", "ModelSettings"]

MODELS: Registry[ModelSettings] = Registry(
    "model",
    "fairrec.models",
    {
        "auto": "fairrec_core.models.auto:Auto",
        "popular": "fairrec_core.models.popular:Popular",
        "bpr": "fairrec_core.models.bpr:Bpr",
        "ranker": "fairrec_core.models.ranker:Ranker",
        "user_knn": "fairrec_core.models.neighbours:UserKnn",
        "item_knn": "fairrec_core.models.neighbours:ItemKnn",
        "biased_mf": "fairrec_core.models.ratings:BiasedMf",
        "svdpp": "fairrec_core.models.ratings:SvdPlusPlus",
        "ease": "fairrec_core.models.ease:Ease",
        "svd": "fairrec_core.models.svd:Svd",
        "heater": "fairrec_core.models.cold_start:Heater",
        "dropoutnet": "fairrec_core.models.cold_start:DropoutNet",
        "deepmusic": "fairrec_core.models.cold_start:DeepMusic",
        "content_knn": "fairrec_core.models.cold_start:ContentKnn",
        "federated": "fairrec_core.federated.settings:Federated",
    },
)
