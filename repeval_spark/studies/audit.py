"""`rs.evaluate`: the audit of one embedding."""

from dataclasses import replace
from typing import Any

from repeval_spark.errors import InputError
from repeval_spark.metrics.selection import check_names, select_metrics
from repeval_spark.options.dataset import Dataset, as_dataset
from repeval_spark.options.settings import Settings, documented
from repeval_spark.report.report import Report
from repeval_spark.spark.failures import explained
from repeval_spark.spark.frames import read_rows
from repeval_spark.spark.snapshot import session_for
from repeval_spark.studies.study import Study, carry_out


@explained()
@documented
def evaluate(data: Dataset | Any, **settings: Any) -> Report:
    """Score the embedding in `data`, which is a `Dataset` or a bare source.

    Raises `InputError` for bad data or bad settings. Only `cluster_table` is written before the report is saved.
    """
    return carry_out(plan_audit(as_dataset(data), Settings.of(settings)))


def plan_audit(dataset: Dataset, settings: Settings) -> Study:
    check_names(settings, comparing=False)
    if settings.compress:
        raise InputError("compress belongs to a ranking. Use rank.")
    spark = session_for(dataset)
    rows, ready = read_rows(spark, dataset, settings.slice_by), None
    if settings.twin is not None:
        if not isinstance(settings.twin, Dataset):
            like = Dataset(settings.twin, dataset.embedding, id=dataset.id, vector_format=dataset.vector_format)
            settings = replace(settings, twin=like)
        ready = read_rows(spark, replace(settings.twin, label=None, cluster=None, join=None, join_on=None))
    metrics = select_metrics(rows.roles(), settings)
    return Study([dataset], [rows], {"observed": rows.roles()}, settings, settings, metrics, ready_twin=ready)
