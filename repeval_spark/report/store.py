"""The results table in Delta: its columns, the atomic and idempotent append, and reading it back."""

import fcntl
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from json import dumps
from os import PathLike
from typing import Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa
import tenacity
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from repeval_spark import progress
from repeval_spark.errors import InputError
from repeval_spark.options.settings import digest
from repeval_spark.report.checks import PRECEDING_RUNS, Earlier
from repeval_spark.report.record import Run, Source
from repeval_spark.results import Result
from repeval_spark.spark import wire
from repeval_spark.spark.columns import with_plain_text
from repeval_spark.spark.failures import explained
from repeval_spark.spark.locations import Location, enclosing_delta, quoted
from repeval_spark.spark.session import current_session
from repeval_spark.version import VERSION

FORMAT_VERSION = 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIME = pa.timestamp("us", "UTC")
SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "run_id": pa.string(),
        "run_at": _TIME,
        "as_of": _TIME,
        "series": pa.string(),
        "source": pa.string(),
        "source_version": pa.int64(),
        "embedding": pa.string(),
        "metric": pa.string(),
        "params": pa.string(),
        "variant": pa.string(),
        "scope": pa.string(),
        "key": pa.string(),
        "window_start": _TIME,
        "value": pa.float64(),
        "std_error": pa.float64(),
        "better": pa.string(),
        "exact_count": pa.decimal128(38, 0),
        "kind": pa.string(),
        "text": pa.string(),
        "n_rows": pa.int64(),
        "settings": pa.string(),
        "library_version": pa.string(),
        "format_version": pa.int32(),
    }
)
ASSIGNMENT_COLUMNS = ("name", "run_id", "run_at", "id", "cluster", "silhouette_squared")

Target = str | PathLike[str]

# What a writer gets for losing a race to create the table, or to save the same run. Classic Spark and Spark Connect
# raise different classes, but both messages hold the name.
_RACES = (
    "DELTA_PROTOCOL_CHANGED",
    "DELTA_CONCURRENT",
    "DELTA_METADATA_CHANGED",
    "ALREADY_EXISTS",
    "TABLE_OR_VIEW_NOT_FOUND",  # the winner has written the log, and not yet told the catalog
    "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION",
)
# Any Delta reader should open the table, whatever features the platform turns on by default.
_PLAIN_TABLE = {
    "delta.ignoreProtocolDefaults": "true",
    "delta.columnMapping.mode": "none",
    "delta.checkpointPolicy": "classic",
    **{
        f"delta.enable{each}": "false"
        for each in ("DeletionVectors", "TypeWidening", "RowTracking", "InCommitTimestamps")
    },
}
_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_K_ROWS = ("default_k", "clusters")  # release 0.1 saved only the second


def records(run: Run, results: Sequence[Result]) -> list[dict[str, Any]]:
    """The rows of the results table."""
    shared = {
        "name": run.name,
        "run_id": run.run_id,
        "run_at": run.run_at,
        "as_of": run.as_of,
        "series": run.series,
        "settings": dumps(run.record, sort_keys=True),
        "library_version": VERSION,
        "format_version": FORMAT_VERSION,
    }
    rows = []
    for result in results:
        source = run.source_of(result)
        read = {
            "source": source.dataset.source_name,
            "source_version": source.version,
            "embedding": source.dataset.embedding_name or None,
        }
        row = shared | read | vars(result)
        rows.append({name: row[name] for name in SCHEMA.names})
    return rows


def as_arrow(run: Run, results: Sequence[Result]) -> pa.Table:
    rows = records(run, results)
    for row in rows:
        row["exact_count"] = None if row["exact_count"] is None else Decimal(row["exact_count"])
    return pa.Table.from_pylist(rows, SCHEMA)


def check_target(
    spark: SparkSession, target: Target, sources: Sequence[Source], columns: Sequence[str] = SCHEMA.names
) -> tuple[Location, bool]:
    """Refuse anything but a table with these columns, or a free place for one. Also says whether it exists."""
    location = Location.of(spark, target)
    fix = "Nothing was written. Give a new table or an empty folder."
    exists = bool(location.commits(spark, 1, needed=True))
    if exists:
        if missing := [name for name in columns if name not in location.read_delta(spark).columns]:
            raise InputError(f"{location} is another table: it lacks the column {missing[0]!r}. {fix}")
    elif not location.is_path:
        if location.parent.text and not spark.catalog.databaseExists(location.parent.text):
            raise InputError(f"There is no schema {location.parent} for {location}. Create it, or give a path.")
        if location.exists(spark) and location.version(spark) is None:
            raise InputError(f"{location} is a view, or a table that is not Delta. {fix}")
    elif folder := enclosing_delta(spark, [location]):
        raise InputError(f"{location} lies inside the Delta table {folder}, whose VACUUM would delete it. {fix}")
    # A log with no commit marks a first save that is under way or was killed. Its files are no one else's.
    elif location.exists(spark) and not location.has_log(spark):
        raise InputError(f"{location} already holds files, and is not a results table. {fix}")
    for folder in (each for source in sources for each in source.locations if each.is_path and each.holds(location)):
        raise InputError(f"{location} lies inside the source {folder}, and would be read as part of it. {fix}")
    return location, exists


def in_types_of(frame: DataFrame, location: Location) -> DataFrame:
    """`frame` with each of the table's columns, in its type, and then its own further ones. No value may be lost."""
    own = {each.name: each.dataType.simpleString() for each in frame.schema}
    columns = []
    for field in location.read_delta(frame.sparkSession).schema:
        held = field.dataType.simpleString()
        given = own.pop(field.name, None)
        widens = given in _INTEGERS and held in _INTEGERS[_INTEGERS.index(given) :]
        if given not in (None, held) and not widens and (field.name, held) != ("suggested_label", "string"):
            raise InputError(
                f"{location} holds {field.name} as {held}, and this run has {given}. Nothing was written. "
                "Give this audit a table of its own."
            )
        column = F.col(quoted(field.name)) if given else F.lit(None)
        columns.append((column if given == held else column.cast(field.dataType)).alias(field.name))
    return frame.select(*columns, *own)


def save(run: Run, results: Sequence[Result], location: Location) -> datetime | None:
    """Append the results in one commit. See `append`."""
    table = as_arrow(run, results)
    settings = F.lit(table["settings"][0].as_py())  # the same long text on every row
    table = table.drop(["settings"])
    frame = as_frame(run.spark, table)
    return append(frame.withColumn("settings", settings).select(*SCHEMA.names), location, run, identity(run, results))


def as_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    return with_plain_text(wire.spread(spark, [table], _batches, from_arrow_schema(table.schema)))


def identity(run: Run, results: Sequence[Result]) -> str:
    """Equal for a scheduler's retry. Where no version says what was read, the figures tell repaired data apart."""
    versioned = all(source.pinned for source in run.sources) and run.settings.twin is run.settings.relevance is None
    figures = (
        []
        if versioned
        else [row for row in results if row.scope == "overall" and row.metric not in ("data_age_days", "started_from")]
    )
    rounded = [
        (row.metric, row.variant, row.n_rows, row.exact_count, f"{round(row.value or 0, 9) + 0.0:.5g}")
        for row in figures
    ]
    read = [source.commit_times for source in run.sources]
    return f"repeval-{digest([run.name, run.run_id, run.record, read, rounded])}"


def append(frame: DataFrame, location: Location, run: Run, app_id: str) -> datetime | None:
    """Returns None if it wrote the rows. If the table already holds this run, returns the `run_at` that it has there.

    Delta remembers a transaction even after its rows are deleted. Each save that follows a deletion therefore takes
    the next transaction number, which racing writers arrive at alike.
    """
    spark, signature, number = frame.sparkSession, f"repeval {app_id} ", 0
    while not _commit(frame, location, app_id, number, f"{signature}{micros(run.run_at)} {uuid4().hex}"):
        marks = location.history(spark).where(F.col("userMetadata").startswith(signature)).select("userMetadata")
        rows = location.read_delta(spark).where((F.col("name") == run.name) & (F.col("run_id") == run.run_id))
        if times := [int(mark.split()[2]) for (mark,) in marks.collect()]:  # the log forgets old commits
            rows = rows.where(F.unix_micros("run_at").isin(times))
        if (saved_at := rows.agg(F.max(F.unix_micros("run_at"))).collect()[0][0]) is not None:
            return _EPOCH + saved_at * datetime.resolution
        if frame.isEmpty():
            return run.run_at
        number += 1
    return None


_retried_after_a_race = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: any(name in str(error) for name in _RACES)),
    wait=tenacity.wait_random_exponential(0.2, 10),
    stop=tenacity.stop_after_attempt(12),
    reraise=True,
)


@_retried_after_a_race
def update(spark: SparkSession, location: Location, change: str) -> None:
    """Run an UPDATE, whose text from SET on is `change`."""
    with _one_local_writer(location.folder(spark)):
        spark.sql(f"UPDATE {location.sql} {change}").collect()


@_retried_after_a_race
def _commit(frame: DataFrame, location: Location, app_id: str, number: int, mark: str) -> bool:
    """Delta skips a repeated transaction in silence, so look for this attempt's own mark in the log."""
    spark, once = frame.sparkSession, {"txnAppId": app_id, "txnVersion": str(number), "userMetadata": mark}
    once["mergeSchema"] = "true"  # a table takes the optional columns that its earlier runs lacked
    with _one_local_writer(location.folder(spark)):
        plain = _PLAIN_TABLE if location.version(spark) is None else {}
        if location.is_path:
            frame.write.format("delta").mode("append").options(**once, **plain).save(location.text)
        else:
            if plain:  # created empty: a creation that dies after writing rows would leave files that block the name
                frame.limit(0).write.format("delta").mode("ignore").options(**plain).saveAsTable(location.text)
            frame.writeTo(location.text).options(**once).append()
    return any(commit["userMetadata"] == mark for commit in location.commits(spark, 50))


@contextmanager
def _one_local_writer(folder: Location | None) -> Iterator[None]:
    """On a local disk Delta commits by a check and then a rename, so two processes could overwrite each other."""
    with ExitStack() as held:
        if folder and folder.local is not None:
            with suppress(OSError):  # the disk of a Spark Connect server, or one that the write will fail on too
                os.makedirs(folder.local or "/", exist_ok=True)
                held.callback(os.close, handle := os.open(folder.local or "/", os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


@explained()
def history(table: Target, name: str | None = None) -> DataFrame:
    """The saved runs in `table`, or those of the audit called `name`. Of a run that was saved again, the latest."""
    spark = current_session()
    return saved_rows(spark, Location.of(spark, table), name=name)


def saved_rows(spark: SparkSession, location: Location, **equal: str | None) -> DataFrame:
    if location.version(spark) is None:
        raise InputError(f"There is no results table at {location}. Check the name or path, or save a run first.")
    frame = location.read_delta(spark)
    if missing := [name for name in SCHEMA.names if name not in frame.columns]:
        raise InputError(f"{location} is not a results table: it lacks the column {missing[0]!r}.")
    for column, value in equal.items():
        frame = frame if value is None else frame.where(F.col(column) == value)
    # By metric too, so that a run id saved again with fewer metrics hides none of the others.
    latest = F.max("run_at").over(Window.partitionBy("series", "run_id", "metric", _selection()))
    return frame.withColumn("latest", latest).where(F.col("run_at") == F.col("latest")).drop("latest")


def _selection() -> Column:
    """Which rows a run was asked to read. One run id may cover several selections, as in a loop over countries."""
    side = "source string, join string, where string"
    return F.to_json(F.from_json("settings", f"{side}, until string, as_of string, new struct<{side}>"))


def earlier_runs(run: Run, location: Location, metrics: Sequence[str]) -> Earlier:
    """For each row of these metrics, its values in the series' preceding runs by `as_of`, latest first."""
    frame = saved_rows(run.spark, location, series=run.series)
    frame = frame.where((F.unix_micros("as_of") < micros(run.as_of)) & (F.col("run_id") != run.run_id))
    if not run.settings.name:  # release 0.1 saved every filter into the series of the unfiltered audit
        frame = frame.where(F.get_json_object("settings", "$.where").eqNullSafe(run.sources[0].dataset.where))
    own = Window.partitionBy("run_id", "run_at", "variant")
    k = [F.max(F.when((F.col("metric") == name) & (F.col("scope") == "overall"), F.col("value"))) for name in _K_ROWS]
    frame = frame.withColumn("k", F.coalesce(*(each.over(own) for each in k)))
    frame = frame.where(F.col("metric").isin(*metrics) & (F.col("scope") != "check") & F.col("value").isNotNull())
    place = ["variant", "metric", "params", "scope", "key"]
    order = F.desc("as_of"), F.desc("run_at")
    frame = frame.withColumn("age", F.row_number().over(Window.partitionBy(*place, "k").orderBy(*order)))
    values = defaultdict(list)
    for row in frame.where(F.col("age") <= PRECEDING_RUNS).orderBy(*order).select("value", "k", *place).collect():
        values[row[2], tuple(row[3:])].append((row[0], row[1]))
    return values


def trends(frame: DataFrame, runs: int) -> pd.DataFrame:
    """The overall results and the checks of each series' latest runs, oldest first, with times in UTC."""
    order = Window.partitionBy("series").orderBy(F.desc("as_of"), F.desc("run_id"))
    shown = frame.where(
        F.col("scope").isin("overall", "check") & F.col("variant").isin("observed", "new", "difference")
    )
    shown = shown.withColumn("age", F.dense_rank().over(order)).where(F.col("age") <= runs)
    shown = shown.withColumn("where", F.get_json_object("settings", "$.where"))
    names = [
        "name",
        "series",
        "run_id",
        "where",
        "metric",
        "params",
        "variant",
        "scope",
        "key",
        "value",
        "std_error",
        "kind",
        "better",
    ]
    rows = shown.select(*names, "text", F.unix_micros("as_of"), F.unix_micros("run_at")).collect()
    table = pd.DataFrame(rows, columns=[*names, "text", "as_of", "run_at"])
    table = table.sort_values(["as_of", "run_at"], kind="stable")
    times = {name: pd.to_datetime(table[name], unit="us", utc=True) for name in ("as_of", "run_at")}
    return table.assign(**times, value=table["value"].astype(float))


def labelled_assignments(run: Run, frame: DataFrame) -> DataFrame:
    for field in (each for each in frame.schema if isinstance(each.dataType, T.StructType)):  # compound ids
        names = {name: re.sub(r"[ ,;{}()\n\t=]", "_", name) for name in field.dataType.names}  # type: ignore[attr-defined]
        parts = [F.col(field.name)[name].alias(safe) for name, safe in names.items()]  # Delta refuses those signs
        frame = frame.withColumn(field.name, F.when(F.col(field.name).isNotNull(), F.struct(*parts)))
    identity_columns = [F.lit(run.name).alias("name"), F.lit(run.run_id).alias("run_id")]
    return frame.select(*identity_columns, F.timestamp_micros(F.lit(micros(run.run_at))).alias("run_at"), "*")


def told(wrote: bool, what: str, table: Location) -> bool:
    if wrote:
        progress.log.info("Saved %s to %s", what, table)
    else:
        progress.log.warning("Wrote nothing to %s: this run is already saved there", table)
    return wrote


def micros(moment: datetime) -> int:
    return (moment - _EPOCH) // datetime.resolution


def _batches(table: pa.Table, _: int) -> Iterator[pa.RecordBatch]:
    yield from table.to_batches(10_000)
