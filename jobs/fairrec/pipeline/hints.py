"""Advice that a night's evidence gives beside its verdict."""

from fairrec.config import Config
from fairrec_core.evidence import BASELINE, CANDIDATE, Evidence, read
from fairrec_core.metrics import metric_named
from fairrec_core.models.auto import Auto

MIN_USERS = 30  # among fewer, a loss says little of the model


def baseline_hint(config: Config, evidence: Evidence) -> list[str]:
    """Names `auto` if the config's model lost to most-popular. One that is judged on ratings is not meant for lists."""
    if isinstance(config.model, Auto) or any(rule.metric == "rmse" for rule in config.gate.rules):
        return []
    metric = f"ndcg@{config.evaluation.k}"
    own, baseline = (read(evidence, role, metric_named(metric)) for role in (CANDIDATE, BASELINE))
    if own.users >= MIN_USERS and own.estimate.value < baseline.estimate.value:
        return [
            f"The model `{config.model.kind}` has a lower {metric} than the most-popular baseline. "
            "Try `model: auto`, which picks a model on the tuning data and takes in what is trending."
        ]
    return []
