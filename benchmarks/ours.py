"""repeval's side of each benchmark, through its public functions alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

import repeval_spark as rs
from benchmarks.measure import Quality

_QUALITY = ("inertia", "silhouette", "silhouette_squared", "purity", "adjusted_rand")


def audit(_: SparkSession, path: str, roles: dict[str, Any], settings: dict[str, Any]) -> Callable[[], Quality]:
    def run() -> Quality:
        report = rs.evaluate(rs.Dataset(path, **roles), **settings)
        quality = {name: report[name].value or 0.0 for name in _QUALITY if name in report}
        error = report["silhouette"].std_error if "silhouette" in report else None
        return quality | ({"silhouette_error": error} if error else {})

    return run


def issues(_: SparkSession, path: str) -> Callable[[], Quality]:
    def run() -> Quality:
        found = rs.find_issues(
            rs.Dataset(path, label="label"), distance="cosine", kinds="suspect_label,near_duplicate,outlier"
        )
        return {kind: float(rows) for kind, rows in found.groupBy("kind").count().collect()}

    return run


def join(_: SparkSession, queries: str, references: str) -> Callable[[], np.ndarray]:
    def run() -> np.ndarray:
        found = rs.nearest_neighbors(rs.Dataset(queries), rs.Dataset(references), distance="euclidean", recall=0.95)
        return np.asarray(found.select("query_id", "neighbor_id").toPandas())

    return run
