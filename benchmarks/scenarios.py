"""Twelve runs whose figures, reads of the vectors and times a change to the engine should leave as they are.

`python -m benchmarks.scenarios FILE` records them in FILE, or compares them with FILE if that exists.
"""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from sklearn.cluster import HDBSCAN

import repeval_spark as rs


def write_table(spark: SparkSession, folder: Path, rows: int) -> str:
    rng = np.random.default_rng(rows)
    labels = rng.integers(8, size=rows)
    vectors = (1.2 * rng.normal(size=(8, 24))[labels] + rng.normal(size=(rows, 24))).astype(np.float32)
    noisy = vectors[:, :16] + rng.standard_normal((rows, 16), np.float32)
    columns = {
        "id": range(rows),
        "embedding": [None if at % 97 == 0 else each for at, each in enumerate(vectors)],
        "new": [None if at % 89 == 0 else each for at, each in enumerate(noisy)],
        "label": labels,
        "given": np.where(rng.random(rows) < 0.1, rng.integers(8, size=rows), labels),
        "country": rng.choice(["DE", "FR", "IT"], rows),
        "day": [date(2025, 1, 6) + timedelta(at % 14) for at in range(rows)],
    }
    pd.DataFrame(columns).to_parquet(folder / "rows.parquet")
    target = str(folder / str(rows))
    spark.read.parquet(str(folder / "rows.parquet")).repartition(2).write.format("delta").save(target)
    return target


def scenarios(small: str, large: str) -> dict[str, Callable[[], rs.Report]]:
    def data(path: str, embedding: str | None = "embedding", **roles: Any) -> rs.Dataset:
        return rs.Dataset(path, embedding, **{"label": "label"} | roles)

    return {
        "small audit": lambda: rs.evaluate(data(small), slice_by="country"),
        "large audit": lambda: rs.evaluate(data(large), slice_by="country"),
        "cosine": lambda: rs.evaluate(data(large, label=None), distance="cosine", k=8),
        "cluster column": lambda: rs.evaluate(data(large, cluster="given"), slice_by="country"),
        "no vectors": lambda: rs.evaluate(data(large, None, cluster="given"), slice_by="country"),
        "own clusterer": lambda: rs.evaluate(data(small), clusterer=HDBSCAN(min_cluster_size=30)),
        "sweep": lambda: rs.evaluate(data(large), k=[4, 8, 9]),
        "weekly": lambda: rs.evaluate(data(large, time="day"), window="7 days", k=8),
        "probes": lambda: rs.evaluate(data(large), metrics="probe", probe="linear", probe_rows=2_000),
        "two columns": lambda: rs.compare(data(large), data(large, "new"), slice_by="country", probe_rows=2_000),
        "two filters": lambda: rs.compare(data(small, where="id > 99"), data(small, "new", where="id < 2900")),
        "compared windows": lambda: rs.compare(
            data(small, time="day"), data(small, "new", time="day"), window="7 days", k=[7, 8]
        ),
    }


def observe(spark: SparkSession, run: Callable[[], rs.Report]) -> dict[str, Any]:
    frame_class = type(spark.range(1))
    with mock.patch.object(frame_class, "mapInArrow", autospec=True, side_effect=frame_class.mapInArrow) as calls:
        started = time.perf_counter()
        report = run()
        seconds = time.perf_counter() - started
    rows = (row for row in report.results if row.metric != "data_age_days")
    return {
        "seconds": seconds,
        "reads": sum("vector" in call.args[0].columns for call in calls.call_args_list),
        "figures": {" ".join(map(str, (row.variant, *row.place))): [row.value, row.std_error] for row in rows},
    }


def differing(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    def same(left: float | None, right: float | None) -> bool:
        return left == right if left is None or right is None else math.isclose(left, right, rel_tol=1e-6, abs_tol=1e-6)

    keys = sorted(before.keys() | now.keys())
    return [
        f"{key}: {before.get(key)} to {now.get(key)}"
        for key in keys
        if key not in before or key not in now or not all(map(same, before[key], now[key]))
    ]


def main() -> None:
    file, spark = Path(sys.argv[1]), rs.local_session()
    before, found = json.loads(file.read_text()) if file.exists() else {}, {}
    with tempfile.TemporaryDirectory() as folder:
        runs = scenarios(*(write_table(spark, Path(folder), rows) for rows in (3_000, 70_000)))
        runs["small audit"]()  # warms the session
        for name in sys.argv[2:] or runs:
            now = found[name] = observe(spark, runs[name])
            print(f"{name}: {len(now['figures'])} figures, {now['reads']} reads, {now['seconds']:.1f} s", flush=True)
            if old := before.get(name):
                changed = differing(old["figures"], now["figures"])
                print(
                    f"  before: {old['reads']} reads, {old['seconds']:.1f} s; {len(changed)} differ",
                    *changed[:5],
                    sep="\n    ",
                )
    if not before:
        file.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
