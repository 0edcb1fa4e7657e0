"""One night that Airflow's scheduler runs on Spark's standalone cluster and S3, and during which a worker dies."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest

from fairrec import load_champion
from fairrec.decision import REPORT, Decision
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import run_step
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec_core.simulator.scenarios import SMALL
from infra.cluster import DAG, WAREHOUSE, start_cluster
from infra.processes import HOST, Services
from infra.services import WORKERS
from tests.operations_support import metric_figures
from tests.s3_support import aws_variables

pytestmark = pytest.mark.system
NIGHT_SECONDS = 2400
LOOKS_BETWEEN_QUESTIONS = 20  # asking Airflow costs more than looking at the processes


@dataclass
class Witnessed:
    """What is left of the night when the cluster has stopped."""

    folder: Path  # copies of the warehouse and of every log
    tries: dict[str, int]
    applications: list[str]
    listening: set[str]
    command_lines: set[str]
    keys: list[str]
    left_on_disk: list[str]  # any table or model in the folders of the services

    @property
    def night(self):
        warehouse = Warehouse(self.folder / "warehouse")
        (run,) = Run.find(warehouse)
        return RunContext(warehouse, run)


def task_log(folder, task):
    return next(folder.glob(f"airflow/logs/dag_id={DAG}/*/task_id={task}/attempt=1.log")).read_text()


def command_lines(processes):
    lines = set()
    for process in processes:
        with suppress(psutil.Error):
            lines.add(" ".join(process.cmdline()))
    return lines


def listening(processes):
    ids = {process.pid for process in processes}
    sockets = (one for one in psutil.net_connections() if one.pid in ids and one.status == psutil.CONN_LISTEN)
    return {one.laddr.ip.removeprefix("::ffff:") for one in sockets}


def everyone(services):
    return [process for name in services.running for process in services.family(name)]


def is_scoring(cluster, worker):
    has_python = any("pyspark.daemon" in line for line in command_lines(cluster.services.family(worker)))
    return has_python and [one["name"] for one in cluster.spark()["activeapps"]] == ["fairrec-demo-measure"]


def run_night(cluster, seen):
    """Kills the first worker that scores, and adds the command lines to `seen`. Returns each task's tries."""
    services = cluster.services
    run = cluster.airflow(f"dags/{DAG}/dagRuns", {"logical_date": None})["dag_run_id"]

    def tries():
        for _ in range(LOOKS_BETWEEN_QUESTIONS):
            for worker in WORKERS:
                if services.running.keys() >= set(WORKERS) and is_scoring(cluster, worker):
                    services.kill(worker)
            time.sleep(0.25)
        seen.update(command_lines(everyone(services)))
        tasks = cluster.airflow(f"dags/{DAG}/dagRuns/{run}/taskInstances")["task_instances"]
        for task in tasks:
            if task["state"] in ("failed", "up_for_retry", "skipped"):
                pytest.fail(
                    f"{task['task_id']} is {task['state']}:\n{task_log(services.folder, task['task_id'])[-8000:]}"
                )
        return all(task["state"] == "success" for task in tasks) and {t["task_id"]: t["try_number"] for t in tasks}

    return services.wait_until("the night's end", tries, NIGHT_SECONDS)


@pytest.fixture(scope="module")
def witnessed(tmp_path_factory):
    folder, seen = tmp_path_factory.mktemp("cluster"), set()
    with Services() as services:
        try:
            cluster = start_cluster(services, SMALL, training={"processes": 2})
            addresses = listening(everyone(services))
            tries = run_night(cluster, seen)
        finally:
            for log in [*services.folder.glob("*.log"), *services.folder.glob("airflow/logs/**/*.log")]:
                keep(log.read_bytes(), folder / log.relative_to(services.folder))
            for log in services.folder.glob("worker-*/work/*/*/std*"):
                keep(log.read_bytes(), folder / log.relative_to(services.folder))
        with aws_variables(cluster.aws):
            remote = Warehouse(WAREHOUSE).path
            for name in remote.fs.find(remote.path):
                if not name.endswith("/"):
                    keep(remote.fs.cat_file(name), folder / "warehouse" / Path(name).relative_to(remote.path))
        applications = [one["name"] for one in cluster.spark()["completedapps"]]
        keys = [cluster.aws["AWS_ACCESS_KEY_ID"], cluster.aws["AWS_SECRET_ACCESS_KEY"]]
        on_disk = [path.name for path in services.folder.rglob("*") if path.name in ("_delta_log", "manifest.json")]
        return Witnessed(folder, tries, applications, addresses, seen, keys, on_disk)


def keep(content, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def again_locally(witnessed, folder, steps, **sections):
    """The same run, with `steps` done anew on a local disk and a local Spark."""
    night = witnessed.night
    shutil.copytree(night.warehouse.path, folder / "warehouse")
    config = night.config.with_changes(warehouse=str(folder / "warehouse"), spark={}, **sections)
    night = RunContext(Warehouse(config.warehouse), replace(night.run, config_json=config.model_dump_json()))
    for table in ("decisions", "recommendations", "pair_scores", "evidence", "metrics"):
        shutil.rmtree(night.warehouse.uri(table))
    for step in steps:
        night.result_path(step).unlink()
        run_step(night, step)
    return night


def metrics(night):
    key = ("model", "metric", "attribute", "segment", "level")
    return {tuple(row[name] for name in key): row for row in night.warehouse.rows("metrics")}


def test_the_scheduler_runs_the_night_on_spark_and_s3_and_promotes_its_model(witnessed):
    night, submitted = witnessed.night, ["ingest", "prepare", "train", "measure"]
    assert witnessed.tries == dict.fromkeys([*submitted, "plan", "gate", "promote", "report"], 1)
    assert sorted(witnessed.applications) == sorted(f"fairrec-demo-{task}" for task in submitted)
    assert Decision.verify(night.decision_folder).verdict.promotes
    assert (night.decision_folder / REPORT).exists()
    assert load_champion(str(night.warehouse), "demo").model_id == night.models["release"]
    assert not witnessed.left_on_disk


def test_the_services_listen_on_loopback_alone(witnessed):
    assert witnessed.listening == {HOST}


def test_no_log_command_line_or_stored_file_holds_a_key(witnessed):
    assert any("spark.hadoop.fs.s3a.endpoint" in line for line in witnessed.command_lines)
    contents = {path: path.read_bytes() for path in witnessed.folder.rglob("*") if path.is_file()}
    contents |= {line: line.encode() for line in witnessed.command_lines}
    assert [where for where, content in contents.items() for key in witnessed.keys if key.encode() in content] == []


def test_although_a_worker_was_killed_the_lists_and_metrics_equal_a_local_runs(witnessed, spark, tmp_path):
    assert "Lost executor" in task_log(witnessed.folder, "measure")
    nights = witnessed.night, again_locally(witnessed, tmp_path, ["score", "evaluate"])
    order = [(name, "ascending") for name in ("model", "list", "user_id", "rank")]
    there, here = (night.warehouse.read("recommendations").sort_by(order) for night in nights)
    assert len(there) and there.equals(here)
    there, here = (metric_figures(night.warehouse, night.run.run_id) for night in nights)
    assert there and there == pytest.approx(here, rel=1e-9)


def test_two_processes_train_as_accurate_a_model_as_one(witnessed, spark, tmp_path):
    trained = witnessed.night.output(graph.TRAIN)
    assert trained.processes == 2
    (chosen,) = next(trial.strengths for trial in trained.trials if trial.chosen)
    sections = {"training": {}, "remedies": [SMALL.remedies[0] | {"strength": chosen}]}
    two = metrics(witnessed.night)
    one = metrics(again_locally(witnessed, tmp_path, ["train", "score", "evaluate"], **sections))
    overall = [key for key in one if key[0] == "candidate" and not key[2] and key[4] is None]
    accuracies = [key for key in overall if key[1] in ("ndcg@10", "pairwise_accuracy")]
    assert len(accuracies) == 2
    for key in accuracies:
        print(key[1], "two:", two[key]["value"], "one:", *(one[key][name] for name in ("value", "low", "high")))
        assert one[key]["low"] < two[key]["value"] < one[key]["high"]
