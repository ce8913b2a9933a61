"""`rs.nearest_neighbors`: a top-k join of two tables of vectors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.engine import Table
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels.matches import Matches
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.options import parsing
from repeval_spark.options.dataset import Dataset, as_dataset
from repeval_spark.options.settings import Settings
from repeval_spark.spark import join_plan, times
from repeval_spark.spark.census import take_census, with_keys
from repeval_spark.spark.columns import with_plain_text
from repeval_spark.spark.failures import explained
from repeval_spark.spark.frames import SourceFrame, read_rows
from repeval_spark.spark.join import Task, join
from repeval_spark.spark.join_plan import Side
from repeval_spark.spark.judgements import with_id_hash
from repeval_spark.spark.snapshot import session_for
from repeval_spark.spark.table import SparkTable, open_table
from repeval_spark.spark.wire import Batches


@explained()
def nearest_neighbors(
    queries: Dataset | Any,
    references: Dataset | Any,
    neighbors: int = 1,
    distance: str = "cosine",
    recall: float = 0.95,
    *,
    exclude_self: bool = False,
    seed: int = 0,
    max_invalid: float = 0.01,
    reader: str = "auto",
) -> DataFrame:
    """Each query's nearest references, as query_id, neighbor_id, rank (from 1) and distance.

    The search is exact when that is cheap or `recall` is 1. Otherwise it finds at least about that share of the
    true neighbours. Rows with no usable vector are left out. The join runs each time the result is read.
    With `exclude_self`, no query finds a reference with its own id. Under "dot", distance is the negated product.
    """
    settings = Settings(distance=distance, recall=recall, seed=seed, max_invalid=max_invalid, reader=reader)
    k = parsing.parse_as("neighbors", neighbors, parsing.whole(1, limits.NEIGHBORS))
    datasets = as_dataset(queries), as_dataset(references)
    spark = session_for(*datasets)
    bare = (replace(data, label=None, cluster=None, join=None, join_on=None) for data in datasets)
    rows = side_by_side(partial(read_rows, spark), bare)
    for role, each in zip(("queries", "references"), rows, strict=True):
        if not each.has("id") or not each.has("vector"):
            raise InputError(f"The {role} need an id and an embedding. Set them on their Dataset.")
    sides = zip((with_id_hash(each) if exclude_self else each for each in rows), ("queries", "references"), strict=True)
    asking, stored = side_by_side(lambda side: open_side(*side, settings)[0], sides)
    if asking.table.dimension != stored.table.dimension:
        raise InputError(
            f"The queries have {asking.table.dimension} dimensions and the references have {stored.table.dimension}. "
            "Both must come from one model."
        )
    if k + exclude_self > stored.rows:
        raise InputError(f"neighbors is {k}, but only {stored.rows} references are usable. Lower neighbors.")
    spare = exclude_self and min(_most_copies(rows[1]), stored.rows - k)
    fields = {
        "query_id": rows[0].type_of("id"),
        "neighbor_id": rows[1].type_of("id"),
        "rank": T.IntegerType(),
        "distance": T.DoubleType(),
    }
    schema = T.StructType([T.StructField(*each) for each in fields.items()])
    task = Task(
        k + spare,
        partial(_listed, k, exclude_self, settings.dot),
        schema,
        ("id", "id_hash"),
        ("id", "id_hash"),
        settings.dot,
    )
    return with_plain_text(join(spark, asking, stored, settings.recall, task))


def _listed(k: int, exclude_self: bool, dot: bool, found: Matches) -> Batches:
    if exclude_self:
        found = found.where(
            found.asking.columns["id_hash"].to_numpy()[found.query] != found.columns["id_hash"].to_numpy()
        )
    found = found.where(found.ranks < k)
    distances = found.squared if dot else found.squared / 2 if found.asking.cosine else np.sqrt(found.squared)
    columns = [
        found.asking.columns["id"].take(found.query),
        found.columns["id"],
        pa.array(found.ranks + 1, pa.int32()),
        pa.array(distances),
    ]
    yield pa.RecordBatch.from_arrays(columns, ["query_id", "neighbor_id", "rank", "distance"])


def _most_copies(rows: SourceFrame) -> int:
    """Of one id, among the rows that count."""
    return take_census(rows)[0].frame.groupBy("id").count().agg(F.max("count")).collect()[0][0]


def open_side(rows: SourceFrame, role: str, settings: Settings) -> tuple[Side, Table]:
    """Also gives the table as it was opened, which still has its unusable rows."""
    times.check_time_text(rows)
    rows, census = take_census(rows)
    if not census.rows:
        raise InputError(f"The {role} have no rows. Check the table, and any where filter.")
    rows, tables = with_keys(rows, census), list[Table]()

    def opened(guess: bool) -> Table:
        table = open_table(rows, census, settings, guess)
        # The result outlives this call, so no copy can be kept for it, and nothing is gained by watching for change.
        tables.append(replace(table, fingerprints=None) if isinstance(table, SparkTable) else table)
        return tables[-1]

    try:
        return join_plan.surveyed(opened, rows.roles(), settings, _whole_if_small), tables[-1]
    except TooFewRows:
        raise InputError(f"None of the {role} has a usable vector. Check {rows.dataset.embedding_name!r}.") from None


def _whole_if_small(table: Table) -> int:
    """Such a side travels with the job, and is not read again."""
    return table.rows if table.rows <= limits.rows_within(limits.CLOSURE_BYTES // 2, table.dimension) else 0
