"""What an audit leaves to be asked for later: the per-row assignments, and a map of its sample."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from sklearn.utils.extmath import randomized_svd

from repeval_spark import limits
from repeval_spark.engine import Subject, measure
from repeval_spark.engine.decode import side_column
from repeval_spark.kernels.arrays import far_rows
from repeval_spark.kernels.block import Block
from repeval_spark.report.record import Map
from repeval_spark.spark.assignments import assignments
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.table import SparkTable
from repeval_spark.studies.similarity import coded_sample

_MAP_ROWS = 2_000


def assignments_of(subject: Subject, rows: SourceFrame, side: int) -> Callable[[], DataFrame] | None:
    if not subject.get("measured") or not subject.get("clustered_table"):
        return None
    column = side_column("cluster", side)
    kind = rows.type_of(column) if rows.has(column) else T.IntegerType()
    return partial(assignments, rows, subject["clustered_table"], subject["measured"], kind)


def sample_of(subject: Subject) -> Block:
    """Drawn now, from the run's snapshot, if the run itself needed none."""
    if not subject.get("sample"):
        table = subject["table"].afresh() if isinstance(subject["table"], SparkTable) else subject["table"]
        given = {name: subject[name] for name in ("roles", "settings")}
        measure([later := Subject(["sample"], table=table, sample_rows=limits.EXACT_ROWS, **given)])
        subject.known["sample"] = later["sample"]
    return subject["sample"]


def maps_of(subjects: Mapping[str, Subject]) -> dict[str, Callable[[], Map]]:
    return {
        variant: partial(_map, each) for variant, each in subjects.items() if each.get("usable") and each.get("sample")
    }


def _map(subject: Subject) -> Map:
    sample = coded_sample(subject, _MAP_ROWS) if subject.get("measured") else subject["sample"].head(_MAP_ROWS)
    sample = sample.take(~far_rows(sample.points, len(sample) // 100 + 1))
    centred = sample.points - sample.points.mean(axis=0, dtype=np.float64)
    left, values, _ = randomized_svd(np.pad(centred, ((0, 0), (0, 1))), 2, random_state=0)
    explained = float((values**2).sum() / ((centred**2).sum() or 1))
    return Map(left * values, sample.clusters() if subject.get("measured") else None, explained)
