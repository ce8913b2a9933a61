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
from repeval_spark.metrics.health import Census
from repeval_spark.options import parsing
from repeval_spark.options.dataset import Dataset, as_dataset
from repeval_spark.options.settings import Settings
from repeval_spark.spark import join_plan, times
from repeval_spark.spark.census import take_census, with_keys
from repeval_spark.spark.columns import struct_of, with_plain_text
from repeval_spark.spark.failures import explained
from repeval_spark.spark.frames import SourceFrame, read_rows
from repeval_spark.spark.join import Task, join
from repeval_spark.spark.join_plan import Side
from repeval_spark.spark.judgements import id_hash
from repeval_spark.spark.session import in_callers_job_group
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
    rows = side_by_side(in_callers_job_group(spark, partial(read_rows, spark)), bare)
    for role, each in zip(("queries", "references"), rows, strict=True):
        if not each.has("id") or not each.has("vector"):
            raise InputError(f"The {role} need an id and an embedding. Set them on their Dataset.")

    def opened(side: tuple[SourceFrame, str]) -> Side:
        current, census = current_rows(*side)
        return open_keyed(with_keys(current, census), census, side[1], settings)[0]

    sides = zip(
        (_with_id_hash(each, side) if exclude_self else each for side, each in enumerate(rows)),
        ("queries", "references"),
        strict=True,
    )
    asking, stored = side_by_side(in_callers_job_group(spark, opened), sides)
    if asking.table.dimension != stored.table.dimension:
        raise InputError(
            f"The queries have {asking.table.dimension} dimensions and the references have {stored.table.dimension}. "
            "Both must come from one model."
        )
    if k + exclude_self > stored.rows:
        raise InputError(f"neighbors is {k}, but only {stored.rows} references are usable. Lower neighbors.")
    fields = {
        "query_id": rows[0].type_of("id"),
        "neighbor_id": rows[1].type_of("id"),
        "rank": T.IntegerType(),
        "distance": T.DoubleType(),
    }
    schema = struct_of(fields)
    columns, apart_by = ("id", "id_hash"), "id_hash" if exclude_self else None
    task = Task(k, partial(_listed, settings.dot), schema, columns, columns, settings.dot, apart_by)
    return with_plain_text(join(spark, asking, stored, settings.recall, task))


def _with_id_hash(rows: SourceFrame, side: int) -> SourceFrame:
    """Rows with no id get the side's number as their hash, so that no query takes one of them for itself."""
    hashed = F.when(rows.named, id_hash(rows)).otherwise(F.lit(side).cast("long"))
    return rows.derived(lambda frame: frame.withColumn("id_hash", hashed))


def _listed(dot: bool, found: Matches) -> Batches:
    distances = found.squared if dot else found.squared / 2 if found.asking.cosine else np.sqrt(found.squared)
    columns = [
        found.asking.columns["id"].take(found.query),
        found.columns["id"],
        pa.array(found.ranks + 1, pa.int32()),
        pa.array(distances),
    ]
    yield pa.RecordBatch.from_arrays(columns, ["query_id", "neighbor_id", "rank", "distance"])


def current_rows(rows: SourceFrame, role: str) -> tuple[SourceFrame, Census]:
    """The rows that no later row supersedes, with their counts. `role` is what messages call them."""
    times.check_time_text(rows)
    rows, census = take_census(rows)
    if not census.rows:
        raise InputError(f"The {role} have no rows. Check the table, and any where filter.")
    return rows, census


def open_keyed(rows: SourceFrame, census: Census, role: str, settings: Settings) -> tuple[Side, Table]:
    """One side of a join, and the table as it was opened, which still has its unusable rows."""
    tables = list[Table]()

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
