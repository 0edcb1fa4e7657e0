# One image for Spark's master and workers and for Airflow, so that all have the same Python packages.
# It is linted and has not been built. From the repository's root: docker build -f infra/Dockerfile -t fairrec .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/fairrec
COPY pyproject.toml README.md LICENSE infra/constraints.txt ./
COPY fairrec_core fairrec_core
COPY jobs jobs
RUN pip install --no-cache-dir -c constraints.txt '.[airflow,mlflow]' asyncpg psycopg2-binary
COPY dags dags

RUN useradd --create-home fairrec
USER fairrec
WORKDIR /home/fairrec
ENV SPARK_HOME=/usr/local/lib/python3.11/site-packages/pyspark \
    SPARK_SCALA_VERSION=2.13 \
    AIRFLOW__CORE__DAGS_FOLDER=/opt/fairrec/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=false

# With the JARs in the image, no task needs the network.
RUN python -c "from fairrec.config.spark import Spark; from fairrec.spark.jars import find_jars; find_jars(Spark(), s3=True)"

CMD ["fairrec", "--help"]
