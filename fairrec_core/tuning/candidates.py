"""The models that `auto` may pick from, given a recipe's remedies."""

from collections.abc import Sequence

from fairrec_core.federated.settings import Federated
from fairrec_core.models import ModelSettings
from fairrec_core.models.auto import Auto
from fairrec_core.models.bpr import Bpr
from fairrec_core.models.popular import Popular
from fairrec_core.models.ranker import Ranker
from fairrec_core.models.svd import Svd
from fairrec_core.remedies import Remedy, Stage


def candidates(auto: Auto, remedies: Sequence[Remedy]) -> list[ModelSettings]:
    """Those that take every remedy, the default first. All are stored as vectors.

    They read content, or train as clients, only if a remedy leaves no other way.
    """
    plain: list[ModelSettings] = [Svd(), Popular(), Bpr(), Ranker()]
    with_content: list[ModelSettings] = [kind(new_items="content") for kind in (Svd, Bpr, Ranker)]
    tiers = [with_content] if auto.encodes_items else [plain, with_content]
    if any(remedy.stage == Stage.LOSS for remedy in remedies):
        tiers = [[model for model in tier if model.takes_penalties] for tier in tiers]
    if not auto.encodes_items:
        tiers.append([Federated()])
    for tier in tiers:
        if suitable := [model for model in tier if all(_takes(model, remedy) for remedy in remedies)]:
            return suitable
    raise ValueError(
        "none of the models that `auto` picks from takes all of these remedies: "
        f"{', '.join(remedy.kind for remedy in remedies)}. Drop one, or name a model under `model`."
    )


def _takes(model: ModelSettings, remedy: Remedy) -> bool:
    try:
        remedy.check(model)
    except ValueError:
        return False
    return True
