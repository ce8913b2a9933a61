"""Counting rows and ids, dropping superseded rows, and giving every row a key of its own."""

from pyspark.sql import DataFrame, GroupedData, Window
from pyspark.sql import functions as F

from repeval_spark.metrics.health import Census
from repeval_spark.spark.columns import micros
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.ids import hash_inputs

_IDS_A_TASK = 500_000
_MOST_TASKS = 2_000


def take_census(rows: SourceFrame, count_ids: bool = True) -> tuple[SourceFrame, Census]:
    """With an id and a time, only each id's latest row stays. Rows tied for latest all do, and count as repeats."""
    if not rows.has("id") or not (count_ids or rows.has("time")):
        return rows, Census(rows.frame.count())
    named = rows.named
    total, present, named_rows = rows.frame.agg(F.count("*"), F.count("id"), F.count(F.when(named, 1))).collect()[0]
    # An aggregate's hash table takes all the heap that it is given, so each task gets a bounded share of the ids.
    tasks = min(named_rows // _IDS_A_TASK + 1, _MOST_TASKS)
    dealt = rows.frame.where(named).repartition(tasks, "id")
    if rows.has("time"):
        moment = F.coalesce(micros(rows.type_of("time")), F.lit(-(2**63)))
        moments = dealt.groupBy("id", moment.alias("at")).agg(F.count("*").alias("n"))
        sums = F.sum("n").alias("n"), F.count("*").alias("moments"), F.max_by("n", "at").alias("latest")
        ids = moments.groupBy("id").agg(*sums)
    else:
        ids = dealt.groupBy("id").agg(F.count("*").alias("n")).withColumns({"moments": F.lit(1), "latest": F.col("n")})
    n, latest = F.col("n"), F.col("latest")
    terms = n - latest, n - F.col("moments"), latest - 1
    superseded, repeats, current = (value or 0 for value in ids.agg(*map(F.sum, terms)).collect()[0])

    def latest_only(frame: DataFrame) -> DataFrame:
        last = frame.where(named).groupBy("id").agg(F.max(moment).alias("last"))
        return frame.join(last, "id", "left").where(~named | (moment == F.col("last"))).drop("last")

    lone_blank = present == total == named_rows + 1  # it tells its row from the others as well as any id does
    census = Census(total - superseded, superseded, repeats, current, 0 if lone_blank else total - named_rows)
    return rows.derived(latest_only, costly=True) if superseded else rows, census


def with_keys(rows: SourceFrame, census: Census, distinct: bool = True) -> SourceFrame:
    """Add `key`. Unless the ids are unique, the decoder completes it with the vector's own hash.

    Rows equal in id and vector are numbered, or a sample would take either all of them or none.
    Without `distinct`, equal rows may share a key, which spares a pass when nothing is sampled.
    """
    ids = hash_inputs(F.col("id"), rows.type_of("id")) if rows.has("id") else []
    same = F.xxhash64(*ids, "vector")
    if census.unique_ids or not distinct or not _repeats(rows.frame.where(F.col("vector").isNotNull()).groupBy(same)):
        return rows.derived(lambda frame: frame.withColumn("key", F.xxhash64(*ids, F.lit(1))))
    others = [F.col(name) for name in sorted(rows.origin.columns) if name not in ("id", "vector", "show")]
    copy = F.row_number().over(Window.partitionBy(same).orderBy(*others, same))
    return rows.derived(lambda frame: frame.withColumn("key", F.xxhash64(*ids, copy)), costly=True)


def _repeats(grouped: GroupedData) -> bool:
    return bool(grouped.agg(F.count("*").alias("n")).agg(F.max("n") > 1).collect()[0][0])
