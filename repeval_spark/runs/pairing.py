"""Pairing the rows of two embeddings: side by side in one table, or joined by id."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from repeval_spark.data import columns
from repeval_spark.data.census import Census, with_keys
from repeval_spark.data.keeper import Keeper
from repeval_spark.data.rows import Rows, comparable, read_rows
from repeval_spark.data.snapshot import open_snapshot
from repeval_spark.data.table import Table, open_table
from repeval_spark.data.times import Window
from repeval_spark.dataset import Dataset, mentions
from repeval_spark.errors import InputError
from repeval_spark.metrics.health import Timeline
from repeval_spark.runs.preparation import counted, in_reach
from repeval_spark.settings import Settings

_SWAPS = {"vector": "partner", "partner": "vector", "partner_cluster": "cluster"}


@dataclass(frozen=True, eq=False)
class Paired:
    """One side, with the other's vectors beside its own. Rows that the other side cannot use are rejected."""

    rows: Rows
    table: Table
    census: Census
    reach: Rows  # this side's rows over all windows; paired too, if both sides are in one table


def read_sides(spark: SparkSession, old: Dataset, new: Dataset, settings: Settings) -> list[Rows]:
    """One `Rows` if the two are columns of one table; else one for each."""
    if _one_table(old, new):
        old = old if old.unlabelled is not None else replace(old, unlabelled=new.unlabelled)
        sides = [read_rows(spark, old, settings.slice_by, beside=new)]
    else:
        # Labels and slices are shared, so one side is enough to supply them.
        holders = [_holders(spark, name, old, new) for name in settings.slice_by]
        label = new if new.label and not old.label else old
        if old.label and old.label == new.label:
            label = _holders(spark, old.label, old, new)[0]
        sides, now = [], datetime.now(UTC)
        for data in (old, new):
            slices = [name if data in each else None for name, each in zip(settings.slice_by, holders, strict=True)]
            own = replace(data, label=data.label if data is label else None)
            own = own if own.label or own.cluster or any(slices) else replace(own, join=None, join_on=None)
            sides.append(replace(read_rows(spark, own, slices, now=now), slices=settings.slice_by))
            if not sides[-1].has("id"):
                raise InputError(f"Two tables are paired by id, and {data.source_name} has none. Set id on both sides.")
    if not all(each.has("vector") for each in sides) or (len(sides) == 1 and not sides[0].has("partner")):
        raise InputError("A comparison needs vectors on both sides. Set embedding to the columns that hold them.")
    return sides


def schema_of(sides: list[Rows]) -> list[Rows]:
    """The old and the new side's columns, for checks that read no rows."""
    both = sides[0] if len(sides) == 1 else _joined(*sides)
    return [_side(both, new) for new in (False, True)]


def pair(
    sides: list[Rows],
    new: Dataset,
    until: datetime | None,
    window: Window | None,
    timelines: list[Timeline | None],
    settings: Settings,
    keeper: Keeper,
) -> list[Paired]:
    reaches = [in_reach(each, settings, until, times, keeper) for each, times in zip(sides, timelines, strict=True)]
    current = [counted(each, window) for each in reaches]
    if len(sides) == 1:
        both, censuses = with_keys(*current[0]).kept(keeper), [current[0][1]] * 2
        reaches = [_side(reaches[0], is_new) for is_new in (False, True)]
    else:
        for rows, census in current:
            if census.current_duplicates:
                example = rows.frame.dropna(subset="id").groupBy("id").count().where(F.col("count") > 1).take(1)[0][0]
                raise InputError(
                    f"The ids do not pair one to one: {rows.dataset.source_name} has {census.current_duplicates:,} "
                    f"repeated ids, such as {example!r}. Name all the id's columns, or set time so that each id's "
                    "latest row counts."
                )
        censuses = [replace(census, null_ids=0) for _, census in current]  # a null id never pairs, so it needs no key
        both = with_keys(_joined(current[0][0], current[1][0]), censuses[0]).kept(keeper)
        if not both.frame.where(F.col("in_old") & F.col("in_new")).select("id").take(1):
            examples = " and ".join(repr(rows.frame.select("id").take(1)[0][0]) for rows, _ in current)
            raise InputError(
                f"The two tables have no ids in common (they have, for example, {examples}). Check id on both sides."
            )
    paired = []
    for is_new, census, reach in zip((False, True), censuses, reaches, strict=True):
        rows = _side(both, is_new)
        rows = replace(rows, dataset=replace(new, label=rows.dataset.label or new.label)) if is_new else rows
        table = open_table(rows, census, settings.cosine, settings.seed, "partner" if is_new else "vector")
        paired.append(Paired(rows, table, census, replace(reach, dataset=rows.dataset, slices=())))
    return paired


def _one_table(old: Dataset, new: Dataset) -> bool:
    def same(left: object, right: object) -> bool:
        return left == right if isinstance(left, str) and isinstance(right, str) else left is right

    fields = ("id", "time", "where", "version", "join_on", "join_version")
    alike = all(getattr(old, name) == getattr(new, name) for name in fields)
    return alike and same(old.source, new.source) and same(old.join, new.join)


def _holders(spark: SparkSession, column: str, old: Dataset, new: Dataset) -> list[Dataset]:
    """The sides that have the column; if neither does, the old one, which will then say so."""

    def has(data: Dataset) -> bool:
        sources = [(data.source, data.version), *([(data.join, data.join_version)] if data.join is not None else [])]
        return any(
            columns.look_up(open_snapshot(spark, *source, partial(mentions, column)).frame, column)
            for source in sources
        )

    return list(filter(has, (old, new))) or [old]


def _joined(old: Rows, new: Rows) -> Rows:
    def join(left: DataFrame, right: DataFrame) -> DataFrame:
        left = left.withColumn("id", comparable(F.col("id"), old.type_of("id"), new.type_of("id")))
        right = right.withColumn("id", comparable(F.col("id"), new.type_of("id"), old.type_of("id")))
        right = right.withColumnRenamed("vector", "partner").withColumnRenamed("cluster", "partner_cluster")
        right = right.drop("time") if old.has("time") else right
        shared = [name for name in left.columns if name.startswith("slice_") and name in right.columns]
        right = right.withColumnsRenamed({name: f"new_{name}" for name in shared})
        both = left.withColumn("in_old", F.lit(True)).join(right.withColumn("in_new", F.lit(True)), "id", "full")
        for name in shared:  # a row that only the new side has still belongs to a slice
            own = F.when(F.col("in_old"), F.col(name).cast("string")).otherwise(F.col(f"new_{name}").cast("string"))
            both = both.withColumn(name, own).drop(f"new_{name}")
        return both

    frames = join(old.frame, new.frame), join(old.origin, new.origin)
    dataset = replace(old.dataset, label=old.dataset.label or new.dataset.label)
    return Rows(*frames, dataset, old.snapshots + new.snapshots, old.slices, old.opened, costly=True)


def _side(both: Rows, new: bool) -> Rows:
    def choose(frame: DataFrame) -> DataFrame:
        if "in_old" in frame.columns:
            frame = frame.where(F.col("in_new" if new else "in_old")).drop("in_old", "in_new")
        if not new:
            return frame.drop("partner_cluster")
        return frame.select(*(F.col(name).alias(_SWAPS.get(name, name)) for name in frame.columns if name != "cluster"))

    return both.derived(choose)
