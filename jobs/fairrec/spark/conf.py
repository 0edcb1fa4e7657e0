"""The Spark properties of a night, for a session of our own and for spark-submit. It does not import Spark."""

import os
import sys

from fairrec.config.spark import Spark
from fairrec.spark.jars import find_jars

COMMON = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # A file's lowest and highest id would outlive `forget` in the Delta log. Queries prune by partition alone.
    "spark.databricks.delta.properties.defaults.dataSkippingNumIndexedCols": "0",
    # Delta goes by when a version was written, not replaced. `maintain` keeps the files of those that runs pin.
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.driver.maxResultSize": "0",  # `dataset` collects a row a user, and 25M of them pass the default of 1 GB
    "spark.log.level": "WARN",  # under spark-submit it is INFO, which buries our own lines
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # or each column expression costs a walk of the stack
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.executorEnv.OMP_NUM_THREADS": "1",  # a task has one core
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    "spark.executorEnv.NUMBA_NUM_THREADS": "1",
}
LOCAL = {
    "spark.ui.enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.pyspark.python": sys.executable,
    "spark.executorEnv.GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
CREDENTIALS = (
    "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider",
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",  # Hadoop's own list lacks profiles and OIDC
)


def spark_conf(settings: Spark, *, s3: bool = False) -> dict[str, str]:
    conf = COMMON | {"spark.master": settings.master, "spark.driver.memory": settings.memory}
    jars = [str(jar) for jar in find_jars(settings, s3=s3)]
    if settings.master.startswith("local"):
        conf |= LOCAL | {"spark.driver.extraClassPath": os.pathsep.join(jars)}
    else:
        conf["spark.jars"] = ",".join(jars)
    if settings.small_data:
        conf["spark.driver.extraJavaOptions"] = conf["spark.executor.extraJavaOptions"] = QUICK_START
        conf["spark.databricks.delta.snapshotPartitions"] = "1"
        conf["spark.sql.shuffle.partitions"] = str(min(os.cpu_count() or 2, 8))
    if s3:
        conf |= _s3()
    return conf | {
        key: str(value).lower() if isinstance(value, bool) else value for key, value in settings.conf.items()
    }


def _s3() -> dict[str, str]:
    """Follows the AWS_* variables. These properties end up on command lines, so each JVM finds its own credentials."""
    conf = {"s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem", "s3a.aws.credentials.provider": ",".join(CREDENTIALS)}
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        conf["s3a.endpoint.region"] = region
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        conf |= {"s3a.endpoint": endpoint, "s3a.path.style.access": "true"}
    return {f"spark.hadoop.fs.{key}": value for key, value in conf.items()}
