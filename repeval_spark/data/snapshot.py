"""Opening a source so that every pass sees the same rows."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from repeval_spark import limits
from repeval_spark.data import wire
from repeval_spark.data.locations import Location, enclosing_delta, expecting_errors, quoted
from repeval_spark.dataset import Dataset, is_spark_frame
from repeval_spark.errors import InputError, first_line
from repeval_spark.session import current_session

_FOLDERS_CHECKED = 20


@dataclass(frozen=True, eq=False)
class Snapshot:
    frame: DataFrame
    pinned: bool  # reading it again gives the same rows
    version: int | None = None
    location: Location | None = None
    committed: float | None = None  # when, if the version is the latest: a table made anew repeats version numbers


def session_for(*datasets: Dataset) -> SparkSession:
    """The session of the first Spark DataFrame among the sources, else the current one."""
    frames = [source for data in datasets for source in (data.source, data.join) if is_spark_frame(source)]
    return frames[0].sparkSession if frames else current_session()


def open_snapshot(spark: SparkSession, source: Any, version: int | None = None) -> Snapshot:
    if isinstance(source, str):
        snapshot = _open_location(spark, source, version)
    elif not is_spark_frame(source):
        snapshot = Snapshot(_from_pandas(spark, source), True)
    elif source.isStreaming:
        raise InputError("The source is a streaming DataFrame. Audit the table that the stream writes to.")
    else:
        snapshot = Snapshot(source, False)
    if version is not None and snapshot.version is None:
        raise InputError("version needs a Delta table, by name or path, and this source is not one. Leave it out.")
    return snapshot


def _open_location(spark: SparkSession, source: str, version: int | None) -> Snapshot:
    location = Location.of(source)
    if commits := location.commits(spark, 1):
        latest, committed = commits[0]["version"], commits[0]["timestamp"].timestamp()
        if version is not None and version > latest:
            raise InputError(f"{source} has no version {version}; its latest is {latest}.")
        pin = latest if version is None else version
        try:
            frame = location.read_delta(spark, pin)
            _ = frame.schema  # Spark Connect resolves lazily
        except AnalysisException as error:
            raise InputError(f"Cannot read version {pin} of {source}: {first_line(error)}") from None
        return Snapshot(frame, True, pin, location, committed if version is None else None)
    if location.exists(spark):
        frame = _read_parquet(spark, location.text) if location.is_path else spark.table(location.text)
        return Snapshot(frame, location.is_path, None, location)
    if not location.is_path and Location.at(source).exists(spark):
        return _open_location(spark, f"./{source}", version)
    if location.is_path:
        raise InputError(f"There is no table at {location.text}. Check the path.")
    raise InputError(f"There is no table or view named {source}. Check the name, or give the table's path.")


def _read_parquet(spark: SparkSession, path: str) -> DataFrame:
    """Pinned to the files that are there now."""
    _refuse_inside_delta(spark, [path])
    try:
        with expecting_errors():
            found = spark.read.parquet(path)
            schema, files = found.schema, sorted(map(unquote, found.inputFiles()))
    except Exception as error:
        if "TIMESTAMP(NANOS" in str(error):
            raise InputError(
                f"{path} holds times in nanoseconds, which this Spark session cannot read. Write it with "
                "to_parquet(coerce_timestamps='us'), or set spark.sql.legacy.parquet.nanosAsLong to true."
            ) from None
        raise InputError(f"{path} is neither a Delta table nor Parquet: {first_line(error)}") from None
    _refuse_inside_delta(spark, files[:: max(1, len(files) // _FOLDERS_CHECKED)], depth=len(path.split("/")))
    if len(files) != 1 or not files[0].endswith(f"/{path.rpartition('/')[2]}"):
        reader = spark.read.schema(schema)
        found = (reader if any(sign in path for sign in "*?[{") else reader.option("basePath", path)).parquet(*files)
    return _with_nanosecond_times(found, files[0].removeprefix("file:"))


def _with_nanosecond_times(frame: DataFrame, file: str) -> DataFrame:
    """Spark reads pandas' times as plain numbers. Only a file's own footer says which columns those are."""
    for each in pq.read_schema(file) if os.path.isfile(file) else ():
        if pa.types.is_timestamp(each.type) and dict(frame.dtypes).get(each.name) == "bigint":
            frame = frame.withColumn(each.name, F.expr(f"timestamp_micros({quoted(each.name)} div 1000)"))
    return frame


def _refuse_inside_delta(spark: SparkSession, paths: list[str], depth: int = 0) -> None:
    """A Delta folder's Parquet files include rows that were deleted or never committed."""
    if folder := enclosing_delta(spark, paths, depth):
        raise InputError(
            f"These Parquet files belong to the Delta table {folder}, and may hold deleted rows. "
            "Give that table as the source, and choose rows with where."
        )


def _from_pandas(spark: SparkSession, frame: Any) -> DataFrame:
    """Through Arrow, whatever the session's settings: Spark's row-wise conversion refuses NumPy vectors."""
    try:
        table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=any(frame.index.names))
        fields = [pa.field(each.name, _spark_friendly(each.type)) for each in table.schema]
        schema = from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)
        table = table.cast(to_arrow_schema(schema), safe=False)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the pandas DataFrame: {first_line(error)}. Give each column one type.") from None
    rows = max(1, table.num_rows * limits.CLOSURE_BYTES // 2 // max(table.nbytes, 1))
    parts = [
        table.take(pa.array(range(at, min(at + rows, len(table))), pa.int64())) for at in range(0, len(table), rows)
    ]

    def batches(part: pa.Table, _: int) -> Iterator[pa.RecordBatch]:
        yield from part.to_batches(2_000)

    return wire.spread(spark, parts or [table], batches, schema)


def _spark_friendly(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _spark_friendly(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_spark_friendly(kind.value_type))
    if pa.types.is_unsigned_integer(kind):
        return pa.int64()
    return {pa.float16(): pa.float32(), pa.null(): pa.string(), pa.large_string(): pa.string()}.get(kind, kind)
