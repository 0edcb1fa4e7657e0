"""Mirrors a name's nights and its champion to MLflow. Each call makes up for all that earlier ones missed."""

import os
import re
from typing import TYPE_CHECKING

from fairrec.config.operations import Mlflow
from fairrec.warehouse import Warehouse
from fairrec.warehouse.ledger import Entry, Ledger
from fairrec.warehouse.models import StoredModel
from fairrec.warehouse.runs import Run
from fairrec_core.evidence import CANDIDATE

if TYPE_CHECKING:
    from mlflow import MlflowClient

ALIAS = "champion"
RUN_ID, MODEL_ID = "fairrec.run_id", "fairrec.model_id"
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
    try:
        from mlflow import MlflowClient

        client = MlflowClient(settings.tracking_uri, settings.tracking_uri)
        with warehouse.lock(f"mlflow-{name}"):  # or a slow call could set the alias back
            _move_alias(client, warehouse, settings.model or name, Ledger(warehouse, name).champion())
            _log_nights(client, warehouse, name, settings.experiment or name)
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "mlflow"
        why = "install fairrec[mlflow]" if missing else str(error).partition("\n")[0]
        return [
            f"MLflow at {settings.tracking_uri} is not up to date. The ledger is right, and the next night, change of "
            f"champion or `fairrec maintain` catches up. The cause: {why}"
        ]
    return []


def _move_alias(client: "MlflowClient", warehouse: Warehouse, model: str, entry: Entry | None) -> None:
    from mlflow.exceptions import MlflowException

    if entry is None:
        return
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
        uri = StoredModel(warehouse, entry.model_id).uri
        # A tracking server refuses a source on its own disk.
        source = (
            f"fairrec:{entry.model_id}"
            if uri.startswith(("/", "file:")) and client.tracking_uri.startswith("http")
            else uri
        )
        tags = {MODEL_ID: entry.model_id, "fairrec.uri": uri} | ({RUN_ID: entry.run_id} if entry.run_id else {})
        version = client.create_model_version(model, source, tags=tags)
    client.set_registered_model_alias(model, ALIAS, version.version)


def _log_nights(client: "MlflowClient", warehouse: Warehouse, name: str, experiment: str) -> None:
    from mlflow.entities import Metric, RunTag

    verdicts = {row["run_id"]: row for row in warehouse.rows("verdicts", name=name)}
    runs = [run for run in Run.find(warehouse, name=name) if run.decided_in(warehouse)][-NIGHTS_TO_CATCH_UP:]
    if not runs:
        return
    found = client.get_experiment_by_name(experiment)
    experiment_id = found.experiment_id if found else client.create_experiment(experiment)
    recent = f"tags.`fairrec.name` = '{name}' and attributes.start_time >= {min(map(_milliseconds, runs))}"
    logged = {one.data.tags.get(RUN_ID): one.info for one in client.search_runs([experiment_id], recent)}
    for run in runs:
        if (info := logged.get(run.run_id)) and info.status == "FINISHED":
            continue
        tags = {RUN_ID: run.run_id, "fairrec.name": name, "fairrec.day": str(run.day)}
        info = info or client.create_run(experiment_id, _milliseconds(run), tags, f"{name} {run.day}").info
        metrics = [Metric(key, value, _milliseconds(run), 0) for key, value in _metrics(warehouse, run).items()]
        judged = verdicts.get(run.run_id, {})
        outcome = [RunTag(f"fairrec.{key}", judged[key]) for key in ("verdict", "model_id", "rules") if judged.get(key)]
        client.log_batch(info.run_id, metrics, tags=outcome)
        client.set_terminated(info.run_id)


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
