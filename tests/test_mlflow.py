"""MLflow follows the ledger, through its own server on loopback and straight through its database."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from fairrec.config.operations import Mlflow
from fairrec.config.stored import NOT_STORED
from fairrec.registry.artifacts import Artifact
from fairrec.registry.models import Manifest, save_files
from fairrec.registry.tracking import tell_mlflow
from tests.airflow_support import free_port, wait_until
from tests.operations_support import ORIGIN, Slot
from tests.test_stored_configs import Released


@pytest.fixture(scope="module", autouse=True)
def quiet(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        patch.chdir(tmp_path_factory.mktemp("mlflow"))
        yield


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """A database with MLflow's tables, which take seconds to create."""
    path = tmp_path_factory.mktemp("empty") / "mlflow.db"
    client_of(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture(scope="module")
def database(empty):
    return f"sqlite:///{shutil.copy(empty, empty.with_name('direct.db'))}"


@pytest.fixture(scope="module")
def server(empty):
    from mlflow.server import constants

    port = free_port()
    variables = {
        constants.BACKEND_STORE_URI_ENV_VAR: f"sqlite:///{shutil.copy(empty, empty.with_name('served.db'))}",
        constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
    }
    command = [sys.executable, "-m", "flask", "--app", "mlflow.server", "run", "--host=127.0.0.1", f"--port={port}"]

    def is_listening():
        assert process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, env=os.environ | variables) as process:
        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.parametrize("store", ["server", "database"])
def test_the_alias_follows_a_model_at_any_address(request, tmp_path, store):
    uri = request.getfixturevalue(store)
    client = client_of(uri)
    experiment = client.create_experiment("training", "mlflow-artifacts:/1")
    run = client.create_run(experiment).info
    logged = client.create_logged_model(experiment, source_run_id=run.run_id)
    known = [f"runs:/{run.run_id}/model", f"{run.artifact_uri}/model", logged.model_uri, logged.artifact_location]
    unknown = [f"models:/m-{'0' * 32}", "models:/elsewhere/1", "mlflow-artifacts:/loose/model"]
    slot = Slot(tmp_path)
    for address in (*known, *unknown):
        manifest = Manifest(origin=ORIGIN, artifact=Artifact(uri=address, digest="0" * 64))
        model_id = slot.enter(save_files(slot.warehouse, manifest, {}).model_id)
        assert tell_mlflow(slot.warehouse, "feed", Mlflow(tracking_uri=uri)) == []
        version = client.get_model_version_by_alias("feed", "champion")
        assert (version.tags["fairrec.model_id"], version.tags["fairrec.uri"]) == (model_id, address)
        assert version.source == address or address in unknown


def test_nights_are_logged_after_their_experiment_was_deleted_and_the_registry_may_lie_elsewhere(
    tmp_path, server, database
):
    released = Released(tmp_path)
    tracking = client_of(database)
    tracking.delete_experiment(experiment := tracking.create_experiment("demo"))
    settings = Mlflow(tracking_uri=database, registry_uri=server)
    assert tell_mlflow(released.warehouse, "demo", settings) == []
    (night,) = tracking.search_runs([experiment])
    assert night.data.tags["fairrec.run_id"] == released.run.run_id
    assert client_of(server).get_model_version_by_alias("demo", "champion").source.startswith("fairrec:")
    assert not tracking.search_registered_models("name = 'demo'")

    tracking.delete_run(night.info.run_id)
    assert tell_mlflow(released.warehouse, "demo", settings) == []
    assert not tracking.search_runs([experiment])


def test_a_registry_that_fails_does_not_stop_the_nights_and_no_warning_repeats_a_credential(tmp_path, database):
    released = Released(tmp_path)
    settings = Mlflow(tracking_uri=database, registry_uri="nowhere://db?sig=hunter2", experiment="alone")
    (warning,) = tell_mlflow(released.warehouse, "demo", settings)
    assert "not up to date" in warning and "hunter2" not in warning
    tracking = client_of(database)
    assert len(tracking.search_runs([tracking.get_experiment_by_name("alone").experiment_id])) == 1


def test_an_address_that_is_not_stored_is_not_taken_for_a_folder(tmp_path):
    (warning,) = tell_mlflow(Slot(tmp_path).warehouse, "feed", Mlflow(tracking_uri=NOT_STORED))
    assert "no run stores it" in warning


def test_a_registry_in_a_file_lies_beside_the_config(tmp_path):
    slot = Slot(tmp_path)
    slot.edit(mlflow={"tracking_uri": "databricks", "registry_uri": "sqlite:///registry.db"})
    assert slot.config.mlflow.registry_uri == f"sqlite:///{tmp_path / 'registry.db'}"
