"""A dataset as a DataFrame with fixed column names, whatever the user called them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.engine import Roles
from repeval_spark.engine.decode import side_column
from repeval_spark.errors import InputError, first_line
from repeval_spark.options import parsing
from repeval_spark.options.dataset import DEFAULT_EMBEDDING, Dataset, mentions
from repeval_spark.spark import columns, vectors
from repeval_spark.spark.expressions import frozen
from repeval_spark.spark.file_stamps import FileStamps
from repeval_spark.spark.ids import comparable, is_named, matching_sql
from repeval_spark.spark.keeper import Keeper
from repeval_spark.spark.locations import quoted
from repeval_spark.spark.snapshot import Snapshot, open_snapshot

_SHOWN = 200  # characters of each `show` column


_RESHAPED = "the rows are joined, shuffled or parsed first, and then kept"


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a `SourceFrame` again, from another reading of its source's files."""

    vectors: dict[str, columns.Found]  # by role
    where: Column | None
    chosen: dict[str, Column]
    steps: tuple[Callable[[DataFrame], DataFrame], ...] = ()

    def select(self, source: DataFrame, also: dict[str, Column]) -> DataFrame:
        return _select(source if self.where is None else source.where(self.where), self.chosen | also)


@dataclass(frozen=True, eq=False)
class SourceFrame:
    """Columns, where the dataset has them: vector, id, time, label, cluster, slice_0, slice_1, ..."""

    frame: DataFrame
    origin: DataFrame  # the same rows with no copy kept, for use after the run
    datasets: tuple[Dataset, ...]  # one for each side; all but the first name only vectors and clusters
    snapshots: tuple[Snapshot, ...]  # the source's, then the joined table's
    slices: tuple[str, ...]  # what the user calls slice_0, slice_1, ...
    opened: datetime  # the run's start, and so the time that the user's SQL sees
    costly: bool = False  # reading it again would repeat a shuffle or a parse
    recipe: Recipe | str = _RESHAPED  # or why there is none

    @property
    def dataset(self) -> Dataset:
        return self.datasets[0]

    def roles(self, which: int = 0) -> Roles:
        own = {name for name in ("vector", "cluster") if self.has(side_column(name, which))}
        label = self.type_of("label") if self.has("label") else None
        fractional = isinstance(label, T.FractionalType) and getattr(label, "scale", 1) > 0
        names = self.datasets[which].embedding_name, self.dataset.label or ""
        return Roles(frozenset(own | set(filter(self.has, ("id", "time", "label")))), *names, self.slices, fractional)

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession

    @property
    def pinned(self) -> bool:
        return all(snapshot.pinned for snapshot in self.snapshots)

    @property
    def stamps(self) -> tuple[FileStamps, ...]:
        """What the Parquet files among the sources were like when they were opened."""
        return tuple(snapshot.stamps for snapshot in self.snapshots if snapshot.stamps)

    def has(self, column: str) -> bool:
        return column in self.origin.columns

    def type_of(self, column: str) -> T.DataType:
        return self.origin.schema[column].dataType

    @property
    def named(self) -> Column:
        """The condition that a row has an id, which is neither null, NaN nor blank."""
        return is_named(F.col("id"), self.type_of("id"))

    def unfiltered_ids(self) -> DataFrame:
        """The column `id` of every row of the source, whatever `where` says."""
        source = self.snapshots[0].frame
        return source.select(columns.as_id(_id_columns(source, self.dataset)).alias("id"))

    def derived(self, step: Callable[[DataFrame], DataFrame], costly: bool = False) -> SourceFrame:
        frame = step(self.frame)
        origin = frame if self.origin is self.frame else step(self.origin)
        recipe = _RESHAPED if costly else self.recipe
        recipe = recipe if isinstance(recipe, str) else replace(recipe, steps=(*recipe.steps, step))
        return replace(self, frame=frame, origin=origin, costly=self.costly or costly, recipe=recipe)

    def kept(self, keeper: Keeper) -> SourceFrame:
        """Rows that every later pass will find the same, and cheap to read."""
        moving = not self.pinned and self.origin is self.frame
        if not moving and not self.costly:
            return self
        # A table that cannot be pinned has no better form to be given in. Its passes are checked against each other.
        required = moving and any(not each.pinned and each.location is None for each in self.snapshots)
        return replace(self, frame=keeper.keep(self.frame, required), costly=False)


def read_rows(
    spark: SparkSession,
    dataset: Dataset,
    slices: Sequence[str | None] = (),
    beside: Sequence[Dataset] = (),
    now: datetime | None = None,
    paired: bool = False,
    whole_rows: bool = False,
) -> SourceFrame:
    """Pin the dataset and check its columns. `beside` are further sides, in other columns of it.

    If the rows are to be `paired` with another table's, rand() depends on the id alone, so that both draw the same ids.
    With `whole_rows`, the struct `source_row` holds all of the source's own columns.
    """
    datasets = (dataset, *beside)
    texts = [*(text for each in datasets for text in each.column_texts), *filter(None, slices)]
    wanted, now = cache(partial(mentions, "\n".join(texts))), now or datetime.now(UTC)
    snapshots = [open_snapshot(spark, dataset.source, dataset.version, (lambda _: True) if whole_rows else wanted)]
    main = snapshots[0].frame
    ids = _id_columns(main, dataset)

    def expression(sql: str) -> Column:
        if paired:
            hashed = [matching_sql(each.sql, each.type) for each in ids]
        else:
            hashed = [
                quoted(each.name) for each in main.schema if wanted(each.name) and columns.is_hashable(each.dataType)
            ]
        column, steady = frozen(main, sql, now, hashed, paired)
        snapshots[0] = replace(snapshots[0], pinned=snapshots[0].pinned and steady)
        return column

    where = None
    if dataset.where:
        try:
            main = main.where(where := expression(dataset.where))
            _ = main.select("*").schema  # Spark Connect resolves lazily, and a filter keeps its parent's schema
        except AnalysisException as error:
            raise InputError(f"where is not a valid filter on this table: {first_line(error)}") from None
    chosen: dict[str, Column] = {"id": columns.as_id(ids)} if ids else {}
    if whole_rows:
        chosen["source_row"] = F.struct(*map(quoted, main.columns))
    stored, converted, costly = {}, {}, snapshots[0].costly
    for at, data in enumerate(datasets):
        if found := _embedding(main, data, expression):
            stored[role := side_column("vector", at)] = found
            chosen[role], converted[role] = found.column, vectors.as_vector(found, role, data.vector_format)
            if isinstance(found.type, T.StringType):
                vectors.check_vector_text(main.select(found.column.alias(role)), found, role)
                costly = True
    if shown := next((each.show for each in datasets if each.show), None):
        parts = (F.substring(columns.require(main, name, "show").column.cast("string"), 1, _SHOWN) for name in shown)
        chosen["show"] = F.concat_ws(" | ", *parts)
    if dataset.time:
        chosen["time"] = columns.as_time(columns.require(main, dataset.time, "time"))
    named = {"label": dataset.label} | {side_column("cluster", at): each.cluster for at, each in enumerate(datasets)}
    named |= {f"slice_{at}": name for at, name in enumerate(slices)}
    if dataset.join is not None:
        snapshots.append(open_snapshot(spark, dataset.join, dataset.join_version, wanted))
    tables, supplied = [each.frame for each in snapshots[1:]], dict[str, Column]()
    for role, name in named.items():
        if name:
            title = "cluster" if role.endswith("cluster") else role.partition("_")[0]
            joined = columns.look_up(tables[0], name) if tables else None
            found = joined or columns.require(main, name, title, *tables)
            (supplied if joined else chosen)[role] = columns.as_atomic(found, title)
    if tables:
        frame = _joined(main, chosen, tables[0], supplied, dataset.join_on or [each.name for each in ids])
    else:
        frame = _select(main, chosen)
    frame = frame.withColumns(converted) if converted else frame
    costly, recipe = costly or bool(tables), _recipe(main, datasets, Recipe(stored, where, chosen))
    titles = tuple(filter(None, slices))
    return SourceFrame(frame, frame, datasets, tuple(snapshots), titles, now, costly, _RESHAPED if costly else recipe)


def _recipe(source: DataFrame, datasets: Sequence[Dataset], recipe: Recipe) -> Recipe | str:
    for data, found in zip(datasets, recipe.vectors.values(), strict=False):
        floats = found.type.simpleString() in ("array<float>", "array<double>")
        if not floats or found.name not in source.columns or data.vector_format == "bits":
            return f"{data.embedding_name!r} is not a plain column of arrays of floats"
    if mentions(f"{datasets[0].where} {' '.join(source.columns)}", "_metadata"):
        return "the table or its filter may use the name _metadata"
    return recipe


def _select(frame: DataFrame, chosen: dict[str, Column]) -> DataFrame:
    return frame.select(*(column.alias(role) for role, column in chosen.items()))


def _id_columns(frame: DataFrame, dataset: Dataset) -> list[columns.Found]:
    if dataset.id:
        return [columns.require(frame, name, "id") for name in dataset.id]
    found = columns.look_up(frame, "id")
    return [found] if found else []


def _embedding(frame: DataFrame, dataset: Dataset, expression: Callable[[str], Column]) -> columns.Found | None:
    """None where clusters are to be compared with labels in a table that has no vectors."""
    given = dataset.embedding
    if given is None:
        return None
    if isinstance(given, str):
        if found := columns.look_up(frame, given):
            return found
        if given == DEFAULT_EMBEDDING and (others := vectors.vector_columns(frame)):
            raise InputError(
                f"There is no column {DEFAULT_EMBEDDING!r}. Set embedding to the one that holds the vectors: "
                f"{', '.join(map(repr, others))}."
            )
        if given == DEFAULT_EMBEDDING and dataset.cluster and dataset.label:
            return None
        if re.fullmatch(r"[^(`]+,[^(`]+", given):  # a list, as the command line gives it
            given = parsing.several(parsing.text)(given)
    if isinstance(given, tuple):
        return vectors.from_dimensions([columns.require(frame, name, "embedding") for name in given])
    try:
        column = expression(given)
    except AnalysisException as error:
        if re.fullmatch(r"[\w .-]+", given):
            return columns.require(frame, given, "embedding")
        raise InputError(f"embedding is neither a column nor a valid SQL expression: {first_line(error)}") from None
    return columns.Found(given, column, frame.select(column).schema[0].dataType)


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
