"""All that a package needs to add a model, a metric, a remedy or a part. These names stay; other modules may change."""

from fairrec_core.data import Catalogue, Events, Pairs, Segments, Slicing, Users, Vocabulary
from fairrec_core.errors import InputError
from fairrec_core.metrics import Metric, Observations, Rows
from fairrec_core.models import ModelSettings
from fairrec_core.remedies import Remedy, Stage
from fairrec_core.scoring import ItemEncoder, Model, Reranker, Scorer, TopK, VectorScorer
from fairrec_core.training import Context, HeldOut, TrainingData

__all__ = [
    "Catalogue",
    "Context",
    "Events",
    "HeldOut",
    "InputError",
    "ItemEncoder",
    "Metric",
    "Model",
    "ModelSettings",
    "Observations",
    "Pairs",
    "Remedy",
    "Reranker",
    "Rows",
    "Scorer",
    "Segments",
    "Slicing",
    "Stage",
    "TopK",
    "TrainingData",
    "Users",
    "VectorScorer",
    "Vocabulary",
]
