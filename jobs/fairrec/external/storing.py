"""An external model's place among the stored ones."""

from os import PathLike

from fairrec.external.statements import ArtifactStatement
from fairrec.registry.artifacts import Artifact, is_readable
from fairrec.registry.ledger import Ledger
from fairrec.registry.models import ExternalModel, Manifest, Origin, StoredModel, open_model, save_files
from fairrec.warehouse import Warehouse
from fairrec.warehouse.boundaries import TrainingCoverage
from fairrec_core.errors import InputError

SCORES_RECIPE = {"model": {"kind": "scores"}, "remedies": []}


def save_artifact(warehouse: Warehouse, statement: ArtifactStatement, seen: TrainingCoverage) -> StoredModel:
    """Only a manifest: the model itself stays with its team."""
    statement.verify()
    checked = "was checked against its files" if is_readable(statement.uri) else "is the team's word too"
    about = f"The model is {statement.uri}, and its team works out its scores. Its digest {checked}."
    manifest = Manifest(
        origin=Origin(recipe=SCORES_RECIPE, seen=seen),
        artifact=statement.artifact,
        disclosures=(statement.disclosure, about),
    )
    return save_files(warehouse, manifest, {})


def champion_artifact(warehouse: str | PathLike[str], name: str) -> Artifact:
    """The `uri` and `digest` of a champion of the kind `scores`, checked against its files if we can read them.

    Args:
        warehouse: Its folder or s3:// address.
        name: The config's `name`.

    Example:
        ranker = Ranker.load(champion_artifact("warehouse", "home_feed").uri)
    """
    store = Warehouse(warehouse)
    if (model_id := Ledger(store, name).champion_id()) is None:
        raise InputError(f"{name} has no champion in {store}. `fairrec adopt` enrols the model that is live.")
    stored = open_model(store, model_id)
    if not isinstance(stored, ExternalModel):
        raise InputError(f"the champion of {name}, {model_id}, is stored by fairrec. Use `load_champion`.")
    stored.verify()
    return stored.artifact
