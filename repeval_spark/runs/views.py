"""What an audit leaves to be asked for later: the per-row assignments, and a map of its sample."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from sklearn.utils.extmath import randomized_svd

from repeval_spark.data.rows import Rows
from repeval_spark.kernels.arrays import far_rows
from repeval_spark.passes.assignments import assignments
from repeval_spark.runs.audit import Audit
from repeval_spark.runs.record import Map
from repeval_spark.runs.similarity import coded_sample

_MAP_ROWS = 2_000


def assignments_of(done: Audit, rows: Rows) -> Callable[[], DataFrame] | None:
    if done.coded is None or done.measured is None:
        return None
    kind = rows.type_of("cluster") if rows.has("cluster") else T.IntegerType()
    return partial(assignments, done.coded, 0, done.measured.partition, kind)


def maps_of(audits: dict[str, Audit]) -> dict[str, Callable[[], Map]]:
    return {
        variant: partial(_map, done)
        for variant, done in audits.items()
        if done.survey.health.usable > 1 and done.survey.pool is not None
    }


def _map(done: Audit) -> Map:
    sample = coded_sample(done, _MAP_ROWS) if done.measured else done.survey.sample.head(_MAP_ROWS)
    sample = sample.take(~far_rows(sample.points, len(sample) // 100 + 1))
    centred = sample.points - sample.points.mean(axis=0, dtype=np.float64)
    left, values, _ = randomized_svd(np.pad(centred, ((0, 0), (0, 1))), 2, random_state=0)
    explained = float((values**2).sum() / ((centred**2).sum() or 1))
    return Map(left * values, sample.clusters() if done.measured else None, explained)
