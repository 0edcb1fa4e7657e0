"""Mirrors a name's nights and its champion to MLflow. Each call makes up for all that earlier ones missed."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fairrec.config.operations import Mlflow
from fairrec.config.stored import NOT_STORED, bare_address
from fairrec.io.environment import variables
from fairrec.registry.ledger import Ledger
from fairrec.registry.models import open_model
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import CANDIDATE

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

Update = Callable[["MlflowClient", Warehouse, str, Mlflow], None]
ALIAS = "champion"
DELETED = "deleted"
HOLDERS = {  # as in runs:/RUN/model, mlflow-artifacts:/1/RUN/artifacts/model, models:/m-ID and …/models/m-ID/artifacts
    "run_id": re.compile(r"(?:^runs:/|/(?=\w+/artifacts))([0-9a-f]{32})\b"),
    "model_id": re.compile(r"\bmodels:?/(m-[0-9a-f]{32})\b"),
}
REFUSALS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")
UNKNOWN_MODEL = "Unable to fetch model from model URI"  # which has the code of an internal error
RUN_ID = "fairrec.run_id"
MODEL_ID = "fairrec.model_id"
NIGHTS_TO_CATCH_UP = 100
DEFAULTS = {  # MLflow's own would report usage, and hold up a rollback for minutes while its server is down
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def tell_mlflow(warehouse: Warehouse, name: str, settings: Mlflow | None) -> list[str]:
    """Returns a warning in place of any error, as the ledger is written already and that must not be hidden."""
    if settings is None:
        return []
    for variable, value in DEFAULTS.items():
        os.environ.setdefault(variable, value)
    causes = [_cause_of_failure(update, warehouse, name, settings) for update in (_update_alias, _update_nights)]
    return [
        "MLflow is not up to date. The ledger is right, and the next night, change of champion or `fairrec maintain` "
        f"catches up. The cause: {cause}"
        for cause in dict.fromkeys(filter(None, causes))
    ]


def _cause_of_failure(update: Update, warehouse: Warehouse, name: str, settings: Mlflow) -> str | None:
    uris = (settings.tracking_uri, settings.registry_uri or settings.tracking_uri)
    if NOT_STORED in uris:
        return "its address could hold a credential, so no run stores it, and the config's file cannot be read here."
    try:
        from mlflow import MlflowClient

        # The lock, or a slow call could set the alias back. A registry in a database asks the variable for its models.
        with warehouse.lock(f"mlflow-{name}"), variables({"MLFLOW_TRACKING_URI": settings.tracking_uri}):
            update(MlflowClient(*uris), warehouse, name, settings)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "mlflow":
            return "install fairrec[mlflow]"
        if any(bare_address(uri) != uri for uri in uris):  # this sentence is stored, and errors repeat parts of a URI
            return f"{type(error).__name__}. Its text is left out, as MLflow's address could hold a credential."
        return str(error).partition("\n")[0] or type(error).__name__
    return None


def _update_alias(client: "MlflowClient", warehouse: Warehouse, name: str, settings: Mlflow) -> None:
    from mlflow.exceptions import MlflowException

    if (entry := Ledger(warehouse, name).champion()) is None:
        return
    model = settings.model or name
    try:
        aliases = client.get_registered_model(model).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        aliases = client.create_registered_model(model).aliases
    if entry.model_id is None:
        if ALIAS in aliases:
            client.delete_registered_model_alias(model, ALIAS)
        return
    versions = client.search_model_versions(f"tags.`{MODEL_ID}` = '{entry.model_id}'")
    if (version := next((one for one in versions if one.name == model), None)) is None:
        uri = open_model(warehouse, entry.model_id).uri
        tags = {MODEL_ID: entry.model_id, "fairrec.uri": uri} | ({RUN_ID: entry.run_id} if entry.run_id else {})
        version = _register(client, model, uri, tags)
    client.set_registered_model_alias(model, ALIAS, version.version)


def _register(client: "MlflowClient", model: str, uri: str, tags: dict[str, str]) -> "ModelVersion":
    """A server takes a source in its own store only with the id of the run or the logged model that holds it."""
    from mlflow.exceptions import MlflowException

    holder: dict[str, Any] = {key: found[1] for key, pattern in HOLDERS.items() if (found := pattern.search(uri))}
    try:
        return client.create_model_version(model, uri, tags=tags, **holder)
    except MlflowException as error:
        if error.error_code not in REFUSALS and UNKNOWN_MODEL not in str(error):
            raise
    # Such as a path on a disk, or another server's run. The tags still say where the model is.
    return client.create_model_version(model, f"fairrec:/{tags[MODEL_ID]}", tags=tags)


def _update_nights(client: "MlflowClient", warehouse: Warehouse, name: str, settings: Mlflow) -> None:
    from mlflow.entities import Metric, RunTag, ViewType

    verdicts = {row["run_id"]: row for row in warehouse.rows("verdicts", name=name)}
    runs = [run for run in Run.find(warehouse, name=name) if run.decided_in(warehouse)][-NIGHTS_TO_CATCH_UP:]
    if not runs:
        return
    experiment_id = _open_experiment(client, settings.experiment or name)
    recent = f"tags.`fairrec.name` = '{name}' and attributes.start_time >= {min(map(_milliseconds, runs))}"
    logged = {one.data.tags.get(RUN_ID): one.info for one in client.search_runs([experiment_id], recent, ViewType.ALL)}
    for run in runs:
        if (info := logged.get(run.run_id)) and (info.status == "FINISHED" or info.lifecycle_stage == DELETED):
            continue
        tags = {RUN_ID: run.run_id, "fairrec.name": name, "fairrec.day": str(run.day)}
        info = info or client.create_run(experiment_id, _milliseconds(run), tags, f"{name} {run.day}").info
        metrics = [Metric(key, value, _milliseconds(run), 0) for key, value in _metrics(warehouse, run).items()]
        judged = verdicts.get(run.run_id, {})
        outcome = [RunTag(f"fairrec.{key}", judged[key]) for key in ("verdict", "model_id", "rules") if judged.get(key)]
        client.log_batch(info.run_id, metrics, tags=outcome)
        client.set_terminated(info.run_id)


def _open_experiment(client: "MlflowClient", name: str) -> str:
    if (found := client.get_experiment_by_name(name)) is None:
        return client.create_experiment(name)
    if found.lifecycle_stage == DELETED:  # it keeps its name, so no other can take its place
        client.restore_experiment(found.experiment_id)
    return found.experiment_id


def _metrics(warehouse: Warehouse, run: Run) -> dict[str, float]:
    rows = warehouse.rows("metrics", run_id=run.run_id, model=CANDIDATE)
    return {
        metric_key(row["metric"], row["attribute"], row["segment"]): row["value"]
        for row in rows
        if row["level"] is None and row["value"] is not None
    }


def metric_key(*parts: str | None) -> str:
    """MLflow takes few signs in a key, and none that reads as another path.

    >>> metric_key("ndcg@10", "item.categories", "Sci-Fi/Children's..")
    'ndcg_at_10/item.categories/Sci-Fi_Children_s__'
    """
    plain = (re.sub(r"[^\w .-]|\.(?!\w)", "_", part.replace("@", "_at_")) for part in parts if part)
    return "/".join(plain)[:250]


def _milliseconds(run: Run) -> int:
    return int(run.planned_at.timestamp() * 1000)
