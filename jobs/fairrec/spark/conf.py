"""The Spark properties of a night, for a session of our own and for spark-submit. It does not import Spark."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from fairrec.config.spark import Spark
from fairrec.config.stored import lacks_secrets
from fairrec.io.environment import stand_in_name, writable_folder
from fairrec.io.memory import END_WHEN_FULL
from fairrec.spark.connectors import connector_properties
from fairrec.spark.installation import installed_build
from fairrec.spark.jars import find_jars, needed_jars
from fairrec_core.errors import InputError

Properties = Mapping[str, object]
CLASS_PATH = "spark.driver.extraClassPath"
PACKAGES = "spark.jars.packages"
DRIVER_OPTIONS = "SPARK_SUBMIT_OPTS"  # a variable, whose Java options join those of the properties
LISTS = {"spark.jars": ",", PACKAGES: ",", "spark.sql.extensions": ",", CLASS_PATH: os.pathsep}  # with their separators
DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
# What results rest on, so every session gets it, whoever made that. Most are Spark 4.1's defaults.
SESSION = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.variable.substitute": "false",  # or ${...} in a path would be replaced
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.sources.partitionOverwriteMode": "STATIC",
    "spark.sql.parquet.binaryAsString": "false",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    **{
        f"spark.sql.parquet.{kind}RebaseModeIn{way}": "CORRECTED"
        for kind in ("datetime", "int96")
        for way in ("Read", "Write")
    },
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.databricks.delta.autoCompact.enabled": "false",  # its commits would look like new input to `plan`
    # Delta goes by when a version was written, not replaced. `maintain` keeps the files of those that runs pin.
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
}
SPEED = {  # what a client of Connect can set, too
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),  # under any other, Spark measures it after each row
}
COMMON = SPEED | {
    "spark.sql.extensions": DELTA_EXTENSION,
    "spark.driver.maxResultSize": "0",  # `dataset` collects a row a user, and 25M of them pass the default of 1 GB
    "spark.log.level": "WARN",  # under spark-submit it is INFO, which buries our own lines
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # or each column expression inspects the stack
    "spark.executorEnv.OMP_NUM_THREADS": "1",  # a task has one core
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
    "spark.executorEnv.NUMBA_NUM_THREADS": "1",
}
LOCAL = {
    "spark.ui.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",  # or Spark compiles a query's code again for its tasks, and slowly
    "spark.sql.codegen.cache.maxEntries": "2000",  # a night has several hundred classes, and the next one the same
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.pyspark.python": sys.executable,
    "spark.executorEnv.GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
# Compiles Spark's longest generated methods too, and gives memory back while `train` needs it.
LONG_RUN = "-XX:-DontCompileHugeMethods -XX:G1PeriodicGCInterval=5000 -XX:GCTimeRatio=6 -XX:MaxHeapFreeRatio=50"
if sys.platform == "linux":  # no other Java knows it. Joins mostly wait for memory, and wait less on large pages
    LONG_RUN += " -XX:+UseTransparentHugePages"


def spark_conf(
    settings: Spark,
    locations: Collection[str] = (),
    *,
    site: Mapping[str, str] | None = None,
    arguments: Sequence[Properties] = (),
    spark_submit: str | None = None,
) -> dict[str, str]:
    """What to give Spark, which reads `site` by itself. Ours yield to the config's, and those to the `arguments`.

    Lists of JARs and extensions are merged. The site keeps its catalog, its stores' settings and its Java options.
    """
    require_secrets(settings)
    site = dict(site or {})
    layers = [{key: as_text(value) for key, value in given.items()} for given in (settings.conf, *arguments)]
    theirs = {key: value for layer in layers for key, value in layer.items()}
    build = installed_build(spark_submit)
    suggested = _suggested(settings, {*site, *theirs}) | connector_properties(locations, build.hadoop)
    ours = _needed(settings) | {key: value for key, value in suggested.items() if key not in site}
    is_local = settings.master.startswith("local")
    if is_local or theirs.get("spark.jars") != "":  # an empty list says that every Spark installation has ours
        jars = find_jars(settings, needed_jars(build, locations, _jars_in([site, *layers])), spark_submit)
        key = CLASS_PATH if is_local else "spark.jars"
        ours[key] = LISTS[key].join(map(str, jars))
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


def require_secrets(settings: Spark) -> None:
    if lacks_secrets(settings.model_dump()):
        raise InputError(
            "a run does not store the values of spark.conf, nor a spark.master or spark.remote that could hold a "
            "credential, and its config's file cannot be read here. Give that file with -c FILE."
        )


def spark_variables() -> dict[str, str]:
    """For the environment of spark-submit."""
    name = stand_in_name()
    user = {"SPARK_USER": os.environ.get("SPARK_USER", name)} if name else {}
    # A site's own options can hold secrets, so they are left where they are and not copied beside ours.
    return user if DRIVER_OPTIONS in os.environ else user | {DRIVER_OPTIONS: END_WHEN_FULL}


def of_flags(jars: str | None, driver_class_path: str | None, packages: str | None = None) -> dict[str, str]:
    """spark-submit's flags as properties, because a flag would replace the merged list."""
    given = {"spark.jars": jars, CLASS_PATH: driver_class_path, PACKAGES: packages}
    return {key: value for key, value in given.items() if value}


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _jars_in(layers: Sequence[Mapping[str, str]]) -> list[str]:
    """The names of the JARs and packages that these properties give Spark."""
    keys = ("spark.jars", PACKAGES)
    given = [one for layer in layers for key in keys for one in layer.get(key, "").split(",")]
    for entry in (one for layer in layers for one in layer.get(CLASS_PATH, "").split(os.pathsep)):
        given += map(str, Path(entry).parent.glob("*.jar")) if entry.endswith("*") else [entry]
    return [Path(one).name for one in given]


def _needed(settings: Spark) -> dict[str, str]:
    conf = COMMON | {"spark.master": settings.master, "spark.driver.memory": settings.memory}
    if settings.master.startswith("local"):
        conf |= LOCAL
    if settings.small_data:
        conf["spark.databricks.delta.snapshotPartitions"] = "1"
        conf["spark.sql.shuffle.partitions"] = str(min(os.cpu_count() or 2, 8))
    return conf


def _suggested(settings: Spark, taken: Collection[str]) -> dict[str, str]:
    conf = {"spark.sql.catalog.spark_catalog": DELTA_CATALOG}
    options = QUICK_START if settings.small_data else LONG_RUN if settings.master.startswith("local") else None
    for role in ("driver", "executor"):
        # Options are never merged, because Java does not start with two garbage collectors.
        if options and f"spark.{role}.defaultJavaOptions" not in taken:
            conf[f"spark.{role}.extraJavaOptions"] = options
    if stand_in_name():  # Java then has no home, and spark-submit stops even if Ivy has nothing to fetch
        conf["spark.jars.ivy"] = str(writable_folder(user_cache_path) / "ivy")
    return conf
