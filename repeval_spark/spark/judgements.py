"""The tables that say what a search should find: the judgements, and the queries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.engine import Table
from repeval_spark.errors import InputError, unknown
from repeval_spark.metrics.retrieval import Judgements
from repeval_spark.options.dataset import DEFAULT_EMBEDDING, Dataset, mentions
from repeval_spark.options.settings import Settings
from repeval_spark.spark import columns, times
from repeval_spark.spark.census import take_census, with_keys
from repeval_spark.spark.frames import SourceFrame, comparable, read_rows
from repeval_spark.spark.snapshot import open_snapshot
from repeval_spark.spark.table import open_table

_COLUMNS = {"query_id": "query-id", "doc_id": "corpus-id", "relevance": "score"}  # ours, and BEIR's


def with_id_hash(rows: SourceFrame) -> SourceFrame:
    text = _id_text(F.col("id"), rows.type_of("id"))
    return rows.derived(lambda frame: frame.withColumn("id_hash", F.xxhash64(text)))


def relevance_frame(spark: SparkSession, source: Any) -> DataFrame:
    """Columns query, document and gain, pinned. Rows with a null among them say nothing, and are dropped."""
    frame = open_snapshot(spark, source, None, partial(mentions, " ".join([*_COLUMNS, *_COLUMNS.values()]))).frame
    query, document, gain = (
        columns.look_up(frame, name) or columns.look_up(frame, beir) for name, beir in _COLUMNS.items()
    )
    if not query or not document:
        raise InputError(
            "relevance needs the columns query_id and doc_id, or BEIR's query-id and corpus-id. "
            f"It has: {', '.join(frame.columns[:20])}. Rename them in a view or DataFrame."
        )
    if gain and not isinstance(gain.type, T.NumericType | T.BooleanType):
        raise gain.refused("relevance", "It must hold numbers. Convert it in a view or DataFrame.")
    ids = [_id_text(columns.as_id([each]), each.type) for each in (query, document)]
    value = gain.column.cast("double") if gain else F.lit(1.0)
    return frame.select(ids[0].alias("query"), ids[1].alias("document"), value.alias("gain")).dropna()


def read_judgements(frame: DataFrame, settings: Settings, dimension: int) -> Judgements:
    """Past the limits, a hash sample of the queries."""
    gain = F.col("gain")
    if settings.queries is None:  # a row never finds itself
        gain = F.when(F.col("query") != F.col("document"), gain).otherwise(0.0)
    pairs = frame.groupBy("query", "document").agg(F.max(gain).alias("gain"))
    relevant = F.col("gain") > 0
    by_query = pairs.groupBy("query").agg(F.count(F.when(relevant, 1)).alias("n"), F.min("document").alias("first"))
    counts = F.count("*"), F.count(F.when(F.col("n") > 0, 1)), F.sum("n")
    judged, population, total, example = by_query.agg(*counts, F.min("first")).collect()[0]
    if not population:
        raise InputError("relevance has no pair of two ids with a relevance above 0. Check its columns.")
    share = min(limits.most_queries(dimension, settings.at[-1]) / population, limits.JUDGEMENTS / total)
    chosen = F.pmod(F.xxhash64("query", F.lit(settings.seed)), F.lit(2**40)) < share * 2**40
    rows: Any = (
        pairs.where(relevant & chosen)
        .select("query", F.xxhash64("query").alias("q"), F.xxhash64("document").alias("d"), "gain")
        .toPandas()
    )
    if rows.empty or not np.isfinite(rows["gain"]).all():
        raise InputError(
            f"relevance has an infinite value, or a query with over {limits.JUDGEMENTS:,} relevant rows. Filter it."
        )
    rows = rows.sort_values(["q", "d"])
    queries, first, query = np.unique(rows["q"].to_numpy(), return_index=True, return_inverse=True)
    documents, document = np.unique(rows["d"].to_numpy(), return_inverse=True)
    ids, gains = rows["query"].to_numpy()[first], rows["gain"].to_numpy()
    return Judgements(queries, ids, documents, query, document, gains, population, judged - population, example)


def query_frames(spark: SparkSession, datasets: Mapping[str, Dataset], settings: Settings) -> dict[str, SourceFrame]:
    """Each model's queries, by its variant. None where the queries are rows of the data."""
    if settings.queries is None:
        return {}
    given = settings.queries if isinstance(settings.queries, Mapping) else dict.fromkeys(datasets, settings.queries)
    for name in given.keys() ^ datasets.keys():
        if name in given:
            raise unknown("model for queries called", name, datasets)
        raise InputError(f"queries has no entry for {name!r}. Give one for each of: {', '.join(datasets)}.")
    shared = len(datasets) > 1 and not isinstance(settings.queries, Mapping)
    frames = {}
    for name, data in datasets.items():
        own = given[name] if isinstance(given[name], Dataset) else Dataset(given[name], id=data.id)
        named = own.embedding in (DEFAULT_EMBEDDING, *(each.embedding for each in datasets.values()))
        if own is not given[name] or (shared and named):
            own = replace(own, embedding=data.embedding, vector_format=own.vector_format or data.vector_format)
        own = replace(own, label=None, cluster=None, join=None, join_on=None)
        try:
            frames[name] = read_rows(spark, own, _slices_of(spark, own, settings.slice_by))
        except InputError as error:
            raise InputError(f"In queries: {error}") from None
        if not frames[name].has("id") or not frames[name].has("vector"):
            raise InputError("queries needs an id and an embedding. Give it as a Dataset that names them.")
    return frames


def open_queries(rows: SourceFrame, settings: Settings, dimension: int) -> Table:
    times.check_time_text(rows)
    rows, census = take_census(rows)
    if not census.rows or census.current_duplicates:
        fault = f"{census.current_duplicates:,} repeated ids" if census.rows else "no rows"
        raise InputError(f"queries has {fault}. It needs one row for each query.")
    table = open_table(with_id_hash(with_keys(rows, census)), census, settings, guess=False)
    if table.dimension != dimension:
        raise InputError(
            f"The queries in {rows.dataset.embedding_name!r} have {table.dimension} dimensions and the rows that they "
            f"search have {dimension}. Embed both with one model."
        )
    return table


def _slices_of(spark: SparkSession, data: Dataset, names: Sequence[str]) -> list[str | None]:
    """Queries are sliced by the columns that they have."""
    if not names:
        return []
    frame = open_snapshot(spark, data.source, data.version, partial(mentions, " ".join(names))).frame
    return [name if columns.look_up(frame, name) else None for name in names]


def _id_text(column: Column, kind: T.DataType) -> Column:
    """The same for 7, 7.0 and "7"."""
    return comparable(column, kind, T.LongType()).cast("string")
