"""The Spark properties of a night, for a session of our own and for spark-submit. It does not import Spark."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence

from platformdirs import user_cache_path

from fairrec.config.spark import Spark
from fairrec.config.stored import lacks_secrets
from fairrec.io.environment import stand_in_name, writable_folder
from fairrec.io.files import s3_endpoint
from fairrec.spark.jars import find_jars
from fairrec_core.errors import InputError

Properties = Mapping[str, object]
CLASS_PATH = "spark.driver.extraClassPath"
LISTS = {"spark.jars": ",", "spark.sql.extensions": ",", CLASS_PATH: os.pathsep}  # with their separators
COMMON = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    # Delta goes by when a version was written, not replaced. `maintain` keeps the files of those that runs pin.
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.driver.maxResultSize": "0",  # `dataset` collects a row a user, and 25M of them pass the default of 1 GB
    "spark.log.level": "WARN",  # under spark-submit it is INFO, which buries our own lines
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # or each column expression inspects the stack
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


def spark_conf(
    settings: Spark, *, s3: bool = False, site: Mapping[str, str] | None = None, arguments: Sequence[Properties] = ()
) -> dict[str, str]:
    """What to give Spark, which reads `site` by itself. Ours yield to the config's, and those to the `arguments`.

    Lists of JARs and extensions are merged. The site also keeps its catalog, its S3 settings and its Java options.
    """
    if lacks_secrets(settings.model_dump()):
        raise InputError(
            "a run does not store the values of spark.conf, nor a spark.master that could hold a credential, and its "
            "config's file cannot be read here. Give that file with -c FILE."
        )
    site = dict(site or {})
    layers = [{key: _as_text(value) for key, value in given.items()} for given in (settings.conf, *arguments)]
    theirs = {key: value for layer in layers for key, value in layer.items()}
    suggested = _suggested(settings, {*site, *theirs}, s3=s3)
    ours = _needed(settings, s3=s3) | {key: value for key, value in suggested.items() if key not in site}
    if theirs.get("spark.jars") == "":  # says that every Spark installation has ours
        ours.pop("spark.jars", None)
    conf = ours | theirs
    for key, separator in LISTS.items():
        if key in conf:
            entries = (one.strip() for layer in (site, *layers, ours) for one in layer.get(key, "").split(separator))
            conf[key] = separator.join(dict.fromkeys(filter(None, entries)))
    if stand_in_name() and (site | conf).get("spark.jars"):
        raise InputError(
            f"the UID {os.getuid()} has no name, without which spark-submit cannot send JARs (spark.jars). "
            "Add it to /etc/passwd, or preload nss_wrapper as Spark's own images do."
        )
    return conf


def spark_variables() -> dict[str, str]:
    """For the environment of spark-submit."""
    name = stand_in_name()
    return {"SPARK_USER": os.environ.get("SPARK_USER", name)} if name else {}


def of_flags(jars: str | None, driver_class_path: str | None) -> dict[str, str]:
    """spark-submit's flags as properties, because a flag would replace the merged list."""
    return {key: value for key, value in (("spark.jars", jars), (CLASS_PATH, driver_class_path)) if value}


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _needed(settings: Spark, *, s3: bool) -> dict[str, str]:
    conf = COMMON | {"spark.master": settings.master, "spark.driver.memory": settings.memory}
    jars = [str(jar) for jar in find_jars(settings, s3=s3)]
    if settings.master.startswith("local"):
        conf |= LOCAL | {CLASS_PATH: os.pathsep.join(jars)}
    else:
        conf["spark.jars"] = ",".join(jars)
    if settings.small_data:
        conf["spark.databricks.delta.snapshotPartitions"] = "1"
        conf["spark.sql.shuffle.partitions"] = str(min(os.cpu_count() or 2, 8))
    return conf


def _suggested(settings: Spark, taken: Collection[str], *, s3: bool) -> dict[str, str]:
    conf = {"spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog"}
    for role in ("driver", "executor"):
        # Options are never merged, because Java does not start with two garbage collectors.
        if settings.small_data and f"spark.{role}.defaultJavaOptions" not in taken:
            conf[f"spark.{role}.extraJavaOptions"] = QUICK_START
    if stand_in_name():  # Java then has no home, and spark-submit stops even if Ivy has nothing to fetch
        conf["spark.jars.ivy"] = str(writable_folder(user_cache_path) / "ivy")
    return conf | (_s3() if s3 else {})


def _s3() -> dict[str, str]:
    """Follows the AWS_* variables. These properties end up on command lines, so each JVM finds its own credentials."""
    conf = {"s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem", "s3a.aws.credentials.provider": ",".join(CREDENTIALS)}
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        conf["s3a.endpoint.region"] = region
    if endpoint := s3_endpoint():
        conf |= {"s3a.endpoint": endpoint, "s3a.path.style.access": "true"}
    return {f"spark.hadoop.fs.{key}": value for key, value in conf.items()}
