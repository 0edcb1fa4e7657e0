#!/usr/bin/env bash
# A local Airflow with the demo's DAGs and those of dags/configs. It has no login, so it listens on loopback only.
set -euo pipefail
cd "$(dirname "$0")/.."

port=${PORT:-8080}
export AIRFLOW_HOME=${FAIRREC_AIRFLOW_HOME:-$PWD/build/airflow}
export FAIRREC_CONFIGS=$PWD/dags/configs:$AIRFLOW_HOME/demo
export AIRFLOW__CORE__DAGS_FOLDER=$PWD/dags
export AIRFLOW__CORE__LOAD_EXAMPLES=false
export AIRFLOW__CORE__PARALLELISM=2
export AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS=true
export AIRFLOW__API__BASE_URL=http://127.0.0.1:$port

python - <<'PYTHON'
import os
from pathlib import Path

from fairrec.demo import write_demo

demo = write_demo(Path(os.environ["AIRFLOW_HOME"]) / "demo", airflow={"tasks": "per_stage", "audit_schedule": None})
demo.plain.write_text(demo.plain.read_text().replace("name: demo\n", "name: demo_plain\n"))  # a name has one DAG
PYTHON
echo "Preparing Airflow in $AIRFLOW_HOME, which also holds its logs."
airflow db migrate >"$AIRFLOW_HOME/migrate.log"

# Not `airflow standalone`, whose log servers listen on every interface.
parts=()
start() {
  airflow "$@" >"$AIRFLOW_HOME/$1.log" 2>&1 &
  parts+=($!)
}
trap 'kill "${parts[@]}" 2>/dev/null; wait' EXIT
trap 'exit 0' INT TERM
start api-server --host 127.0.0.1 --port "$port"
start dag-processor
start scheduler --skip-serve-logs
echo "Airflow is starting at $AIRFLOW__API__BASE_URL. Trigger demo_plain_nightly, then demo_nightly. Ctrl-C stops it."
while kill -0 "${parts[0]}" && kill -0 "${parts[1]}" && kill -0 "${parts[2]}"; do sleep 1; done 2>/dev/null
echo "A part of Airflow has stopped: see the logs in $AIRFLOW_HOME. If port $port is taken, set PORT." >&2
exit 1
