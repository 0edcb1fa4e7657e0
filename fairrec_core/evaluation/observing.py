"""Sets a model's output beside what its users did."""

from dataclasses import dataclass

from scipy import sparse

from fairrec_core.data import Catalogue, Users
from fairrec_core.evaluation.spec import EvalSpec
from fairrec_core.metrics import Lists, Observations, Predictions, ScoredPairs, Slots


@dataclass(frozen=True)
class GroundTruth:
    """What some whole users did, whichever the model. The arrays are users × items, and None means not available."""

    users: Users
    items: Catalogue
    history: sparse.csr_array | None
    clicks: sparse.csr_array | None  # the held-out ones, repeats included
    cold_clicks: sparse.csr_array | None  # the same, on the cold items that are evaluated
    cold_is_held_out: bool = False  # no candidate saw a click on a cold item, so one in `history` is a positive too
    gains: sparse.csr_array | None = None  # of `clicks`, where relevance is graded


@dataclass
class ModelOutput:
    """What one model gave for those users. None means that it was not asked."""

    lists: Lists | None = None
    cold_lists: Lists | None = None
    pairs: ScoredPairs | None = None
    predictions: Predictions | None = None
    slots: Slots | None = None  # where the items of the pairs were shown


def observe(spec: EvalSpec, truth: GroundTruth, output: ModelOutput) -> Observations:
    """What the metrics read of one model.

    Args:
        spec: Gives the cut-offs, and says which of the held-out clicks are positives.
        truth: The users, the catalogue and the clicks.
        output: The model's lists, pair scores and predictions, in the codes of `truth`. They are taken as they are.
    """

    def positives(clicks: sparse.csr_array | None) -> sparse.csr_array | None:
        return clicks if clicks is None or truth.history is None else clicks > spec.excluded(truth.history)

    cold_truth = truth.cold_clicks if truth.cold_is_held_out else positives(truth.cold_clicks)
    liked = positives(truth.clicks)
    return Observations(
        truth.users,
        truth.items,
        history=truth.history,
        truth=liked,
        gains=None if truth.gains is None or liked is None else truth.gains.multiply(liked).tocsr(),
        cold_truth=None if output.cold_lists is None else cold_truth,
        k=spec.k,
        mdg_k=spec.mdg_k,
        tie_credit=spec.tie_credit,
        **vars(output),
    )
