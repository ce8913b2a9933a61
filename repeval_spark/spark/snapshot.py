"""Opening a source so that every pass sees the same rows."""

from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from repeval_spark.errors import InputError, first_line
from repeval_spark.options.dataset import Dataset, is_spark_frame
from repeval_spark.spark.arrow_tables import Wanted, from_memory
from repeval_spark.spark.file_stamps import FileStamps
from repeval_spark.spark.locations import Location, default_file_system
from repeval_spark.spark.parquet import read_parquet
from repeval_spark.spark.session import as_view, current_session, is_connect


@dataclass(frozen=True, eq=False)
class Snapshot:
    frame: DataFrame
    pinned: bool  # reading it again gives the same rows
    version: int | None = None
    location: Location | None = None
    committed: float | None = None  # when, if the version is the latest: a table made anew repeats version numbers
    costly: bool = False  # every read passes through Python
    stamps: FileStamps | None = None  # of Parquet files


def session_for(*datasets: Dataset) -> SparkSession:
    """The session of the first Spark DataFrame among the sources, else the current one."""
    frames = [source for data in datasets for source in (data.source, data.join) if is_spark_frame(source)]
    return frames[0].sparkSession if frames else current_session()


def open_snapshot(spark: SparkSession, source: Any, version: int | None, wanted: Wanted) -> Snapshot:
    """Columns that are not `wanted` may come back empty."""
    if isinstance(source, str):
        snapshot = _open_location(spark, source, version, wanted)
    elif not is_spark_frame(source):
        snapshot = Snapshot(from_memory(spark, source, wanted), True)
    elif source.isStreaming:
        raise InputError("The source is a streaming DataFrame. Audit the table that the stream writes to.")
    else:
        snapshot = Snapshot(source, False)
    if version is not None and snapshot.version is None:
        raise InputError(
            "version needs a Delta table that allows time travel, by name or path, and this source is not one. "
            "Leave it out."
        )
    return snapshot


def resolved(frame: DataFrame, *identity: object) -> DataFrame:
    """Spark Connect would ask Delta for the version in every query, and Delta refuses an old one as soon as it is no
    longer the latest. A view keeps the plan that was resolved now."""
    return as_view(frame, identity) if is_connect(frame) else frame


def _open_location(spark: SparkSession, source: str, version: int | None, wanted: Wanted) -> Snapshot:
    location = Location.of(spark, source)
    if pinned := _pinned_delta(spark, location, version):
        return pinned
    if location.is_path:
        files = location.files(spark) or location.files(spark, pattern=True)
        if not files:
            raise InputError(f"There is no table at {location}. Check the path.")
        frame, costly, stamps = read_parquet(spark, location, files, wanted)
        return Snapshot(frame, True, None, location, costly=costly, stamps=stamps)
    if location.exists(spark):
        return Snapshot(spark.table(location.text), False, None, location)
    if default_file_system(spark) == "file:" and Location.at(spark, source).exists(spark):
        return _open_location(spark, f"./{source}", version, wanted)
    metastore = (
        " This session's catalog is in memory: for a Hive metastore, set spark.sql.catalogImplementation=hive."
        if location.is_forgotten(spark)
        else ""
    )
    raise InputError(f"There is no table or view named {source}. Check the name, or give the table's path.{metastore}")


def _pinned_delta(spark: SparkSession, location: Location, version: int | None) -> Snapshot | None:
    """None if this is no Delta table, or a named one that refuses history or time travel."""
    commits = location.commits(spark, 1)
    if not commits:
        return None
    latest, committed = commits[0]["version"], commits[0]["timestamp"].timestamp()
    if version is not None and version > latest:
        raise InputError(f"{location} has no version {version}; its latest is {latest}.")
    pin = latest if version is None else version
    try:
        frame = resolved(location.read_delta(spark, pin), location.text, pin, committed)
    except Exception as error:
        if version is None and not location.is_path:
            return None
        raise InputError(
            f"Cannot read version {pin} of {location}: {first_line(error)} Choose a later version, or leave it out."
        ) from None
    return Snapshot(frame, True, pin, location, committed if version is None else None)
