"""`rs.evaluate`: the audit of one embedding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import progress
from repeval_spark.data.census import take_census
from repeval_spark.data.failures import explained
from repeval_spark.data.keeper import keeping
from repeval_spark.data.markers import label_remarks
from repeval_spark.data.rows import Rows, read_rows
from repeval_spark.data.snapshot import session_for
from repeval_spark.data.times import within
from repeval_spark.dataset import Dataset, as_dataset
from repeval_spark.errors import TooFewRows
from repeval_spark.metrics import Metric
from repeval_spark.metrics.health import Timeline
from repeval_spark.passes.contingency import MOST_LABELS, count_in_spark
from repeval_spark.passes.slices import require_few_slices
from repeval_spark.report import Report
from repeval_spark.results import Result
from repeval_spark.runs import probing, twin, views
from repeval_spark.runs.audit import Request, audit
from repeval_spark.runs.preparation import in_reach, place_in_time, prepare, showing_range, window_pairs
from repeval_spark.runs.record import Run, Source
from repeval_spark.runs.scoring import Scored
from repeval_spark.runs.selection import check_rules, select_metrics
from repeval_spark.settings import Settings


@explained()
def evaluate(data: Dataset | Any, **settings: Any) -> Report:
    """Score the embedding in `data`, which is a `Dataset` or a bare source. docs/settings.md lists the settings.

    Raises `InputError` for bad data or bad settings. Nothing is written until the report is saved.
    """
    return run_audit(*plan_audit(as_dataset(data), Settings.of(settings)))


def plan_audit(dataset: Dataset, settings: Settings) -> tuple[Request, Rows | None]:
    """Pin the source, and check the settings against its schema. Also gives the rows of a ready twin sample."""
    check_rules(settings, comparing=False)
    spark = session_for(dataset)
    rows, ready = read_rows(spark, dataset, settings.slice_by), None
    if settings.twin is not None:
        if not isinstance(settings.twin, Dataset):
            like = Dataset(settings.twin, dataset.embedding_name, id=dataset.id, vector_format=dataset.vector_format)
            settings = replace(settings, twin=like)
        ready = read_rows(spark, replace(settings.twin, label=None, cluster=None, join=None, join_on=None))
    return Request(rows, settings, select_metrics(rows, settings)), ready


def run_audit(request: Request, ready: Rows | None) -> Report:
    rows, settings, metrics = request.rows, request.settings, request.metrics
    sources = [Source.of(rows.dataset, rows)]
    progress.step(f"Reading {sources[0].title}")
    with keeping(settings.scratch) as keeper, showing_range(rows, settings):
        until, (timeline,) = place_in_time(settings, rows)
        window = window_pairs(settings, until)[0][1] if until else None
        reach = in_reach(rows, settings, until, timeline, keeper)
        if not rows.has("vector"):
            return Report(
                _without_vectors(Run(rows.spark, settings, sources, window, lambda _: []), reach, timeline, metrics)
            )
        table, census = prepare(reach, window, settings, keeper, request.keyed)
        done = audit(table, census, replace(request, timeline=timeline))
        results = list(done.results)
        if (twins := request.twin_metrics) and done.survey.health.usable > 1:
            if until:
                results += twin.over_windows(reach, until, done.table, done.k, twins, settings, keeper)
            else:
                results += twin.without_windows(
                    done.table, ready, rows.dataset.embedding_name, done.k, twins, settings, keeper
                )
        refine = any(each.name == "sample_complexity" for each in metrics)
        curves = probing.probe_curves({"observed": done}, rows.dataset.label, settings, refine)

    def figures(under: Settings) -> list[Result]:
        return results + probing.probe_results(probing.at_epsilon(curves, under), metrics)

    later = views.assignments_of(done, rows), views.maps_of({"observed": done})
    timelines = [(timeline, timeline.outside(census.rows + census.superseded))] if timeline else []
    told = timelines, done.labels.remarks(rows.dataset.label)
    return Report(
        Run(rows.spark, settings, sources, window, figures, [done.survey.health], census.superseded, *later, *told)
    )


def _without_vectors(run: Run, rows: Rows, timeline: Timeline | None, metrics: Sequence[Metric]) -> Run:
    """Clusters against labels, in Spark SQL alone."""
    rows, census = take_census(within(rows, run.window) if run.window else rows, count_ids=False)
    require_few_slices(rows)
    counts = count_in_spark(rows.frame, rows.slices)
    if not counts[None].rows:
        raise TooFewRows("No row has both a cluster and a label. Check the table, and any where filter or join.")
    remarks = []
    if lacking := census.rows - counts[None].rows:
        remarks.append(f"{lacking:,} of {census.rows:,} rows lack a cluster or a label, and were left out.")
    classes = counts[None].labels.total()
    if classes == 1 or (classes <= MOST_LABELS and isinstance(rows.type_of("label"), T.StringType)):
        values = rows.frame.dropna(subset=["cluster", "label"]).select(F.col("label").cast("string")).distinct()
        remarks += label_remarks(rows.dataset.label, sorted(row[0] for row in values.collect()))
    results = Scored({}, counts).results(metrics)
    timelines = [(timeline, timeline.outside(census.rows + census.superseded))] if timeline else []
    return replace(run, figures=lambda _: results, superseded=census.superseded, timelines=timelines, remarks=remarks)
