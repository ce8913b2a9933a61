"""Finding the caller's Spark session, or starting a local one with Delta on loopback."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import accumulate, chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar, cast

from repeval_spark.errors import InputError, first_line
from repeval_spark.options.settings import digest

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

F = TypeVar("F", bound=Callable[..., Any])
LOOPBACK = "127.0.0.1"
_SMALL_BYTES = 100 * 2**20
# Set by spark-submit, by Spark Connect clients and by Databricks: there the platform makes the session.
_PLATFORM_VARIABLES = ("PYSPARK_GATEWAY_PORT", "SPARK_REMOTE", "DATABRICKS_RUNTIME_VERSION")


def running_session() -> SparkSession | None:
    """The session that this process already has, if any."""
    _require("pyspark")
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def is_connect(value: object) -> bool:
    """Whether this session or DataFrame is Spark Connect's."""
    return "connect" in type(value).__module__


def as_view(frame: DataFrame, identity: object) -> DataFrame:
    """The same rows through a temporary view, which lasts as long as the session. Equal identities share one."""
    frame.createOrReplaceTempView(view := f"repeval_{digest(identity)[:32]}")
    return frame.sparkSession.table(view)


def in_callers_job_group(spark: SparkSession | None, work: F) -> F:
    """`work` for another thread, where Spark's jobs would otherwise lack this thread's job group and tags."""
    if spark is None:
        return work
    import pyspark

    if pyspark.__version__.startswith("3.") and not is_connect(spark):  # it takes no session there
        return cast(F, pyspark.inheritable_thread_target(work))
    return cast(F, pyspark.inheritable_thread_target(spark)(work))


def current_session(local_config: Mapping[str, str] | None = None) -> SparkSession:
    """The running session, else the platform's, else a new local one."""
    running = running_session()
    if running is not None:
        return running
    if any(name in os.environ for name in _PLATFORM_VARIABLES):
        from pyspark.sql import SparkSession

        return SparkSession.builder.getOrCreate()
    return local_session(local_config)


def local_session(config: Mapping[str, str] | None = None) -> SparkSession:
    """Spark with Delta on this machine, bound to loopback. `config` overrides any Spark setting.

    If a session is already running, it is returned unchanged.
    """
    running = running_session()
    if running is not None:
        return running
    _require("delta")
    _require_java()
    from delta import configure_spark_with_delta_pip
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = LOOPBACK
    os.environ["PYSPARK_PYTHON"] = sys.executable  # workers do not inherit the driver's interpreter
    os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)  # Spark's launcher asks it for SPARK_HOME
    chosen = {**_local_settings(), **(config or {})}
    if "spark.remote" in chosen:
        del chosen["spark.master"]
    builder = configure_spark_with_delta_pip(SparkSession.builder)
    for key, value in chosen.items():
        builder = builder.config(key, value)
    with tempfile.TemporaryFile() as log:
        try:
            with _output_to(log):
                return builder.getOrCreate()
        except Exception as error:
            log.seek(0)
            raise _start_error(error, log.read().decode(errors="replace")) from None


def suited_to(paths: Sequence[str]) -> dict[str, str]:
    """For a session that reads only these. On small tables, the optimising compiler costs more time than it saves."""
    places = [Path(each) for each in paths]
    sizes = (os.path.getsize(file) for place in places for file in chain([place], place.rglob("*.parquet")))
    with suppress(OSError):  # not on this machine's disks
        if all(total < _SMALL_BYTES for total in accumulate(sizes)):
            return {"spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"}
    return {}


def _local_settings() -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**30
    return {
        "spark.master": f"local[{cores}]",
        "spark.app.name": "repeval",
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.driver.memory": f"{max(2, min(gigabytes // 3, 2 * cores))}g",
        "spark.sql.codegen.cache.maxEntries": "1000",
        "spark.sql.legacy.parquet.nanosAsLong": "true",  # or Spark refuses a file for a column of pandas' times
        "spark.submit.pyFiles": "",  # or workers index Delta's jars as Python archives; on Spark 3.5, in every task
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(2 * cores),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
    }


@contextmanager
def _output_to(log: IO[bytes]) -> Iterator[None]:
    """Point both output descriptors at `log`. A JVM started meanwhile keeps them, and so stays off the terminal."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
        yield
    finally:
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


def _require(module: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"The Python package {module!r} is not installed. To run Spark on this machine, install repeval-spark "
            'with its "local" extra: pip install ".[local]" in a checkout.'
        )


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(str(Path(home, "bin", "java")) if home else "java"):
        where = f"under JAVA_HOME ({home})" if home else "on PATH"
        raise InputError(f"Spark needs Java, and there is none {where}. Install Java 17 or 21 and set JAVA_HOME to it.")


def _start_error(error: Exception, log: str) -> InputError:
    if "unresolved dependency" in log or "download failed" in log:
        return InputError(
            "Spark could not fetch Delta's jars, which it needs once, on its first start. Check the network, or name "
            "a Maven mirror as spark.jars.repositories in $SPARK_CONF_DIR/spark-defaults.conf."
        )
    if "UnsupportedClassVersionError" in log:
        return InputError("This Java is too old for Spark. Install Java 17 or 21 and set JAVA_HOME to it.")
    said = [line for line in log.splitlines() if line.strip() and not line.startswith("\t")]
    cause = " ".join(said[-4:]) or first_line(error)
    return InputError(f"Spark did not start. It needs Java 17 or 21, and valid settings. It said: {cause}")
