"""repeval's side of each benchmark, through its public functions alone."""

import os
import subprocess
import sys
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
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


def comparison(_: SparkSession, path: str) -> Callable[[], Quality]:
    def run() -> Quality:
        report = rs.compare(*(rs.Dataset(path, column, label="label") for column in ("embedding", "new")))
        return {"verdict": report["verdict"].value or 0.0}

    return run


def retrieval(_: SparkSession, path: str, queries: str, relevance: pd.DataFrame) -> Callable[[], Quality]:
    def run() -> Quality:
        rs.evaluate(path, metrics="retrieval", queries=queries, relevance=relevance)
        return {}

    return run


def command(_: SparkSession, path: str) -> Callable[[], Quality]:
    """A new process, with a new Spark and a new results table."""

    def run() -> Quality:
        with TemporaryDirectory() as folder:
            argv = "audit", path, "--label", "label", "--output", f"{folder}/audits"
            own = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK"))}
            subprocess.run([sys.executable, "-m", "repeval_spark", *argv], capture_output=True, check=True, env=own)
        return {}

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
