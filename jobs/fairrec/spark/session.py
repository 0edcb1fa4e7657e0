"""The one Spark session of a process."""

import os
import sys
from contextlib import suppress

from platformdirs import user_log_path
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from fairrec.config.spark import Spark
from fairrec.spark.conf import spark_conf
from fairrec.spark.jars import find_java


def start_session(settings: Spark | None = None, *, s3: bool = False) -> SparkSession:
    """The running session, or a new one. Under spark-submit the properties are those that it was given."""
    with suppress(PySparkRuntimeError):
        return SparkSession.active()  # getActiveSession() sees only the one that this thread started
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        find_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        conf = SparkConf().setAppName("fairrec").setAll(list(spark_conf(settings or Spark(), s3=s3).items()))
        with (user_log_path("fairrec", ensure_exists=True) / "spark.log").open("a") as log:
            SparkContext(conf=conf, gateway=launch_gateway(conf, {"stdout": log, "stderr": log}))
    return SparkSession.builder.getOrCreate()
