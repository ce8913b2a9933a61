"""One or several embeddings of the same rows, opened as one table: side by side in their source, or joined by id."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial, reduce
from operator import add
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from repeval_spark.engine.decode import side_column
from repeval_spark.errors import InputError
from repeval_spark.metrics.health import Census, Timeline
from repeval_spark.options.dataset import Dataset, mentions
from repeval_spark.options.settings import Settings
from repeval_spark.spark import columns, windows
from repeval_spark.spark.census import with_keys
from repeval_spark.spark.frames import SourceFrame, read_rows
from repeval_spark.spark.ids import comparable
from repeval_spark.spark.keeper import Keeper
from repeval_spark.spark.snapshot import open_snapshot
from repeval_spark.spark.times import Window


@dataclass(frozen=True, eq=False)
class Side:
    census: Census  # of its own rows in the window
    timeline: Timeline | None
    reach: SourceFrame  # its rows over all windows; beside the other sides', if they are in one table
    place: int  # among the sides of `reach`
    until: datetime | None


@dataclass(frozen=True, eq=False)
class Sides:
    each: Sequence[Side]
    rows: SourceFrame  # all of them, in the latest window
    census: Census
    window: Window | None
    unkeyed: SourceFrame  # `rows` before they were given keys and kept

    @property
    def timelines(self) -> list[tuple[Timeline, int]]:
        """For each source with a time column, its timeline and how many of its rows lie outside the window."""
        sources = {side.reach: side for side in self.each}.values()
        return [(side.timeline, side.timeline.outside(side.census.read)) for side in sources if side.timeline]

    def only(self, chosen: Sequence[int], keeper: Keeper) -> Sides:
        """These sides alone, so that a row is usable whatever the others hold. The labels and slices stay."""
        own = ("vector", "cluster", "present")
        every = {side_column(name, side) for name in own for side in range(len(self.each))}
        columns = [F.col(name) for name in self.unkeyed.origin.columns if name not in every]
        for place, side in enumerate(chosen):
            held = (name for name in own if self.unkeyed.has(side_column(name, side)))
            columns += [F.col(side_column(name, side)).alias(side_column(name, place)) for name in held]
        datasets = [self.unkeyed.datasets[side] for side in chosen]
        datasets[0] = replace(datasets[0], label=self.unkeyed.dataset.label)
        # The direct read knows the vectors by their sides' numbers, which change here.
        rows = replace(self.unkeyed, datasets=tuple(datasets), recipe="the models differ in the rows that they have")
        rows = rows.derived(lambda frame: frame.select(*columns))
        if len(chosen) == 1 and rows.has("present"):
            rows = rows.derived(lambda frame: frame.where("present").drop("present"))
        each = [self.each[side] for side in chosen]
        return Sides(each, with_keys(rows, self.census).kept(keeper), self.census, self.window, rows)


def read_sides(spark: SparkSession, datasets: Sequence[Dataset], settings: Settings) -> list[SourceFrame]:
    """One frame if the datasets are columns of one table; else one for each."""
    if all(_one_table(datasets[0], each) for each in datasets[1:]):
        shared: dict[str, Any] = {
            name: next((getattr(each, name) for each in datasets if getattr(each, name) is not None), None)
            for name in ("label", "unlabelled")
        }
        return [read_rows(spark, replace(datasets[0], **shared), settings.slice_by, datasets[1:])]
    # Labels and slices are shared, so one side is enough to supply them.
    holders = [_holders(spark, name, datasets) for name in settings.slice_by]
    labelled = [each for each in datasets if each.label]
    if len(labelled) > 1 and len({each.label for each in labelled}) == 1:
        labelled = _holders(spark, labelled[0].label, labelled)
    # Two sides are scored only on rows that both have. Of three, two may share rows that the first lacks.
    labelled = [each for each in labelled if each.label == labelled[0].label] if len(datasets) > 2 else labelled[:1]
    frames, now = [], datetime.now(UTC)
    for data in datasets:
        slices = [name if data in each else None for name, each in zip(settings.slice_by, holders, strict=True)]
        own = replace(data, label=data.label if data in labelled else None)
        own = own if own.label or own.cluster or any(slices) else replace(own, join=None, join_on=None)
        frames.append(replace(read_rows(spark, own, slices, now=now, paired=True), slices=settings.slice_by))
        if not frames[-1].has("id"):
            raise InputError(f"Tables are paired by id, and {data.source_name} has none. Set id on every side.")
    return frames


def open_sides(frames: Sequence[SourceFrame], settings: Settings, keeper: Keeper, keyed: bool) -> Sides:
    """Without `keyed`, nothing may be sampled from the rows, and their ids are not counted."""
    until, timelines = windows.place_in_time(settings, *frames)
    window = windows.window_pairs(settings, until)[0][1] if until else None
    reaches = [
        windows.in_reach(rows, settings, until, times, keeper) for rows, times in zip(frames, timelines, strict=True)
    ]
    current = [windows.counted(each, window, keyed) for each in reaches]
    sides = [
        Side(census, timeline, reach, place, until)
        for (_, census), timeline, reach in zip(current, timelines, reaches, strict=True)
        for place in range(len(reach.datasets))
    ]
    rows, census = current[0]
    if len(frames) > 1:
        for each in current:
            _require_unique_ids(*each)
        # A null id never pairs, so it needs no key.
        rows, census = (
            joined([each for each, _ in current]),
            Census(max(side.census.rows for side in sides), duplicate_ids=0),
        )
    unkeyed = rows
    if rows.has("vector"):
        rows = with_keys(rows, census, keyed).kept(keeper)
    sides_of_row = reduce(add, (F.col(side_column("present", at)).isNotNull().cast("int") for at in range(len(frames))))
    if len(frames) > 1 and not rows.frame.where(sides_of_row > 1).select("id").take(1):
        examples = " and ".join(repr(each.frame.select("id").take(1)[0][0]) for each, _ in current)
        raise InputError(
            f"The tables have no ids in common (they have, for example, {examples}). Check id on every side."
        )
    return Sides(sides, rows, census, window, unkeyed)


def joined(frames: Sequence[SourceFrame]) -> SourceFrame:
    """Every side's rows, each with a column that says whether the side has the row at all."""
    if len(frames) == 1:
        return frames[0]

    def join(parts: list[DataFrame]) -> DataFrame:
        # Spark would pair every blank id with every other. A null id pairs with none.
        parts = [
            part.withColumn("id", F.when(each.named, F.col("id"))) for part, each in zip(parts, frames, strict=True)
        ]
        both = parts[0].withColumn("present", F.lit(True))
        for at, right in enumerate(parts[1:], 1):
            kinds = both.schema["id"].dataType, right.schema["id"].dataType
            both = both.withColumn("id", comparable(F.col("id"), *kinds))
            right = right.withColumn("id", comparable(F.col("id"), *reversed(kinds))).withColumn("present", F.lit(True))
            shared = [name for name in right.columns if name.startswith(("slice_", "label")) and name in both.columns]
            right = right.drop(*{"time", "show"} & set(both.columns))
            right = right.withColumnsRenamed(
                {name: side_column(name, at) for name in ("vector", "cluster", "present", *shared)}
            )
            both = both.join(right, "id", "full")
            earlier = F.coalesce(*(side_column("present", each) for each in range(at)))
            for name in shared:  # a row that only a later side has still has its slice and its label
                own, later = (F.col(each) for each in (name, side_column(name, at)))
                own_type, later_type = (both.schema[each].dataType for each in (name, side_column(name, at)))
                own, later = comparable(own, own_type, later_type), comparable(later, later_type, own_type)
                both = both.withColumn(name, F.when(earlier, own).otherwise(later)).drop(side_column(name, at))
        return both

    first = frames[0]
    label = next((each.dataset.label for each in frames if each.dataset.label), None)
    datasets = replace(first.dataset, label=label), *(each.dataset for each in frames[1:])
    snapshots = tuple(snapshot for each in frames for snapshot in each.snapshots)
    both = join([each.frame for each in frames]), join([each.origin for each in frames])
    return SourceFrame(*both, datasets, snapshots, first.slices, first.opened, costly=True)


def _require_unique_ids(rows: SourceFrame, census: Census) -> None:
    if census.current_duplicates:
        example = rows.frame.where(rows.named).groupBy("id").count().where(F.col("count") > 1).take(1)[0][0]
        raise InputError(
            f"The ids do not pair one to one: {rows.dataset.source_name} has {census.current_duplicates:,} repeated "
            f"ids, such as {example!r}. Name all the id's columns, or set time so that each id's latest row counts."
        )


def _one_table(old: Dataset, new: Dataset) -> bool:
    def same(left: object, right: object) -> bool:
        return left == right if isinstance(left, str) and isinstance(right, str) else left is right

    fields = ("id", "time", "where", "version", "join_on", "join_version")
    alike = all(getattr(old, name) == getattr(new, name) for name in fields)
    return alike and same(old.source, new.source) and same(old.join, new.join)


def _holders(spark: SparkSession, column: str, datasets: Sequence[Dataset]) -> list[Dataset]:
    """The sides that have the column; if none does, the first, which will then say so."""

    def has(data: Dataset) -> bool:
        sources = [(data.source, data.version), *([(data.join, data.join_version)] if data.join is not None else [])]
        frames = (open_snapshot(spark, *source, partial(mentions, column)).frame for source in sources)
        return any(columns.look_up(frame, column) for frame in frames)

    return list(filter(has, datasets)) or [datasets[0]]
