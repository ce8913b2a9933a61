"""The tables that say what a search should find: the judgements, and the queries."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.engine import Table
from repeval_spark.errors import InputError, unknown
from repeval_spark.metrics.judged_search import Judgements
from repeval_spark.options.dataset import DEFAULT_EMBEDDING, Dataset, mentions
from repeval_spark.options.settings import Settings
from repeval_spark.spark import columns, times
from repeval_spark.spark.census import take_census, with_keys
from repeval_spark.spark.frames import SourceFrame, read_rows
from repeval_spark.spark.ids import matching_text, readable_text
from repeval_spark.spark.keeper import require_scratch_outside
from repeval_spark.spark.locations import quoted
from repeval_spark.spark.snapshot import open_snapshot
from repeval_spark.spark.table import open_table

# Ours, BEIR's and PyTerrier's.
_ID_NAMES = {"query_id": ("query_id", "query-id", "qid"), "doc_id": ("doc_id", "corpus-id", "docno")}
_GRADE_NAMES = ("relevance", "score", "rel", "label", "grade")
_LIKE_A_GRADE = re.compile(r"(?i)(?<![a-z])(relevan(ce|t)|label|grade|rating|judge?ment|score|gain)s?(?![a-z])")
_MOST_GRADES = 20
_NAME_THE_GRADE = "Set grade to the column of grades, or to false if every pair is relevant."


def id_hash(rows: SourceFrame) -> Column:
    """A hash of the id that is the same in any table, whatever type it has there."""
    return F.xxhash64(matching_text(F.col("id"), rows.type_of("id")))


def with_id_hash(rows: SourceFrame) -> SourceFrame:
    """The rows with `id_hash`, and with `named`, which says whether they have an id at all."""
    return rows.derived(lambda frame: frame.withColumns({"id_hash": id_hash(rows), "named": rows.named}))


def relevance_frame(spark: SparkSession, settings: Settings) -> DataFrame:
    """The judgements, pinned: the hashes `query` and `document`, `query_text`, `document_text` and `gain`.

    Rows with a null among them say nothing, and are dropped.
    """
    named = [*(settings.query_id or ()), *(settings.doc_id or ()), settings.grade or ""]
    known = " ".join(map(str, [*named, *_GRADE_NAMES, *(name for names in _ID_NAMES.values() for name in names)]))
    snapshot = open_snapshot(spark, settings.relevance, None, partial(mentions, known))
    require_scratch_outside(spark, settings.scratch, [snapshot])
    frame = snapshot.frame
    ids = {
        "query": _id_parts(frame, "query_id", settings.query_id),
        "document": _id_parts(frame, "doc_id", settings.doc_id),
    }
    used = {part.name for parts in ids.values() for part in parts}
    grade = _grade(frame, settings.grade, used)
    if settings.grade is None and grade is None:
        _refuse_possible_grades(spark, settings.relevance, [each for each in frame.schema if each.name not in used])
    chosen = {"gain": grade.column.cast("double") if grade else F.lit(1.0)}
    for role, parts in ids.items():
        column = columns.as_id(parts)
        kind = frame.select(column).schema[0].dataType
        chosen |= {role: F.xxhash64(matching_text(column, kind)), f"{role}_text": readable_text(column, kind)}
    return frame.select(*(column.alias(name) for name, column in chosen.items())).dropna()


def filtered_out(sources: Sequence[SourceFrame], selected: Sequence[SourceFrame]) -> DataFrame:
    """The hashes, as `query`, of the ids that the sources have and that no filter or window selected."""

    def united(frames: Iterable[DataFrame]) -> DataFrame:
        return reduce(lambda left, right: left.union(right), frames)

    every = united(rows.unfiltered_ids().select(id_hash(rows).alias("query")) for rows in sources)
    return every.subtract(united(rows.frame.select(id_hash(rows).alias("query")) for rows in selected))


def read_judgements(frame: DataFrame, settings: Settings, dimension: int, outside: DataFrame | None) -> Judgements:
    """The judged pairs; past the limits, those of a hash sample of the queries.

    The queries in `outside`, which `filtered_out` gives, are left out.
    """
    gain = F.col("gain")
    if settings.passes_over_self:
        gain = F.when(F.col("query") != F.col("document"), gain).otherwise(0.0)
    texts = (F.min(name).alias(name) for name in ("query_text", "document_text"))
    pairs = frame.groupBy("query", "document").agg(F.max(gain).alias("gain"), *texts)
    if outside is None:
        pairs = pairs.withColumn("selected", F.lit(True))
    else:
        pairs = pairs.join(outside.withColumn("outside", F.lit(True)), "query", "left")
        pairs = pairs.withColumn("selected", F.when(F.col("outside").isNull(), True))
    relevant = (F.col("gain") > 0) & F.col("selected").isNotNull()
    by_query = pairs.groupBy("query", "selected").agg(
        F.count(F.when(relevant, 1)).alias("n"), F.min("document_text").alias("first")
    )
    counts = F.count("*"), F.count("selected"), F.count(F.when(F.col("n") > 0, 1)), F.sum("n")
    judged, inside, population, total, example = by_query.agg(*counts, F.min("first")).collect()[0]
    if judged and not inside:
        raise InputError(
            "No query_id in relevance is the id of a query that where, or the window, selects. Check both."
        )
    if not population:
        raise InputError("relevance has no pair of two ids with a relevance above 0. Check its columns.")
    share = min(limits.most_queries(dimension, settings.at[-1]) / population, limits.JUDGEMENTS / total)
    chosen = F.pmod(F.xxhash64("query_text", F.lit(settings.seed)), F.lit(2**40)) < share * 2**40
    rows: Any = pairs.where(relevant & chosen).select("query_text", "query", "document", "gain").toPandas()
    if rows.empty or not np.isfinite(rows["gain"]).all():
        raise InputError(
            f"relevance has an infinite value, or a query with over {limits.JUDGEMENTS:,} relevant rows. Filter it."
        )
    rows = rows.sort_values(["query", "document"])
    queries, first, query = np.unique(rows["query"].to_numpy(), return_index=True, return_inverse=True)
    documents, document = np.unique(rows["document"].to_numpy(), return_inverse=True)
    names, gains = rows["query_text"].to_numpy()[first], rows["gain"].to_numpy()
    return Judgements(
        queries, names, documents, query, document, gains, population, inside - population, judged - inside, example
    )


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
        require_scratch_outside(spark, settings.scratch, frames[name].snapshots)
        if not frames[name].has("id") or not frames[name].has("vector"):
            raise InputError("queries needs an id and an embedding. Give it as a Dataset that names them.")
    return frames


def open_queries(rows: SourceFrame, settings: Settings) -> Table:
    times.check_time_text(rows)
    rows, census = take_census(rows)
    if not census.rows or census.current_duplicates:
        fault = f"{census.current_duplicates:,} repeated ids" if census.rows else "no rows"
        raise InputError(f"queries has {fault}. It needs one row for each query.")
    return open_table(with_id_hash(with_keys(rows, census)), census, settings, guess=False)


def _slices_of(spark: SparkSession, data: Dataset, names: Sequence[str]) -> list[str | None]:
    """Queries are sliced by the columns that they have."""
    if not names:
        return []
    frame = open_snapshot(spark, data.source, data.version, partial(mentions, " ".join(names))).frame
    return [name if columns.look_up(frame, name) else None for name in names]


def _id_parts(frame: DataFrame, setting: str, given: Sequence[str] | None) -> list[columns.Found]:
    """The column, or columns, of the judgements that hold one of the two ids."""
    if given:
        return [columns.require(frame, name, setting) for name in given]
    for name in _ID_NAMES[setting]:
        if found := columns.look_up(frame, name):
            return [found]
    raise InputError(
        "relevance needs the columns query_id and doc_id, or BEIR's query-id and corpus-id, or qid and docno. "
        f"It has: {', '.join(frame.columns[:20])}. Name them with the settings query_id and doc_id."
    )


def _grade(frame: DataFrame, given: str | bool | None, used: set[str]) -> columns.Found | None:
    """The column of grades: the one that was named, or else the one with a usual name."""
    if given is False:
        return None
    if isinstance(given, str):
        usual = [columns.require(frame, given, "grade")]
    else:
        usual = [found for name in _GRADE_NAMES if (found := columns.look_up(frame, name)) and found.name not in used]
    if len(usual) > 1 and usual[0].name.lower() != "relevance":
        raise InputError(f"relevance has both {usual[0].name!r} and {usual[1].name!r}. {_NAME_THE_GRADE}")
    if usual and not isinstance(usual[0].type, T.NumericType | T.BooleanType):
        raise usual[0].refused(
            "relevance", f"Grades must be numbers: convert it in a view or DataFrame. Or: {_NAME_THE_GRADE}"
        )
    return usual[0] if usual else None


def _refuse_possible_grades(spark: SparkSession, source: Any, others: Sequence[T.StructField]) -> None:
    """Stop and ask if another column looks like grades, by its name or by holding only a few numbers."""
    suspects = [each.name for each in others if _LIKE_A_GRADE.search(each.name)]
    numeric = [each.name for each in others if isinstance(each.dataType, T.NumericType | T.BooleanType)]
    if numeric and not suspects:
        frame = open_snapshot(spark, source, None, lambda name: name in numeric).frame
        values = (F.col(quoted(name)).cast("double") for name in numeric)
        counts = frame.agg(*(F.approx_count_distinct(each, 0.02) for each in values)).collect()[0]
        suspects = [name for name, count in zip(numeric, counts, strict=True) if 1 < count <= _MOST_GRADES]
    if suspects:
        raise InputError(f"relevance has the column {suspects[0]!r}, which may hold grades. {_NAME_THE_GRADE}")
