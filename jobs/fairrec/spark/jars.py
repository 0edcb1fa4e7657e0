"""Finds Java and the JARs that Spark needs beside its own. Importing this does not import Spark."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from fairrec.config.spark import Spark
from fairrec.io.environment import ensure_home, writable_folder
from fairrec_core.errors import InputError

DELTA = ("io.delta:delta-spark_4.1_2.13:4.4.1", "io.delta:delta-storage:4.4.1")
S3 = ("org.apache.hadoop:hadoop-aws:3.4.2", "software.amazon.awssdk:bundle:2.29.52")
# Ivy is run here and not by `spark.jars.packages`, which fails on a read-only cache, under a UID with no name, and
# when two sessions fill one cache. Ivy's default settings fail on a POM without a JAR in the user's Maven folder.
IVY_SETTINGS = """<ivysettings><settings defaultResolver="central"/>
<resolvers><ibiblio name="central" m2compatible="true"/></resolvers></ivysettings>"""


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which("java", path=str(Path(home) / "bin") if home else None):
        return java
    where = f" There is none in JAVA_HOME ({home})." if home else ""
    raise InputError(f"Spark needs Java 17 or 21: install it, for example with 'apt install openjdk-17-jre'.{where}")


def spark_home() -> Path:
    spec = find_spec("pyspark")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def find_jars(settings: Spark, *, s3: bool = False) -> list[Path]:
    """The JARs in `spark.jars`, or in our cache, into which they are fetched once."""
    coordinates = [*DELTA, *(S3 if s3 else ())]
    names = {one: "{1}-{2}.jar".format(*one.split(":")) for one in coordinates}
    folder = Path(settings.jars) if settings.jars else _cache(names.values())
    jars = {coordinate: folder / name for coordinate, name in names.items()}
    for coordinate, jar in jars.items():
        if not jar.exists() and not settings.jars:
            _fetch(coordinate, jar)
        if not jar.exists():
            raise InputError(
                f"{jar} is missing{'' if settings.jars else ', and it could not be downloaded'}. Put the JARs of "
                f"{', '.join(coordinates)} in a folder, and name that folder in the setting spark.jars."
            )
    return list(jars.values())


def _cache(names: Iterable[str]) -> Path:
    """One that holds them all may be read-only, as in an image."""
    ensure_home()
    usual = user_cache_path("fairrec") / "jars"
    is_complete = all(os.access(usual / name, os.R_OK) for name in names)
    return usual if is_complete else writable_folder(user_cache_path) / "jars"


def _fetch(coordinate: str, jar: Path) -> None:
    ivy = jar.parent / "ivy"
    ivy.mkdir(parents=True, exist_ok=True)
    with FileLock(ivy / "lock"):
        (ivy / "settings.xml").write_text(IVY_SETTINGS)
        command = [find_java(), "-Dsun.net.client.defaultConnectTimeout=10000", f"-Divy.home={ivy}"]
        command += ["-jar", str(next((spark_home() / "jars").glob("ivy-*.jar"))), "-settings", "settings.xml"]
        command += ["-cache", "cache", "-notransitive", "-dependency", *coordinate.split(":"), "-confs", "master"]
        command += ["-retrieve", "[artifact]-[revision].[ext]"]
        with (ivy / "fetch.log").open("w") as log:
            fetched = subprocess.run(command, cwd=ivy, stdout=log, stderr=log, check=False)
        if fetched.returncode == 0:
            (ivy / jar.name).replace(jar)
