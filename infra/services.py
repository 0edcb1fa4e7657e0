"""The services of a cluster, each on loopback. Each adds to the environment what those after it need."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from s3fs import S3FileSystem

from fairrec.spark.conf import LOCAL, QUICK_START
from fairrec.spark.installation import spark_home
from infra.processes import HOST, Services, free_ports, program

BUCKET = "fairrec"
WORKERS = ("worker-1", "worker-2")
DAGS = Path(__file__).parent.parent / "dags"


def ask(url: str, body: Any = None, **headers: str) -> Any:
    """GET, or POST if there is a body. Both ways it is JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json"} | headers)
    with build_opener(ProxyHandler({})).open(request, timeout=120) as reply:
        return json.load(reply)


def start_store(services: Services) -> dict[str, str]:
    """SeaweedFS, with one bucket and keys made up for this start. Returns the AWS_* variables that reach it."""
    home = services.home("store")
    key = secrets.token_hex(10)
    secret = secrets.token_hex(20)
    identity = {"name": "fairrec", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (home / "keys.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "dir": home,
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 32,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.config": "keys.json",
        "s3.port.iceberg": 0,
    }
    weed = program("weed", "SeaweedFS")
    services.start("store", weed, "server", "-s3", *(f"-{flag}={value}" for flag, value in flags.items()))
    endpoint = f"http://{HOST}:{ports['s3.port']}"
    services.wait_until("the store", lambda: not socket.create_connection((HOST, ports["s3.port"])).close())
    fs = S3FileSystem(key=key, secret=secret, endpoint_url=endpoint)
    services.wait_until("the bucket", lambda: fs.makedirs(BUCKET, exist_ok=True) or fs.exists(BUCKET))
    # SeaweedFS 4.18 holds puts for 15 s once its first volume is made. A client that times out sends its put again,
    # and the first try can land after a later delete. Asking for a file id makes that volume, and writes nothing.
    file_id = f"http://{HOST}:{ports['master.port']}/dir/assign?collection={BUCKET}"
    services.wait_until("the store's first volume", lambda: ask(file_id))
    services.wait_until("the store to take writes", lambda: ask(file_id))
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    services.env |= variables
    return variables


def start_spark(services: Services) -> tuple[str, str]:
    """A standalone master, and workers of one core each. Returns the master's URL and that of its page."""
    port, page, *pages = free_ports(2 + len(WORKERS))
    master = f"spark://{HOST}:{port}"
    services.env |= {
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": HOST,
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_DAEMON_JAVA_OPTS": QUICK_START,
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        # Each job leaves a copy of the AWS SDK, over 600 MB, with each worker.
        "SPARK_WORKER_OPTS": "-Dspark.worker.cleanup.enabled=true -Dspark.worker.cleanup.interval=30 "
        "-Dspark.worker.cleanup.appDataTtl=120",
        "PYSPARK_PYTHON": sys.executable,
        "GLOO_SOCKET_IFNAME": LOCAL["spark.executorEnv.GLOO_SOCKET_IFNAME"],
    }

    def start(name: str, main: str, *arguments: object) -> None:
        command = [spark_home() / "bin" / "spark-class", f"org.apache.spark.deploy.{main}", "--host", HOST]
        services.start(name, *command, *arguments, env=services.env | {"SPARK_LOCAL_DIRS": str(services.home(name))})

    start("master", "master.Master", "--port", port, "--webui-port", page)
    for name, own_page in zip(WORKERS, pages, strict=True):
        size = ["--cores", 1, "--memory", "2g"]
        start(
            name, "worker.Worker", *size, "--webui-port", own_page, "--work-dir", services.home(name) / "work", master
        )
    return master, f"http://{HOST}:{page}"


def start_database(services: Services) -> str:
    """PostgreSQL, without a password. Returns its URL."""
    programs = Path(program("initdb", "PostgreSQL")).resolve().parent  # a link on PATH may lack its fellows
    home = services.home("postgres")
    (port,) = free_ports(1)
    options: dict[str, Any] = {"cwd": home}
    if os.geteuid() == 0:
        shutil.chown(home, options.setdefault("user", "nobody"))
    settings = ["--username=airflow", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
    services.run("initdb", programs / "initdb", *settings, home, **options)
    settings = [f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories=", "--fsync=off"]
    services.start("postgres", programs / "postgres", "-D", home, *settings, **options)
    is_ready = [programs / "pg_isready", "--quiet", f"--host={HOST}", f"--port={port}", "--username=airflow"]
    services.wait_until("PostgreSQL", lambda: subprocess.call(is_ready) == 0)
    return f"postgresql+psycopg2://airflow@{HOST}:{port}/postgres"


def start_airflow(services: Services, database: str, configs: Path) -> str:
    """The API server, the scheduler and the DAG processor, without a login. Returns the URL."""
    airflow = Path(sys.executable).with_name("airflow")
    (port,) = free_ports(1)
    url = f"http://{HOST}:{port}"
    services.env |= {
        "FAIRREC_CONFIGS": str(configs),
        "AIRFLOW_HOME": str(services.home("airflow")),
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__CORE__DAGS_FOLDER": str(DAGS),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
        "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "120",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database,
    }
    services.run("migrate", airflow, "db", "migrate")
    services.start("api-server", airflow, "api-server", "--host", HOST, "--port", port)
    services.start("dag-processor", airflow, "dag-processor")
    services.start("scheduler", airflow, "scheduler", "--skip-serve-logs")  # that server would listen everywhere
    return url
