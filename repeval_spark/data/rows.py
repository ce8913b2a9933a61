"""A dataset as a DataFrame with fixed column names, whatever the user called them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.data import columns
from repeval_spark.data.keeper import Keeper
from repeval_spark.data.locations import expecting_errors
from repeval_spark.data.snapshot import Snapshot, open_snapshot
from repeval_spark.dataset import DEFAULT_EMBEDDING, Dataset
from repeval_spark.errors import InputError, first_line


@dataclass(frozen=True, eq=False)
class Rows:
    """Columns, where the dataset has them: vector, id, time, label, cluster, slice_0, slice_1, ..."""

    frame: DataFrame
    origin: DataFrame  # the same rows with no copy kept, for use after the run
    dataset: Dataset
    snapshots: tuple[Snapshot, ...]  # the source's, then the joined table's
    slices: tuple[str, ...]  # what the user calls slice_0, slice_1, ...
    costly: bool = False  # reading it again would repeat a shuffle or a parse

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession

    @property
    def pinned(self) -> bool:
        return all(snapshot.pinned for snapshot in self.snapshots)

    def has(self, column: str) -> bool:
        return column in self.origin.columns

    def type_of(self, column: str) -> T.DataType:
        return self.origin.schema[column].dataType

    def derived(self, step: Callable[[DataFrame], DataFrame], costly: bool = False) -> Rows:
        frame = step(self.frame)
        origin = frame if self.origin is self.frame else step(self.origin)
        return replace(self, frame=frame, origin=origin, costly=self.costly or costly)

    def kept(self, keeper: Keeper) -> Rows:
        """Rows that every later pass will find the same, and cheap to read."""
        required = not self.pinned and self.origin is self.frame
        if not required and not self.costly:
            return self
        return replace(self, frame=keeper.keep(self.frame, required), costly=False)


def read_rows(
    spark: SparkSession, dataset: Dataset, slices: Sequence[str | None] = (), beside: Dataset | None = None
) -> Rows:
    """Pin the dataset and check its columns. `beside` adds other columns of it as partner and partner_cluster."""
    snapshots = [open_snapshot(spark, dataset.source, dataset.version)]
    main = _filtered(snapshots[0].frame, dataset.where)
    ids = _id_columns(main, dataset)
    chosen: dict[str, Column] = {"id": columns.as_id(ids)} if ids else {}
    costly = False
    for role, data in (("vector", dataset), ("partner", beside)):
        if data and (found := _embedding(main, data)):
            chosen[role] = columns.as_vector(found)
            if isinstance(found.type, T.StringType):
                columns.check_vector_text(main, found)
                costly = True
    if dataset.time:
        chosen["time"] = columns.as_time(columns.require(main, dataset.time, "time"))
    named = {"label": dataset.label or (beside and beside.label), "cluster": dataset.cluster}
    named |= {"partner_cluster": beside and beside.cluster} | {f"slice_{at}": name for at, name in enumerate(slices)}
    if dataset.join is not None:
        snapshots.append(open_snapshot(spark, dataset.join))
    tables, supplied = [each.frame for each in snapshots[1:]], dict[str, Column]()
    for role, name in named.items():
        if name:
            title = role.removeprefix("partner_").partition("_")[0]
            joined = columns.look_up(tables[0], name) if tables else None
            found = joined or columns.require(main, name, title, *tables)
            (supplied if joined else chosen)[role] = columns.as_atomic(found, title)
    if tables:
        frame = _joined(main, chosen, tables[0], supplied, dataset.join_on or [each.name for each in ids])
    else:
        frame = _select(main, chosen)
    return Rows(frame, frame, dataset, tuple(snapshots), tuple(filter(None, slices)), costly or bool(tables))


def without_noise(rows: Rows, noise: str | bool | None, column: str = "cluster") -> Rows:
    """Null the cluster value that means "unassigned". If none was named and there is a -1, stop and ask."""
    if noise is False or not rows.has(column):
        return rows
    value = "-1" if noise is None else str(noise)
    if isinstance(rows.type_of(column), T.NumericType):
        try:
            number = float(value)
        except ValueError:
            raise InputError(f"noise is {value!r}, but the cluster column holds numbers. Give one of them.") from None
        matches = F.col(column) == (int(number) if number.is_integer() else number)
    else:
        matches = F.col(column).cast("string") == value
    if noise is not None:
        return rows.derived(lambda frame: frame.withColumn(column, F.when(~matches, F.col(column))))
    if rows.frame.where(matches).select(column).take(1):
        raise InputError(
            "The cluster column holds -1, which DBSCAN and HDBSCAN write for rows in no cluster. Set noise=-1 to leave "
            "those rows out, or noise=false if -1 is a real cluster."
        )
    return rows


def comparable(left: Column, left_type: T.DataType, right_type: T.DataType) -> Column:
    """A join key that Spark will not silently round or fail to cast: text, unless the types agree in kind."""
    whole = isinstance(left_type, T.IntegralType) and isinstance(right_type, T.IntegralType)
    if whole or left_type.simpleString() == right_type.simpleString():
        return left
    if isinstance(left_type, T.FractionalType) and isinstance(right_type, T.NumericType):  # 1.0 must meet 1
        return F.when(left % 1 == 0, left.cast("decimal(38, 0)").cast("string")).otherwise(left.cast("string"))
    return left.cast("string")


def _select(frame: DataFrame, chosen: dict[str, Column]) -> DataFrame:
    return frame.select(*(column.alias(role) for role, column in chosen.items()))


def _filtered(frame: DataFrame, where: str | None) -> DataFrame:
    if not where:
        return frame
    try:
        with expecting_errors():
            frame = frame.where(where)
            _ = frame.select("*").schema  # Spark Connect resolves lazily, and a filter keeps its parent's schema
    except AnalysisException as error:
        raise InputError(f"where is not a valid filter on this table: {first_line(error)}") from None
    return frame


def _id_columns(frame: DataFrame, dataset: Dataset) -> list[columns.Found]:
    if dataset.id:
        return [columns.require(frame, name, "id") for name in dataset.id]
    found = columns.look_up(frame, "id")
    return [found] if found else []


def _embedding(frame: DataFrame, dataset: Dataset) -> columns.Found | None:
    """None where clusters are to be compared with labels in a table that has no vectors."""
    if dataset.embedding is None:
        return None
    if dataset.embedding == DEFAULT_EMBEDDING and columns.look_up(frame, DEFAULT_EMBEDDING) is None:
        if vectors := columns.vector_columns(frame):
            raise InputError(
                f"There is no column {DEFAULT_EMBEDDING!r}. Set embedding to the one that holds the vectors: "
                f"{', '.join(map(repr, vectors))}."
            )
        if dataset.cluster and dataset.label:
            return None
    return columns.require(frame, dataset.embedding, "embedding")


def _joined(
    main: DataFrame, chosen: dict[str, Column], other: DataFrame, supplied: dict[str, Column], on: Sequence[str]
) -> DataFrame:
    if not on:
        raise InputError("join needs a column to join on. Set join_on, or id.")
    if not supplied:
        raise InputError("The joined table has none of the label, cluster or slice_by columns. Name one, or drop join.")
    keys = [f"on_{at}" for at in range(len(on))]
    for key, name in zip(keys, on, strict=True):
        left, right = columns.require(main, name, "join_on"), columns.require(other, name, "joined table's join_on")
        chosen = chosen | {key: comparable(left.column, left.type, right.type)}
        supplied = supplied | {key: comparable(right.column, right.type, left.type)}
    lookup = _select(other, supplied).dropna(subset=keys)
    for row in lookup.groupBy(*keys).count().where(F.col("count") > 1).take(1):
        raise InputError(
            f"The joined table repeats its key: {', '.join(on)} = {', '.join(map(str, row[:-1]))} appears {row[-1]} "
            "times. Keep one row for each key."
        )
    return _select(main, chosen).join(lookup, keys, "left").drop(*keys)
