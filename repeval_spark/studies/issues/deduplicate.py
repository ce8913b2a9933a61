"""`rs.deduplicate`: a table without its duplicates."""

from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.errors import InputError
from repeval_spark.options.dataset import Dataset, as_dataset
from repeval_spark.options.issues import IssueSettings
from repeval_spark.spark.columns import is_hashable
from repeval_spark.spark.failures import explained
from repeval_spark.spark.frames import SourceFrame, read_rows
from repeval_spark.spark.identical_rows import numbered
from repeval_spark.spark.markers import without_markers
from repeval_spark.spark.snapshot import session_for
from repeval_spark.studies.issues.find import require_a_true_distance
from repeval_spark.studies.issues.kinds import IDENTICAL, SAME_ID_DUPLICATE
from repeval_spark.studies.issues.search import search_for_issues
from repeval_spark.studies.neighbors import current_rows


@explained()
def deduplicate(data: Dataset | Any, **settings: Any) -> DataFrame:
    """The source's rows and columns as a Spark DataFrame, less the duplicates.

    Every row that is dropped has a kept row with its label within the duplicate distance. With `time`, that holds of
    each id's latest row, and its earlier rows stay or go with it. Rows with no usable vector are kept. The settings are
    those of `find_issues`, of which `kinds` and `every_row` change nothing here. The search runs each time the result
    is read.

    >>> clean = rs.deduplicate(rs.Dataset("ml.train", "vector", label="intent"), distance="cosine")
    """
    own, shared = IssueSettings.split(settings)
    require_a_true_distance(shared)
    dataset = as_dataset(data)
    whole = read_rows(session_for(dataset), dataset, whole_rows=True)
    if not whole.has("vector"):
        raise InputError("Finding duplicates needs an embedding. Set it on the Dataset.")
    if not whole.has("id"):
        whole = whole.derived(lambda frame: frame.withColumn("id", F.lit(None).cast("long")))
    whole = without_markers(whole, False)
    rows, census = current_rows(whole.derived(lambda frame: frame.drop("source_row")), "rows")
    # The result reads the source again. If that could have changed by then, the search must see the same rows.
    may_change = not whole.pinned or bool(whole.stamps)
    issues = search_for_issues(rows, census, own, {"near_duplicate", "repeated_id"}, shared, live=may_change)
    issues.log_warnings()

    kind = F.col("kind")
    by_id = issues.frame.groupBy(F.col("id").alias("found_id"), F.col("id_hash").alias("found_hash")).agg(
        F.max(kind == "near_duplicate").alias("whole_id"),
        F.collect_set(F.when(kind == SAME_ID_DUPLICATE, F.col("row_key"))).alias("all_copies"),
        F.collect_set(F.when(kind == IDENTICAL, F.col("row_key"))).alias("later_copies"),
    )
    same_id = (F.col("id_hash") == F.col("found_hash")) & F.col("id").eqNullSafe(F.col("found_id"))
    dropped = (
        F.col("whole_id")
        | F.array_contains("all_copies", F.col("key"))
        | (F.array_contains("later_copies", F.col("key")) & (F.col("copy") > 1))
    )
    every = numbered(whole, census, _row_hash(whole)).frame
    return every.join(by_id, same_id, "left").where(~F.coalesce(dropped, F.lit(False))).select("source_row.*")


def _row_hash(rows: SourceFrame) -> Column:
    """Decides which of several identical rows is kept, where they differ in other columns, whatever the layout."""
    fields = rows.type_of("source_row")
    assert isinstance(fields, T.StructType)
    return F.xxhash64("key", *(F.col("source_row")[each.name] for each in fields if is_hashable(each.dataType)))
