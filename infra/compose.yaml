# The services of `make cluster` in containers. It is linted and has not been run: see docs/deployment.md.
name: fairrec

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?make up a key for the store}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?make up a secret for the store}

x-fairrec: &fairrec
  image: fairrec
  build: {context: .., dockerfile: infra/Dockerfile}
  volumes: ["${FAIRREC_CONFIGS:-../dags/configs}:/configs:ro"]
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://store:8333
    AWS_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    FAIRREC_CONFIGS: /configs
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?make up a secret for Airflow's tokens}
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS: "true"
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow@postgres/airflow

x-airflow: &airflow
  <<: *fairrec
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  store:
    image: chrislusf/seaweedfs:4.18
    command: server -s3 -dir=/data -master.telemetry=false
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]

  postgres:
    image: postgres:16
    environment: {POSTGRES_USER: airflow, POSTGRES_HOST_AUTH_METHOD: trust}
    healthcheck: {test: [CMD, pg_isready, --username=airflow], interval: 5s}
    volumes: ["postgres:/var/lib/postgresql/data"]

  master:
    <<: *fairrec
    command: spark-class org.apache.spark.deploy.master.Master --host master --port 7077 --webui-port 8081
    ports: ["127.0.0.1:8081:8081"]

  worker:
    <<: *fairrec
    command: spark-class org.apache.spark.deploy.worker.Worker --work-dir /tmp/work spark://master:7077
    depends_on: [master]
    deploy: {replicas: 2}

  migrate:
    <<: *fairrec
    command: airflow db migrate
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: airflow api-server
    ports: ["127.0.0.1:8080:8080"]  # it has no login

  dag-processor:
    <<: *airflow
    command: airflow dag-processor

  scheduler:
    <<: *airflow
    command: airflow scheduler

volumes:
  postgres:
  store:
