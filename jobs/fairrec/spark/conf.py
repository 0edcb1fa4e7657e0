"""The Spark properties of a night, for a session of our own and for spark-submit. It does not import Spark."""

import os
import sys

from fairrec.config.spark import Spark
from fairrec.spark.jars import find_jars

COMMON = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # or each column expression costs a walk of the stack
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.executorEnv.OMP_NUM_THREADS": "1",  # a task has one core
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    "spark.executorEnv.NUMBA_NUM_THREADS": "1",
}
LOCAL = {
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.pyspark.python": sys.executable,
}


def spark_conf(settings: Spark, *, s3: bool = False) -> dict[str, str]:
    conf = COMMON | {"spark.master": settings.master, "spark.driver.memory": settings.memory}
    jars = [str(jar) for jar in find_jars(settings, s3=s3)]
    if settings.master.startswith("local"):
        conf |= LOCAL | {"spark.driver.extraClassPath": os.pathsep.join(jars)}
    else:
        conf["spark.jars"] = ",".join(jars)
    if settings.small_data:
        conf["spark.driver.extraJavaOptions"] = (
            "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
        )
        conf["spark.databricks.delta.snapshotPartitions"] = "1"
        conf["spark.sql.shuffle.partitions"] = str(min(os.cpu_count() or 2, 8))
    if s3:
        conf["spark.hadoop.fs.s3.impl"] = "org.apache.hadoop.fs.s3a.S3AFileSystem"
    return conf | {
        key: str(value).lower() if isinstance(value, bool) else value for key, value in settings.conf.items()
    }
