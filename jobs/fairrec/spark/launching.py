"""A session whose JVM runs on this machine."""

import os
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from subprocess import TimeoutExpired

from platformdirs import user_log_path
from py4j.java_gateway import JavaGateway
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from fairrec.config.spark import Spark
from fairrec.io.environment import stand_in_name, variables, writable_folder
from fairrec.io.memory import watch_jvm
from fairrec.spark.conf import of_flags, spark_conf, spark_variables
from fairrec.spark.jars import find_java
from fairrec.spark.site import site_properties

SUBMIT_ARGUMENTS = "PYSPARK_SUBMIT_ARGS"
SECONDS_TO_EXIT = 10


def launch(settings: Spark, locations: Collection[str]) -> SparkSession:
    """Under spark-submit the properties are those that it was given."""
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        _start_jvm(settings, locations)
    elif stand_in_name():
        SparkContext(gateway=_logged_in(launch_gateway()))
    return SparkSession.builder.getOrCreate()


def _start_jvm(settings: Spark, locations: Collection[str]) -> None:
    find_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    properties, other_arguments = launch_settings(settings, locations)
    conf = SparkConf().setAppName("fairrec").setAll(list(properties.items()))
    with (
        variables(spark_variables() | {SUBMIT_ARGUMENTS: shlex.join(other_arguments)}),
        (writable_folder(user_log_path) / "spark.log").open("a") as log,
    ):
        gateway = launch_gateway(conf, {"stdout": log, "stderr": log})
    watch_jvm(partial(_exit_code, gateway))
    SparkContext(conf=conf, gateway=_logged_in(gateway))


def _exit_code(gateway: JavaGateway) -> int | None:
    """None while the JVM runs. Its sockets close before its exit code is there, so a silent one is waited for."""
    try:
        if gateway.proc.poll() is None:
            gateway.jvm.java.lang.System.nanoTime()
    except (Py4JError, OSError):
        with suppress(TimeoutExpired):
            gateway.proc.wait(SECONDS_TO_EXIT)
    return gateway.proc.returncode


def _logged_in(gateway: JavaGateway) -> JavaGateway:
    """Hadoop's own login fails for a UID with no name, even with HADOOP_USER_NAME."""
    if name := stand_in_name():
        users = gateway.jvm.org.apache.hadoop.security.UserGroupInformation
        users.setLoginUser(users.createRemoteUser(name))
    return gateway


def launch_settings(settings: Spark, locations: Collection[str] = ()) -> tuple[dict[str, str], list[str]]:
    """The properties, merged with those in PYSPARK_SUBMIT_ARGS, and what is left of that variable."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--conf", "-c", action="append", default=[])
    for flag in ("--jars", "--packages", "--driver-class-path", "--properties-file"):
        parser.add_argument(flag)
    given, rest = parser.parse_known_args(shlex.split(os.environ.get(SUBMIT_ARGUMENTS, "pyspark-shell")))
    flags = of_flags(given.jars, given.driver_class_path, given.packages)
    arguments = [dict(pair.partition("=")[::2] for pair in given.conf), flags]
    properties = spark_conf(settings, locations, site=site_properties(given.properties_file), arguments=arguments)
    return properties, ["--properties-file", given.properties_file, *rest] if given.properties_file else rest
