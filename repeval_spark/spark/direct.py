"""Choosing the direct read, in which Spark says which rows exist and where, and the tasks read their vectors.

Whatever is not known to give the same rows as Spark's reader is left to Spark's reader.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.engine import files
from repeval_spark.errors import InputError, first_line
from repeval_spark.options.settings import Settings
from repeval_spark.spark import wire
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.locations import Location, literally
from repeval_spark.spark.session import is_connect
from repeval_spark.spark.snapshot import Snapshot, resolved
from repeval_spark.spark.wire import Batches

# Delta's features under which a file's rows and columns are the table's, deleted rows aside.
_HARMLESS = {
    *("appendOnly", "changeDataFeed", "checkConstraints", "clustering", "columnMapping", "deletionVectors"),
    *("domainMetadata", "generatedColumns", "identityColumns", "inCommitTimestamp", "invariants", "rowTracking"),
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
}
_FILES_A_TASK = 250
_DETAILS: WeakKeyDictionary[Snapshot, Any] = WeakKeyDictionary()


class _Indirect(Exception):
    """Says why not."""


@dataclass(frozen=True, eq=False)
class Reader:
    reason: str | None = None  # for Spark's
    frame: DataFrame | None = None  # the rows, with their places in place of their vectors
    stored: files.Stored | None = None

    def __str__(self) -> str:
        return f"by Spark's reader, since {self.reason}" if self.reason else "directly from the table's files"


def reader_for(rows: SourceFrame, count: int | None, settings: Settings) -> Reader:
    """`count` is the number of rows, if it is known."""
    if settings.reader == "spark":
        return Reader("reader is spark")
    if settings.reader == "auto" and count is not None and count <= limits.DIRECT_ROWS:
        return Reader("the rows are few")
    try:
        return _direct(rows, anywhere=settings.reader == "direct")
    except Exception as error:  # each platform refuses in its own way, and Spark's reader is always right
        reason = str(error) if isinstance(error, _Indirect) else f"Spark said: {first_line(error).rstrip('.')}"
    if settings.reader == "direct":
        raise InputError(f"reader is direct, but {reason}. Leave reader out, to use Spark's reader here.")
    return Reader(reason)


def _direct(rows: SourceFrame, anywhere: bool) -> Reader:
    snapshot, recipe = rows.snapshots[0], rows.recipe
    if not rows.pinned or snapshot.location is None:
        raise _Indirect("the source is not a fixed set of Delta or Parquet files")
    if isinstance(recipe, str):
        raise _Indirect(recipe)
    detail = _detail(snapshot)
    listed = rows.origin.inputFiles()
    paths = [each if detail else Location.listed(each).text for each in listed]  # Delta's come decoded
    # Elsewhere PyArrow has credentials and endpoints of its own, which may not be Spark's.
    if not paths or not (anywhere or all(each.startswith("file:") for each in paths)):
        raise _Indirect("the files are not on a mounted disk" if paths else "no file holds these rows")
    numbers = {T.FloatType(): pa.float32(), T.DoubleType(): pa.float64()}
    stored = {role: (found.name, numbers[found.type.elementType]) for role, found in recipe.vectors.items()}  # type: ignore[attr-defined]
    places = {files.FILE: F.col("_metadata.file_path"), files.ROW: F.col("_metadata.row_index")}
    frame = recipe.select(_placed(snapshot, detail, paths), places)
    frame = reduce(lambda frame, step: step(frame), recipe.steps, frame).drop(*stored)
    _ = frame.schema  # Spark Connect resolves lazily
    hands = [paths[start : start + _FILES_A_TASK] for start in range(0, len(paths), _FILES_A_TASK)]
    for (reason,) in wire.spread(rows.spark, hands, partial(_tried, stored), "reason string").collect():
        raise _Indirect(reason)
    return Reader(None, frame, stored)


def _detail(snapshot: Snapshot) -> Any:
    """What Delta says of a table whose files hold just what it shows. None for Parquet files."""
    if snapshot in _DETAILS:
        return _DETAILS[snapshot]
    # A row filter or a column mask, whoever enforces it, is more than the one line of a bare relation.
    if not re.fullmatch(r"Relation [^\n]* parquet(, Statistics[^\n]*)?", _plan(snapshot.frame)):
        raise _Indirect("Spark does more than read the files, as under a row filter or a column mask")
    if snapshot.version is None or snapshot.location is None:
        return None
    detail = snapshot.frame.sparkSession.sql(f"DESCRIBE DETAIL {snapshot.location.sql}").collect()[0]
    if detail["lastModified"].timestamp() != snapshot.committed:
        raise _Indirect("Delta lists its features only for the latest version")
    if unknown := sorted(set(detail["tableFeatures"]) - _HARMLESS):
        raise _Indirect(f"the table has the feature {unknown[0]}")
    if detail["properties"].get("delta.columnMapping.mode", "none").lower() != "none":
        raise _Indirect("the table has column mapping")
    _DETAILS[snapshot] = detail
    return detail


def _plan(frame: Any) -> str:
    """The optimised one. `explain` only prints it, and standard output belongs to every thread."""
    if is_connect(frame):
        return frame._explain_string(mode="cost").partition("==\n")[2].partition("\n\n")[0]
    return frame._jdf.queryExecution().optimizedPlan().toString().strip()


def _placed(snapshot: Snapshot, detail: Any, paths: Sequence[str]) -> DataFrame:
    """The source's rows in `paths`, and perhaps others, with a `_metadata` that has each row's index in its file."""
    spark, location = snapshot.frame.sparkSession, snapshot.location
    if detail is None or location is None:
        return snapshot.frame
    if "deletionVectors" in detail["tableFeatures"]:
        frame = location.read_delta(spark, snapshot.version).select("*", "_metadata")
        return resolved(frame, location.text, snapshot.version, snapshot.committed, "placed")
    # Delta gives no index otherwise, so its files are read as Parquet. Only its log has the partitions' values for
    # certain, and a folder's name is trusted only where it is plain.
    schema, options = snapshot.frame.schema, dict[str, Any](recursiveFileLookup=True)
    if keys := detail["partitionColumns"]:
        base = re.sub(r"(/[^/]*){" + str(len(keys) + 1) + "}$", "", paths[0])
        shape = re.compile(re.escape(base) + "".join(rf"/{re.escape(key)}=[\w.-]+" for key in keys) + "/[^/]+")
        plain = T.StringType | T.IntegralType | T.DateType
        if not all(isinstance(schema[key].dataType, plain) for key in keys) or not all(map(shape.fullmatch, paths)):
            raise _Indirect("the folders' names do not give the partitions' values plainly")
        options = {"basePath": base}
    frame = spark.read.schema(schema).options(**options).parquet(*map(literally, paths))
    if len(frame.inputFiles()) != len(paths):
        raise _Indirect("Spark's Parquet reader passes over some of the files")
    return frame


def _tried(stored: files.Stored, paths: Sequence[str], _: int) -> Batches:
    if reason := files.obstacle(stored, paths):
        yield pa.RecordBatch.from_pydict({"reason": [reason]})
